#include "backend/fusion/window.hpp"

#include "backend/fusion/deferral.hpp"
#include "core/observer.hpp"

namespace spool::detail::fusion {
namespace {

constexpr std::size_t most_launches = 256, most_blocks = 1024;
/// A value of this many bytes does not stay in a core's own caches.
constexpr std::int64_t recomputed_from = 2 << 20;

}  // namespace

bool Window::blocks(const Storage& storage, bool to_write) const {
  const Index block = backlog_.find(storage);
  return block != none && (to_write || backlog_.blocks[block].is_written);
}

bool Window::waits_for_others(const task::Map& task) const {
  const auto is_shared = [&](const View* view) {
    return view->storage->holders() > (blocks(*view->storage, true) ? 1 : 0);
  };
  const auto is_foreign = [&](const View* view) {
    const std::uint64_t writers = view->storage->writers();
    return writers > (writers != 0 && blocks(*view->storage, false) ? 1 : 0);
  };
  return std::ranges::any_of(task.writes(), is_shared) ||
         std::ranges::any_of(task.reads(), is_foreign);
}

void Window::open_if_closed(Device device) {
  if (is_open_.load(std::memory_order_relaxed)) return;
  backlog_.device = device;
  device_.store(number_of(device), std::memory_order_relaxed);
  flushing_ = host::QuietFloats::current_flushing();
  splices_all_ = threshold == 0;
  ++open_windows;
  is_open_.store(true, std::memory_order_release);
}

void Window::append(const task::Map& task, Deferral deferral) {
  const Device device = task.operands[0]->device;
  if (backlog_.launches.size() == most_launches || done_) finish("its length");
  // The device would sit idle while products piled up.
  if (deferral == Deferral::product) finish("matmul");
  if (device != backlog_.device) finish("work on another device");
  if (host::QuietFloats::current_flushing() != flushing_) finish("a change of floating-point mode");
  open_if_closed(device);
  backlog_.append(task, deferral, composite_name != nullptr ? *composite_name : task.kernel.name);
  // Another thread may have taken a pointer meanwhile, and found no window to run.
  for (const View* view : task.operands) {
    if (!view->storage->sees_all_writes()) return finish("data_ptr");
  }
}

bool Window::has_spare(std::size_t bytes, bool was_filled) const {
  for (std::size_t block = 0; block < backlog_.storages.size(); ++block) {
    const Storage& storage = *backlog_.storages[block];
    if (storage.is_abandoned() && storage.can_revive(bytes) &&
        !(was_filled && backlog_.blocks[block].is_reserved))
      return true;
  }
  return false;
}

Ref<Storage> Window::allocate(std::size_t bytes) {
  Allocator& allocator = backend_of(backlog_.device).allocator();
  std::int64_t live = allocator.live_bytes() + static_cast<std::int64_t>(bytes), dead = 0;
  Index spare = none;
  for (Index block = 0; block < std::ssize(backlog_.storages); ++block) {
    const Storage& storage = *backlog_.storages[block];
    const auto size = static_cast<std::int64_t>(storage.bytes());
    if (!storage.is_abandoned()) {
      live += storage.is_counted() ? 0 : size;
      continue;
    }
    dead += size;
    if ((spare == none || storage.bytes() == bytes) && storage.can_revive(bytes)) spare = block;
  }
  // When sizes keep changing, the allocator would by now have given some of those blocks up.
  if (done_ ||
      (spare == none && live + dead > Allocator::footprint_for(std::max(most_live_, live))))
    finish("the memory that it held");
  if (backlog_.blocks.size() >= most_blocks) finish("its length");
  if (!is_open_) return Storage::allocate(allocator, bytes);

  Ref<Storage> storage;
  if (spare == none) {
    storage = Storage::reserve(allocator, bytes);
    spare = backlog_.add_block(*storage);
    backlog_.blocks[spare].is_reserved = true;
  } else {
    storage = Storage::revive(backlog_.storages[spare], bytes);
    ++backlog_.blocks[spare].life;
  }
  if (!std::exchange(backlog_.blocks[spare].is_written, true)) storage->await();
  allocator.expect(most_live_ = std::max(most_live_, live));
  return storage;
}

void Window::finish(std::string_view cause) {
  if (!is_open_.load(std::memory_order_relaxed)) return;
  if (!done_) {
    // A kernel that repeats a launch cannot run as its parts, and a GPU might refuse it.
    plan_.make(!backlog_.device.is_cpu() ? INT64_MAX : splices_all_ ? 0 : recomputed_from);
    record_.kernels.clear();
    done_ = 0;
  }
  for (const host::QuietFloats mode(flushing_); *done_ < std::ssize(plan_.order);)
    run_next_kernel();
  close();
  if (listeners.empty()) return;
  record_.ended_by = cause;
  record_.count = 1;
  for (const auto* listener : listeners) (*listener)(record_);
}

void Window::close() noexcept {
  Allocator& allocator = backend_of(backlog_.device).allocator();
  std::int64_t passing = 0;
  for (std::size_t block = 0; block < backlog_.storages.size(); ++block) {
    const Storage& storage = *backlog_.storages[block];
    if (storage.is_abandoned() && backlog_.blocks[block].is_touched)
      passing += static_cast<std::int64_t>(storage.bytes());
  }
  backlog_.clear();
  // What a dead tensor held beyond that would have lain in the cache.
  allocator.raise_peak(std::min(std::exchange(most_live_, 0), allocator.live_bytes() + passing));
  done_.reset();
  is_open_.store(false, std::memory_order_release);
  --open_windows;
}

void Window::run_next_kernel() {
  const Index begin = *done_;
  const Backlog::Launch& first = backlog_.launches[plan_.order[begin]];
  if (first.deferral == Deferral::listed) return run_list(begin, plan_.end_of_list(begin));
  if (first.deferral == Deferral::product) return run_product(begin);
  const bool is_small = !splices_all_ && backlog_.spaces[first.space].numel < usual_threshold;
  const Index end = is_small ? begin + 1 : plan_.end_of_kernel(begin);
  if (!is_small && !first.is_alone()) {
    splice_.wire(begin, end);
    if (splice_.output_count == 0 || run_spliced(end - begin)) {
      done_ = end;
      if (!listeners.empty() && splice_.output_count != 0)
        note_kernel(splice_.launches, splice_.output_count);
      return;
    }
  }
  while (*done_ < end) {
    const Index launch = plan_.order[*done_];
    run_alone(backlog_.launches[launch]);
    ++*done_;
    if (!listeners.empty() && !is_small)
      note_kernel({&launch, 1}, backlog_.launches[launch].kernel->program.outputs.size());
  }
}

/// False, with nothing done, if its `count` launches had better run one by one.
bool Window::run_spliced(Index count) {
  const Backlog::Launch& first = backlog_.launches[splice_.launches[0]];
  const Backlog::Space& space = backlog_.spaces[first.space];
  const bool repeats = std::ssize(splice_.launches) != count;
  if (splice_.launches.size() == 1 && splice_.output_count == first.kernel->program.outputs.size())
    return false;
  const Ref<SharedKernel> shared = splice_.kernel(
      repeats || splices_all_ || (backlog_.device.is_cpu() && space.numel >= large_space));
  if (!shared) return false;
  std::array<const View*, max_operands> operands;
  auto* last = operands.begin();
  for (std::size_t k = 0; k < splice_.output_count; ++k) *last++ = use(splice_.places[k]);
  for (const std::size_t input : shared->kernel.program.inputs)
    *last++ = use(splice_.places[splice_.output_count + input]);
  try {
    run(task_of(shared->kernel, first, {operands.begin(), last}, splice_.scalars.data()));
  } catch (const Error&) {
    // It may have needed more scratch memory than any of its parts.
    if (repeats) throw;
    return false;
  }
  return true;
}

void Window::run_alone(const Backlog::Launch& launch) {
  std::array<const View*, max_operands> operands;
  std::size_t count = 0;
  for (Index operand = launch.first_output; operand < launch.end; ++operand)
    operands[count++] = use(backlog_.operands[operand].place);
  if (launch.deferral != Deferral::lanes)
    return run(task_of(*launch.kernel, launch, {operands.data(), count},
                       backlog_.scalars.data() + launch.first_scalar));
  const Reduce reduce = launch.kernel->program.outputs[0].reduce;
  const task::FoldLanes task{reduce == Reduce::sum   ? Fold::sum
                             : reduce == Reduce::max ? Fold::max
                                                     : Fold::min,
                             *operands[1], Lanes::along(operands[1]->shape, lowest(launch.folded)),
                             *operands[0]};
  backend_of(backlog_.device).run(&task);
}

const View* Window::use(Index place) {
  backlog_.blocks[backlog_.places[place].block].is_touched = true;
  return &backlog_.views[place];
}

task::Map Window::task_of(const Kernel& kernel, const Backlog::Launch& first,
                          std::span<const View* const> operands, const Scalar* scalars) const {
  const Backlog::Space& space = backlog_.spaces[first.space];
  return {.kernel = kernel,
          .shape = space.shape,
          .numel = space.numel,
          .operands = operands,
          .scalars = scalars,
          .folded = first.folded,
          .is_in_order = true};
}

void Window::run(const task::Map& task) const { backend_of(backlog_.device).run(&task); }

void Window::run_list(Index begin, Index end) {
  const auto launches = std::span(plan_.order).subspan(begin, end - begin);
  const Backlog::Launch& first = backlog_.launches[launches[0]];
  const std::size_t count = first.end - first.first_output;
  Vector<const View*> operands;
  operands.reserve(launches.size() * count);
  Vector<task::Map> tasks;
  for (const Index index : launches) {
    const Backlog::Launch& launch = backlog_.launches[index];
    for (Index operand = launch.first_output; operand < launch.end; ++operand)
      operands.push_back(use(backlog_.operands[operand].place));
    tasks.push_back(task_of(*launch.kernel, launch, std::span(operands).last(count),
                            backlog_.scalars.data() + launch.first_scalar));
  }
  while (*done_ < end) {
    const std::size_t start = *done_ - begin;
    const std::size_t ran = backend_of(backlog_.device).run_list(std::span(tasks).subspan(start));
    *done_ += static_cast<Index>(ran);
    if (!listeners.empty() && (ran > 1 || tasks[start].numel >= usual_threshold))
      note_kernel(launches.subspan(start, ran), ran * first.kernel->program.outputs.size());
  }
}

void Window::note_kernel(std::span<const Index> launches, std::size_t stored) {
  FusedKernel& kernel = record_.kernels.emplace_back();
  for (const Index launch : launches) kernel.ops.emplace_back(backlog_.launches[launch].op);
  const bool is_list = backlog_.launches[launches[0]].deferral == Deferral::listed;
  for (const Index launch : launches.first(is_list ? launches.size() : 1))
    kernel.elements += backlog_.spaces[backlog_.launches[launch].space].numel;
  kernel.results = static_cast<std::int64_t>(stored);
}

}  // namespace spool::detail::fusion
