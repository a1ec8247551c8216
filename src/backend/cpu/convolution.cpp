// Convolution through oneDNN, which caches the primitives that are described anew at each call.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "core/check.hpp"

#include <dnnl.hpp>

#include <unordered_map>

namespace spool::detail::host {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

const dnnl::engine& engine() {
  static const auto* const host = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *host;
}

/// oneDNN 3 takes the operation's arguments directly, and oneDNN 2 takes them in a `desc`.
template <class Primitive, class Arguments, class... Hint>
typename Primitive::primitive_desc describe(const Arguments& arguments, const Hint&... forward) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto make = [&](const auto&... each) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
    return {engine(), each..., forward..., attributes};
#else
    return {typename Primitive::desc(each...), attributes, engine(), forward...};
#endif
  };
  return std::apply(make, arguments);
}

class Convolver {
 public:
  Convolver(const Convolution& convolution, const View& input, const View& weight,
            const View& output)
      : input_(images(input)), output_(images(output)) {
    const auto [rows, columns] = convolution.window;
    const std::int64_t groups = convolution.groups;
    memory::dims sizes{weight.shape[0] / groups, weight.shape[3], rows.size, columns.size};
    memory::dims strides{weight.numel / weight.shape[0], 1, columns.size * weight.shape[3],
                         weight.shape[3]};
    if (groups > 1) {
      sizes.insert(sizes.begin(), groups);
      strides.insert(strides.begin(), weight.numel / groups);
    }
    weight_ = memory({sizes, memory::data_type::f32, strides}, engine(), weight.data);
    const memory::dims padding{rows.padding, columns.padding};
    // oneDNN picks the weight's layout, and counts dilation from 0.
    arguments_ = {dnnl::algorithm::convolution_direct,
                  input_.get_desc(),
                  memory::desc(sizes, memory::data_type::f32, Tag::any),
                  output_.get_desc(),
                  {rows.stride, columns.stride},
                  {rows.dilation - 1, columns.dilation - 1},
                  padding,
                  padding};
  }

  void compute(Convolution::Part part) {
    const auto forward = describe<dnnl::convolution_forward>(
        std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), arguments_));
    if (part == Convolution::output) {
      run(forward, {{DNNL_ARG_SRC, input_},
                    {DNNL_ARG_WEIGHTS, weight_as(forward.weights_desc())},
                    {DNNL_ARG_DST, output_}});
    } else if (part == Convolution::input) {
      const auto plan = describe<dnnl::convolution_backward_data>(arguments_, forward);
      run(plan, {{DNNL_ARG_DIFF_SRC, input_},
                 {DNNL_ARG_WEIGHTS, weight_as(plan.weights_desc())},
                 {DNNL_ARG_DIFF_DST, output_}});
    } else {
      const auto plan = describe<dnnl::convolution_backward_weights>(arguments_, forward);
      memory gradient = scratch(plan.diff_weights_desc());
      run(plan, {{DNNL_ARG_SRC, input_},
                 {DNNL_ARG_DIFF_WEIGHTS, gradient},
                 {DNNL_ARG_DIFF_DST, output_}});
      dnnl::reorder(gradient, weight_).execute(stream_, gradient, weight_);
    }
    stream_.wait();
  }

 private:
  static memory images(const View& view) {
    const Shape& size = view.shape;
    return {{{size[0], size[3], size[1], size[2]}, memory::data_type::f32, Tag::nhwc},
            engine(),
            view.data};
  }

  memory scratch(const memory::desc& layout) {
    // Small blocks are not aligned for vectors.
    const std::size_t bytes = std::max<std::size_t>(layout.get_size(), 1024);
    return {layout, engine(),
            held_.emplace_back(Storage::allocate(cpu_backend().allocator(), bytes))->data()};
  }

  memory weight_as(const memory::desc& layout) {
    memory arranged = scratch(layout);
    dnnl::reorder(weight_, arranged).execute(stream_, weight_, arranged);
    return arranged;
  }

  void run(const dnnl::primitive_desc& plan, std::unordered_map<int, memory> operands) {
    operands.emplace(DNNL_ARG_SCRATCHPAD, scratch(plan.scratchpad_desc()));
    dnnl::primitive(plan).execute(stream_, operands);
  }

  memory input_;
  memory output_;
  memory weight_;
  std::tuple<dnnl::algorithm, memory::desc, memory::desc, memory::desc, memory::dims, memory::dims,
             memory::dims, memory::dims>
      arguments_;
  std::vector<Ref<Storage>> held_;
  dnnl::stream stream_{engine()};
};

}  // namespace

void convolve(const Convolution& convolution, Convolution::Part part, const View& input,
              const View& weight, const View& output) {
  const LibraryThreads threads;
  try {
    Convolver(convolution, input, weight, output).compute(part);
  } catch (const dnnl::error& error) {
    fail("conv2d", "oneDNN failed: ", error.what());
  }
}

}  // namespace spool::detail::host
