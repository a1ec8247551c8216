#include "backend/cuda/map.hpp"

#include "backend/cuda/module.hpp"

namespace spool::detail::gpu {
namespace {

struct Variants {
  explicit Variants(const Program& /*program*/) {}
  Memo<std::pair<Variant, const Mapper*>, std::shared_ptr<const Module>, 4> modules;
};

/// What a kernel's parameters may take, from CUDA 12.1 on.
constexpr std::size_t parameter_words = 32'764 / 8;

/// As many of the launches, from the first on, as one list can take.
Vector<KernelCall> calls_of(std::span<const task::Map> launches) {
  Vector<KernelCall> calls;
  calls.emplace_back(launches[0]);
  const std::size_t room =
      std::bit_floor(std::min(parameter_words / (calls[0].words.size() + 1), longest_list));
  for (const task::Map& launch : launches.subspan(1)) {
    KernelCall call(launch);
    if (calls.size() >= room || call.variant != calls[0].variant) break;
    calls.push_back(std::move(call));
  }
  // Two launches cost less than compiling the kernel again would gain.
  if (calls.size() == 2) calls.pop_back();
  // Few lengths, for few compiles, and a short one, as the whole list is sent.
  if (calls.size() > 1)
    calls[0].variant.list =
        static_cast<std::uint8_t>(calls.size() <= 16 ? std::min<std::size_t>(room, 16) : room);
  return calls;
}

}  // namespace

void Mapper::unload_unused() {
  const auto unused = std::partition(loaded_.begin(), loaded_.end(),
                                     [](const auto& module) { return module.use_count() > 1; });
  if (unused != loaded_.end())
    check(cudaStreamSynchronize(stream_.handle), "waiting for the device");
  loaded_.erase(unused, loaded_.end());
  kept_ = loaded_.size();
}

Mapper::Enqueued Mapper::map(std::span<const task::Map> launches) {
  Vector<KernelCall> calls = calls_of(launches);
  if (calls.size() == 1 && transform(stream_, launches[0])) return {1, nullptr};
  const Kernel& kernel = launches[0].kernel;
  const Variant& variant = calls[0].variant;
  const auto& module = kernel.prepared<Variants>().modules.get(
      {variant, this}, mix(variant.rank, variant.repeated + variant.width), [&] {
        return loaded_.emplace_back(std::make_shared<const Module>(
            kernel.name, generate_source(kernel.program, variant), stream_.architecture));
      });

  const std::size_t length = calls[0].words.size();
  Vector<std::uint64_t> list(variant.list * (length + 1), UINT32_MAX);
  Vector<Ref<Storage>> partials;
  unsigned all_blocks = 0;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    KernelCall& call = calls[i];
    unsigned blocks = blocks_for(call.threads);
    if (call.sums != 0) {
      blocks = std::min(blocks, 8U * stream_.processors);
      partials.push_back(stream_.scratch(call.sums * blocks * sizeof(double)));
      call.words[KernelCall::partials] = reinterpret_cast<std::uintptr_t>(partials.back()->data());
    }
    call.words[KernelCall::fault] = reinterpret_cast<std::uintptr_t>(stream_.faults);
    call.words[KernelCall::ticket] = reinterpret_cast<std::uintptr_t>(stream_.tickets + i);
    all_blocks += blocks;
    if (variant.list == 0) break;
    std::ranges::copy(call.words, &list[i * length]);
    list[variant.list * length + i] = all_blocks;
  }
  void* parameter = (variant.list == 0 ? calls[0].words : list).data();
  check(cudaLaunchKernel(module->entry, dim3(all_blocks), dim3(block_threads), &parameter, 0,
                         stream_.handle),
        "launching a kernel");
  return {calls.size(), &module};
}

}  // namespace spool::detail::gpu
