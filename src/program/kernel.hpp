#pragma once

#include "core/memo.hpp"
#include "core/ref.hpp"
#include "program/program.hpp"

#include <memory>
#include <string_view>

namespace spool::detail {

struct Gradient;
struct Stages;

/// Which variant of a kernel's backward pass is wanted. Masks are over its inputs, but for
/// `seeded`.
struct GradientRequest {
  Mask inputs = 0;       ///< Those that need a gradient.
  Mask seeded = 0;       ///< The outputs that have one.
  Mask accumulated = 0;  ///< Those whose gradient is added to a tensor that already exists.
  Mask summed = 0;       ///< Those that were broadcast, whose gradient is summed as it is made.

  bool operator==(const GradientRequest&) const = default;
};

/// A function of elementwise ops and folds, ready to run, with the backward kernels that were asked
/// of it. An op's kernels live for ever. A fused function's is a `SharedKernel`.
struct Kernel {
  /// With `reuses_output`, the backward pass reads the result where it would else recompute it.
  Kernel(std::string_view name, Graph graph, bool reuses_output = false);
  /// A part of another kernel. It has no Graph, and so can only be run.
  Kernel(std::string_view name, Program program);
  ~Kernel();

  const Gradient& gradient(const GradientRequest& request) const;
  /// This function of one number, followed by its gradient for each of `inputs`; see `Gradient` for
  /// `summed` and for the scalars that a mean needs.
  const Kernel& with_gradients(Mask inputs, Mask summed) const;
  /// The part that computes some of the outputs. Its program's `inputs` are places in this one's.
  const Kernel& slice(Mask outputs) const;
  /// The same for a launch over many samples, in which some of the program's inputs are `varying`
  /// from one to the next. Two more scalars count the positions and the rows of one.
  const Kernel& batched(Mask varying) const;
  /// A value that several stages need is kept sooner if its buffer will be `in_cache`.
  const Stages& stages(bool in_cache) const;

  /// The `T` that a back end makes of the program on first use, and keeps for later launches.
  template <class T>
  const T& prepared() const {
    const auto make = [&] { return std::make_shared<const T>(program); };
    return *static_cast<const T*>(prepared_.get(&key_of<T>, 0, make).get());
  }

  std::string_view name;
  /// No other kernel has had this, though one may have had its address.
  std::uint64_t serial = ++kernels_made;
  Graph graph;
  Program program;
  bool reuses_output = false;
  Mask row_inputs = 0;
  Mask reads = 0;                           ///< The inputs that some output depends on.
  Mask differentiable = 0;                  ///< The inputs to which a gradient can flow.
  std::vector<Mask> output_reads;           ///< `reads`, for each output.
  std::vector<Mask> output_differentiable;  ///< `differentiable`, for each output.

 private:
  static inline constinit std::atomic<std::uint64_t> kernels_made = 0;
  template <class T>
  static inline char key_of;

  Memo<GradientRequest, Gradient, 8> gradients_;
  Memo<Mask, Kernel, 2> slices_;
  Memo<Mask, Kernel, 2> batched_;
  Memo<bool, Stages, 2> stages_;
  Memo<GradientRequest, Kernel, 2> with_gradients_;
  Memo<const char*, std::shared_ptr<const void>, 2> prepared_;
};

/// The kernel that casts its one input, or if the dtypes are equal copies it.
const Kernel& cast_kernel(DType from, DType to);
/// The kernel that casts its one scalar.
const Kernel& fill_kernel(DType from, DType to);
/// The kernel that reduces its one real input onto its output.
const Kernel& fold_kernel(Reduce reduce, DType from, DType to);

/// A kernel that lives, with all that was derived from it, while a cache, a call or a node holds
/// it.
struct SharedKernel : Counted {
  SharedKernel(std::string_view name, const Graph& graph) : kernel(name, graph) {}
  SharedKernel(std::string_view name, Program program) : kernel(name, std::move(program)) {}
  static void destroy(SharedKernel* shared) noexcept { delete shared; }

  Kernel kernel;
};

/// One backward pass of a forward kernel. Its scalars are the forward ones, then, if some output is
/// a mean, the number of positions and that of rows.
struct Gradient {
  enum class Role : std::uint8_t {
    input,   ///< That input of the forward kernel.
    seed,    ///< The gradient of that output.
    output,  ///< The forward output itself.
    total    ///< The gradient so far that its own output of that number adds to.
  };
  struct Source {
    Role role;
    std::size_t index;
  };

  Kernel kernel;
  std::vector<Source> sources;  ///< What each input of `kernel` is.
  Mask computed = 0;  ///< The forward inputs whose gradients are the kernel's outputs, in order.
  /// Pairs of a forward input and the output whose gradient it gets unchanged, with no kernel.
  std::vector<std::pair<std::size_t, std::size_t>> passed_on;
};

}  // namespace spool::detail
