#include "backend/cpu/blocks.hpp"

#include "backend/cpu/parallel.hpp"
#include "backend/cpu/tiles.hpp"
#include "backend/cpu/totals.hpp"
#include "backend/split.hpp"
#include "program/stages.hpp"

#include <list>
#include <optional>

namespace spool::detail::host {
namespace {

constexpr std::int64_t usual_block = 1 << 14;
constexpr std::int64_t largest_block = 1 << 20;
/// Where the innermost loop is cut, so many neighbours still use whole cache lines and vectors.
constexpr std::int64_t least_run = 128;

/// The loops along which an operand moves.
Mask moves_along(const Iteration& loops, std::size_t operand) {
  Mask dims = 0;
  for (std::size_t d = 0; d < loops.rank(); ++d) dims |= loops.stride(operand, d) != 0 ? bit(d) : 0;
  return dims;
}

/// Cuts the loops into boxes. Those in `whole` are never cut.
struct Blocks {
  Blocks(const Iteration& loops, Mask whole) : loops(loops) {
    for (std::size_t d = 0; d < loops.rank(); ++d) {
      sizes.push_back(has(whole, d) ? loops.size(d) : 1);
      positions *= sizes[d];
    }
    for (std::size_t d = 0; d < loops.rank(); ++d) {
      if (has(whole, d)) continue;
      if (count == 1) {
        const std::int64_t step = d == 0 ? 16 : 1;
        const std::int64_t parts =
            ceil_div(loops.size(d), std::max(usual_block / positions, d == 0 ? least_run : 1));
        sizes[d] = std::min(loops.size(d), ceil_div(loops.size(d), parts * step) * step);
        positions *= sizes[d];
        cut = d;
      }
      count *= ceil_div(loops.size(d), sizes[d]);
    }
    along_cut = ceil_div(loops.size(cut), sizes[cut]);
    last_sizes = sizes;
    last_sizes[cut] = loops.size(cut) - (along_cut - 1) * sizes[cut];
  }

  /// Whether a block has `last_sizes`, and those are not the usual ones.
  bool is_short(std::int64_t block) const {
    return last_sizes[cut] != sizes[cut] && block % along_cut == along_cut - 1;
  }

  /// In elements.
  std::int64_t offset(std::size_t operand, std::int64_t block) const {
    std::int64_t offset = block % along_cut * sizes[cut] * loops.stride(operand, cut);
    block /= along_cut;
    for (std::size_t d = cut + 1; block != 0; ++d) {
      if (sizes[d] != 1) continue;
      offset += block % loops.size(d) * loops.stride(operand, d);
      block /= loops.size(d);
    }
    return offset;
  }

  const Iteration& loops;
  Shape sizes;  ///< Innermost first.
  Shape last_sizes;
  std::size_t cut = 0;  ///< Further out, a block is 1 wide unless that loop is whole.
  std::int64_t positions = 1, count = 1, along_cut = 1;
};

/// What the stages read and write: one of the launch's operands, or a buffer for one block.
struct Place {
  DType dtype;
  Mask dims;                ///< The loops that it moves along.
  std::int64_t offset = 0;  ///< Of a buffer, in a thread's scratch.
};

/// A kernel to run on each block.
struct Step {
  const Kernel* kernel;
  Mask dims;
  std::vector<std::size_t> places;
};

/// A Step for blocks of one size, of which a thread runs so many `repeats`.
struct Sweep {
  Sweep(const Step& step, const Shape& shape, std::span<const View> views, const Scalar* scalars,
        Mask streamed, std::int64_t repeats)
      : shape(shape),
        operands(pick(views, step.places)),
        launch{*step.kernel, this->shape, count_elements(shape), operands, scalars},
        schedule(step.kernel->prepared<Schedule>()),
        order(launch),
        tiling(launch, schedule,
               {.order = order.reduced != 0 ? &order : nullptr,
                .streamed = streamed,
                .positions = launch.numel * repeats}) {}

  static Vector<const View*> pick(std::span<const View> views,
                                  std::span<const std::size_t> places) {
    Vector<const View*> picked;
    for (const std::size_t place : places) picked.push_back(&views[place]);
    return picked;
  }

  Shape shape;
  Vector<const View*> operands;
  task::Map launch;
  const Schedule& schedule;
  SumOrder order;
  Tiling tiling;
  std::int64_t offset = 0;  ///< Of its registers, in a thread's scratch.
};

/// The sizes of some of the loops, outermost first, with 1 for the others.
Shape shape_of(const Shape& sizes, Mask dims) {
  Shape shape;
  for (std::size_t d = sizes.size(); d-- > 0;) shape.push_back(has(dims, d) ? sizes[d] : 1);
  return shape;
}

class BlockedRun {
 public:
  BlockedRun(const task::Map& launch, const Blocks& blocks, Mask row_dims, Mask large, int threads)
      : launch_(launch), blocks_(blocks), threads_(threads) {
    const Mask all = first(blocks.loops.rank());
    const Stages& stages = launch.kernel.stages(/*in_cache=*/true);
    for (std::size_t i = 0; i < launch.operands.size(); ++i)
      places_.push_back({launch.operands[i]->dtype, moves_along(blocks.loops, i)});
    for (const auto& [dtype, is_row] : stages.buffers) add_buffer(dtype, is_row ? row_dims : all);
    for (const Stages::Stage& stage : stages.stages)
      steps_.push_back({stage.kernel.get(), stage.is_row ? row_dims : all, stage.operands});
    for (; large != 0; large &= large - 1) finish_by_blocks(lowest(large));
    prepare(blocks.sizes, usual_);
    if (blocks.last_sizes != blocks.sizes) prepare(blocks.last_sizes, short_);
  }

  /// The `shared` outputs are folded across blocks. Returns the fault bits.
  unsigned run(Mask shared) const {
    const Totals totals(launch_, shared, threads_);
    const Ref<Storage> scratch =
        Storage::allocate(cpu_backend().allocator(), threads_ * scratch_bytes_);
    const std::size_t sweeps = usual_.sweeps.size() + short_.sweeps.size();
    std::vector<std::optional<Worker>> workers(threads_ * sweeps);
    std::atomic<unsigned> fault = 0;
    parallel_parts(threads_, blocks_.count, [&](int thread, std::int64_t begin, std::int64_t end) {
      std::byte* const own = scratch->data() + thread * scratch_bytes_;
      totals.clear(thread);
      std::array<std::byte*, max_operands> starts;
      for (std::int64_t block = begin; block < end; ++block) {
        for (std::size_t i = 0; i < launch_.operands.size(); ++i) {
          const View& view = *launch_.operands[i];
          const std::int64_t offset = blocks_.offset(i, block);
          starts[i] = has(shared, i) ? totals.of(i, thread) + offset * sizeof(double)
                                     : view.data + offset * element_size(view.dtype);
        }
        const bool is_short = blocks_.is_short(block);
        auto* worker = &workers[thread * sweeps + (is_short ? steps_.size() : 0)];
        const Step* step = steps_.data();
        for (const Sweep& sweep : (is_short ? short_ : usual_).sweeps) {
          if (!*worker) {
            worker->emplace(sweep.launch, sweep.schedule, sweep.tiling, own + sweep.offset);
            look_ahead(*step, **worker);
          }
          for (std::size_t i = 0; i < step->places.size(); ++i) {
            const std::size_t place = step->places[i];
            is_buffer(place) ? (*worker)->point(i, own + places_[place].offset)
                             : (*worker)->point(i, starts[place], totals.errors(place));
          }
          clear_buffers(*step++, sweep, own);
          if (const unsigned bits = (*worker++)->run(0, sweep.tiling.count)) fault |= bits;
        }
      }
    });
    totals.store();
    return fault;
  }

 private:
  /// For blocks of one size.
  struct Layout {
    Vector<View> views;
    std::list<Sweep> sweeps;
  };

  bool is_buffer(std::size_t place) const { return place >= launch_.operands.size(); }

  std::int64_t reserve(std::int64_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + ceil_div(bytes, cache_line) * cache_line);
  }

  void add_buffer(DType dtype, Mask dims) {
    places_.push_back(
        {dtype, dims,
         reserve(count_elements(shape_of(blocks_.sizes, dims)) * element_size(dtype))});
  }

  /// Has a reduced output folded into a buffer, and a last step round that into its place.
  void finish_by_blocks(std::size_t output) {
    const Place target = places_[output];
    const std::size_t buffer = places_.size();
    add_buffer(total_type(target.dtype), target.dims);
    for (Step& step : steps_) std::ranges::replace(step.places, output, buffer);
    steps_.push_back(
        {&cast_kernel(total_type(target.dtype), target.dtype), target.dims, {output, buffer}});
  }

  void prepare(const Shape& sizes, Layout& layout) {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      View view;
      view.dtype = places_[i].dtype;
      view.set_packed(shape_of(sizes, places_[i].dims));
      if (!is_buffer(i)) {
        Shape strides;
        for (std::size_t d = sizes.size(); d-- > 0;) strides.push_back(blocks_.loops.stride(i, d));
        view.data = launch_.operands[i]->data;
        view = view.restrided(view.shape, strides);
      }
      layout.views.push_back(std::move(view));
    }
    const Mask streamed = streamed_outputs(launch_);
    for (const Step& step : steps_) {
      Mask own = 0;
      for (std::size_t k = 0; k < step.kernel->program.outputs.size(); ++k)
        own |= !is_buffer(step.places[k]) && has(streamed, step.places[k]) ? bit(k) : 0;
      const std::int64_t repeats =
          &layout == &usual_ ? blocks_.count : blocks_.count / blocks_.along_cut;
      Sweep& sweep = layout.sweeps.emplace_back(step, shape_of(sizes, step.dims), layout.views,
                                                launch_.scalars, own, ceil_div(repeats, threads_));
      sweep.offset = reserve(sweep.tiling.scratch_bytes);
    }
  }

  /// A step that finds an input in the cache leaves memory idle, so it fetches the next block.
  void look_ahead(const Step& step, Worker& worker) const {
    for (std::size_t i = 0; i < step.places.size(); ++i) {
      const std::size_t place = step.places[i];
      const auto reads = [&](const Step& each) {
        return std::ranges::count(each.places, place) != 0;
      };
      if (!is_buffer(place) && std::any_of(steps_.data(), &step, reads))
        worker.look_ahead(i, blocks_.offset(place, 1));
    }
  }

  void clear_buffers(const Step& step, const Sweep& sweep, std::byte* scratch) const {
    for (const Schedule::FoldStep& fold : sweep.schedule.folds) {
      const ProgramOutput& output = step.kernel->program.outputs[fold.output];
      if (const std::size_t place = step.places[fold.output]; is_buffer(place))
        clear_totals(scratch + places_[place].offset, sweep.operands[fold.output]->numel,
                     identity_of(output.reduce, output.dtype));
    }
  }

  const task::Map& launch_;
  const Blocks& blocks_;
  int threads_;
  Vector<Place> places_;
  Vector<Step> steps_;
  std::int64_t scratch_bytes_ = 0;
  Layout usual_;
  Layout short_;
};

}  // namespace

bool run_in_blocks(const task::Map& launch, const SumOrder& order) {
  const Program& program = launch.kernel.program;
  std::int64_t cost = 2;
  for (const Instruction& instruction : program.code)
    cost += instruction.is_uniform() ? 0 : traits_of(instruction.prim).cost;
  // A launch that was put off has the same sums wherever it then runs.
  const int threads = parts_for(launch.numel * cost);
  const Mask large = order.large;
  const Iteration loops = loops_with_rows(launch);
  const Mask row_dims =
      program.is_staged ? moves_along(loops, launch.operands.size()) : first(loops.rank());
  Mask whole = ~row_dims;
  for (Mask rest = large; rest != 0; rest &= rest - 1) whole |= ~moves_along(loops, lowest(rest));
  const Blocks blocks(loops, whole);
  const bool shares_evenly = blocks.count % threads == 0 || blocks.count >= 3L * threads;
  if (blocks.count == 1 || blocks.positions > largest_block || !shares_evenly) return false;
  if (const unsigned fault =
          BlockedRun(launch, blocks, row_dims, large, threads).run(order.reduced & ~large))
    throw_fault(launch.kernel.name, fault);
  return true;
}

}  // namespace spool::detail::host
