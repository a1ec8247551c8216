#include "backend/cuda/map.hpp"

#include "backend/cuda/module.hpp"

namespace spool::detail::gpu {
namespace {

struct Variants {
  explicit Variants(const Program& /*program*/) {}
  Memo<std::pair<Variant, const Mapper*>, std::shared_ptr<Module>, 4> modules;
};

/// What a kernel's parameters may take, from CUDA 12.1 on.
constexpr std::size_t parameter_words = 32'764 / 8;

/// As many of the launches, from the first on, as one list can take.
Vector<KernelCall> calls_of(std::span<const task::Map> launches, const Stream& stream) {
  Vector<KernelCall> calls;
  calls.emplace_back(launches[0], stream);
  const std::size_t room =
      std::bit_floor(std::min(parameter_words / (calls[0].words.size() + 1), longest_list));
  for (const task::Map& launch : launches.subspan(1)) {
    KernelCall call(launch, stream);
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

Mapper::Job Mapper::prepare(std::span<const task::Map> launches) const {
  if (launches.size() <= 2 && is_transform(launches[0])) return {launches.first(1)};
  Vector<KernelCall> calls = calls_of(launches, stream_);
  const Kernel& kernel = launches[0].kernel;
  const Variant variant = calls[0].variant;
  return {launches.first(calls.size()), std::move(calls),
          kernel.prepared<Variants>().modules.get(
              {variant, this}, mix(variant.rank, variant.repeated + variant.width), [&] {
                return std::make_shared<Module>(
                    kernel.name, generate_source(kernel.program, variant), stream_.architecture);
              })};
}

void Mapper::enqueue(Job& job) {
  if (job.module == nullptr) return transform(stream_, job.launches[0]);
  const Variant& variant = job.calls[0].variant;
  if (!job.module->is_loaded()) {
    job.module->load(variant.held != 0 ? most_held_bytes(stream_) : 0);
    loaded_.push_back(job.module);
  }
  const std::size_t length = job.calls[0].words.size();
  Vector<std::uint64_t> list(variant.list == 0 ? length : variant.list * (length + 1), UINT32_MAX);
  Vector<Ref<Storage>> partials;
  unsigned blocks = 0;
  std::size_t shared_bytes = 0;
  for (std::size_t i = 0; i < job.calls.size(); ++i) {
    const KernelCall& call = job.calls[i];
    std::uint64_t* words = &list[i * length];
    std::ranges::copy(call.words, words);
    if (call.partial_count != 0) {
      partials.push_back(stream_.scratch(call.partial_count * sizeof(double)));
      words[KernelCall::partials] = reinterpret_cast<std::uintptr_t>(partials.back()->data());
    }
    words[KernelCall::fault] = reinterpret_cast<std::uintptr_t>(stream_.faults);
    words[KernelCall::tickets] =
        reinterpret_cast<std::uintptr_t>(stream_.tickets + i * tickets_per_launch);
    blocks += call.blocks;
    shared_bytes = std::max(shared_bytes, call.shared_bytes);
    if (variant.list != 0) list[variant.list * length + i] = blocks;
  }
  for (int pass = 0; pass < job.calls[0].launches; ++pass) {
    job.module->launch(stream_.handle, blocks, block_threads, shared_bytes, list.data());
    for (std::size_t i = 0; i < job.calls.size(); ++i)
      list[i * length + KernelCall::teams] += KernelCall::next_pass;
  }
}

}  // namespace spool::detail::gpu
