#include "backend/cpu/jit/llvm.hpp"

#include "core/fork.hpp"
#include "core/late_library.hpp"
#include "core/log.hpp"

#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <vector>

/// A member that points to the function `LLVM<name>`. LLVM's headers are no dependency, so its
/// objects are `void*` and its enumerations `int`.
#define SPOOL_LLVM(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = reinterpret_cast<decltype(name)>(find("LLVM" #name))

namespace spool::detail::host::jit {
namespace {

using Owned = std::unique_ptr<void, void (*)(void*)>;

class Llvm : LateLibrary {
 public:
  explicit Llvm(const std::string& file) : LateLibrary(file) {}

  std::string compile(const std::string& ir, const Target& target) {
    const Owned context(ContextCreate(), ContextDispose);
    char* message = nullptr;
    void* parsed = nullptr;
    // The parser takes over the buffer.
    check(ParseIRInContext(context.get(),
                           CreateMemoryBufferWithMemoryRangeCopy(ir.data(), ir.size(), "kernel"),
                           &parsed, &message),
          message);
    const Owned module(parsed, DisposeModule);
    // The code generator would abort at a module that is not valid.
    constexpr int return_status = 2, object_file = 1;
    check(VerifyModule(parsed, return_status, &message), message);
    void* emitted = nullptr;
    check(TargetMachineEmitToMemoryBuffer(machine(target), parsed, object_file, &message, &emitted),
          message);
    const Owned object(emitted, DisposeMemoryBuffer);
    return {GetBufferStart(emitted), GetBufferSize(emitted)};
  }

 private:
  void check(int failed, char*& message) const {
    const std::string text = message != nullptr ? message : "";
    DisposeMessage(std::exchange(message, nullptr));
    if (failed != 0) fail("LLVM", text);
  }

  void* machine(const Target& target) {
    void*& machine = machines_[&target];
    if (machine != nullptr) return machine;
    const std::string prefix = target.is_arm() ? "LLVMInitializeAArch64" : "LLVMInitializeX86";
    for (const char* part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter"})
      reinterpret_cast<void (*)()>(find((prefix + part).c_str()))();
    void* back_end = nullptr;
    char* message = nullptr;
    check(GetTargetFromTriple(target.triple, &back_end, &message), message);
    // These code models reach a constant by its distance alone, which is all that `Executable`
    // does.
    constexpr int optimise = 2, position_independent = 2, tiny = 2, small = 3;
    return machine = CreateTargetMachine(back_end, target.triple, target.cpu, "", optimise,
                                         position_independent, target.is_arm() ? tiny : small);
  }

  SPOOL_LLVM(ContextCreate, void*());
  SPOOL_LLVM(ContextDispose, void(void*));
  SPOOL_LLVM(CreateMemoryBufferWithMemoryRangeCopy, void*(const char*, std::size_t, const char*));
  SPOOL_LLVM(CreateTargetMachine,
             void*(void*, const char*, const char*, const char*, int, int, int));
  SPOOL_LLVM(DisposeMemoryBuffer, void(void*));
  SPOOL_LLVM(DisposeMessage, void(char*));
  SPOOL_LLVM(DisposeModule, void(void*));
  SPOOL_LLVM(GetBufferSize, std::size_t(void*));
  SPOOL_LLVM(GetBufferStart, const char*(void*));
  SPOOL_LLVM(GetTargetFromTriple, int(const char*, void**, char**));
  SPOOL_LLVM(ParseIRInContext, int(void*, void*, void**, char**));
  SPOOL_LLVM(TargetMachineEmitToMemoryBuffer, int(void*, void*, int, char**, void**));
  SPOOL_LLVM(VerifyModule, int(void*, int, char**));
  std::map<const Target*, void*> machines_;
};

std::vector<std::string> candidates() {
  if (const char* named = std::getenv("SPOOL_LLVM"); named != nullptr && *named != 0)
    return {named};
  std::vector<std::string> files;
  // An older release is smaller, and quicker to load and to run.
  for (int release = 14; release <= 23; ++release) {
    const std::string number = std::to_string(release);
    files.push_back(release < 18 ? "libLLVM-" + number + ".so.1" : "libLLVM.so." + number + ".1");
    files.push_back("libLLVM-" + number + ".so");
  }
  return files;
}

/// The symbols of LLVM's shared libraries have versions. Those of a static one do not: if the
/// program exports them, ours would bind to them, register its options twice, and abort.
bool exports_static_llvm() {
  const void* symbol = dlsym(RTLD_DEFAULT, "_ZN4llvm2cl6Option11addArgumentEv");
  Dl_info origin{};
  return symbol != nullptr && dladdr(symbol, &origin) != 0 &&
         std::string_view(origin.dli_fname).find("/libLLVM") == std::string_view::npos;
}

std::optional<Llvm>& llvm() {
  return made_once([]() -> std::optional<Llvm> {
    if (exports_static_llvm()) {
      log_event(LogLevel::info, "cpu: kernels run on tiles, as the program exports a static LLVM");
      return {};
    }
    std::string problem;
    for (const std::string& file : candidates()) {
      try {
        Llvm found(file);
        log_event(LogLevel::info, "cpu: hot kernels become machine code, through ", file);
        return found;
      } catch (const Error& error) {
        if (problem.empty()) problem = error.what();
      }
    }
    log_event(LogLevel::info, "cpu: kernels run on tiles, as there is no LLVM: ", problem);
    return {};
  });
}

}  // namespace

bool load_llvm() { return llvm().has_value(); }

std::string compile_to_object(const std::string& ir, const Target& target) {
  return llvm()->compile(ir, target);
}

}  // namespace spool::detail::host::jit
