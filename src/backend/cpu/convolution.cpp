// Convolution through oneDNN, which caches the primitives that are described anew at each call.
#include "backend/cpu/headroom.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/libraries.hpp"
#include "backend/cpu/staged_images.hpp"
#include "core/check.hpp"
#include "core/fork.hpp"

#include <dnnl.hpp>

#include <cstring>
#include <optional>
#include <unordered_map>

namespace spool::detail::host {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

/// Room for the code of one convolution, of which oneDNN has been seen to generate 52 MB.
constexpr std::size_t code_bytes = 96 * megabyte;

const dnnl::engine& engine() {
  return made_once([] { return dnnl::engine(dnnl::engine::kind::cpu, 0); });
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

Ref<Storage> aligned_block(Allocator& allocator, std::size_t bytes) {
  // Small blocks are not aligned for vectors.
  return Storage::allocate(allocator, std::max<std::size_t>(bytes, 1024));
}

class Convolver {
 public:
  Convolver(const Convolution& convolution, const View& input, const View& weight,
            const View& output, Allocator& allocator)
      : allocator_(allocator), input_(images(input)), output_(images(output)) {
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

  /// False, with nothing written, if the scratch has left oneDNN no room to generate its code.
  bool compute(Convolution::Part part) {
    const auto forward = describe<dnnl::convolution_forward>(
        std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), arguments_));
    if (part == Convolution::output) {
      if (!reserve(forward, forward.weights_desc())) return false;
      reorder(weight_, arranged_);
      run(forward,
          {{DNNL_ARG_SRC, input_}, {DNNL_ARG_WEIGHTS, arranged_}, {DNNL_ARG_DST, output_}});
    } else if (part == Convolution::input) {
      const auto plan = describe<dnnl::convolution_backward_data>(arguments_, forward);
      if (!reserve(plan, plan.weights_desc())) return false;
      reorder(weight_, arranged_);
      run(plan, {{DNNL_ARG_DIFF_SRC, input_},
                 {DNNL_ARG_WEIGHTS, arranged_},
                 {DNNL_ARG_DIFF_DST, output_}});
    } else {
      const auto plan = describe<dnnl::convolution_backward_weights>(arguments_, forward);
      if (!reserve(plan, plan.diff_weights_desc())) return false;
      run(plan, {{DNNL_ARG_SRC, input_},
                 {DNNL_ARG_DIFF_WEIGHTS, arranged_},
                 {DNNL_ARG_DIFF_DST, output_}});
      reorder(arranged_, weight_);
    }
    stream_.wait();
    return true;
  }

 private:
  static memory images(const View& view) {
    const Shape& size = view.shape;
    return {{{size[0], size[3], size[1], size[2]}, memory::data_type::f32, Tag::nhwc},
            engine(),
            view.data};
  }

  memory scratch(const memory::desc& layout) {
    return {layout, engine(),
            held_.emplace_back(aligned_block(allocator_, layout.get_size()))->data()};
  }

  bool reserve(const dnnl::primitive_desc& plan, const memory::desc& weight_layout) {
    arranged_ = scratch(weight_layout);
    scratchpad_ = scratch(plan.scratchpad_desc());
    return !memory_is_capped() || make_room(code_bytes);
  }

  void reorder(memory& from, memory& to) { dnnl::reorder(from, to).execute(stream_, from, to); }

  void run(const dnnl::primitive_desc& plan, std::unordered_map<int, memory> operands) {
    operands.emplace(DNNL_ARG_SCRATCHPAD, scratchpad_);
    dnnl::primitive(plan).execute(stream_, operands);
  }

  Allocator& allocator_;
  memory input_;
  memory output_;
  memory weight_;
  memory arranged_;  ///< The weight in the layout that oneDNN picks.
  memory scratchpad_;
  std::tuple<dnnl::algorithm, memory::desc, memory::desc, memory::desc, memory::dims, memory::dims,
             memory::dims, memory::dims>
      arguments_;
  std::vector<Ref<Storage>> held_;
  dnnl::stream stream_{engine()};
};

/// oneDNN sums more than 512 channels in several passes. With AVX-512 the later ones load whole
/// vectors of the result, of which the last may lie partly beyond it.
bool reads_past_result(const Convolution& convolution, Convolution::Part part, const View& weight) {
  const std::int64_t inputs = weight.shape[3], outputs = weight.shape[0] / convolution.groups;
  if (part == Convolution::input) return outputs > 512 && inputs % 16 != 0;
  return part == Convolution::output && inputs > 512 && outputs % 16 != 0;
}

/// False, with nothing written, if oneDNN cannot run now.
bool convolve_with_onednn(const Convolution& convolution, Convolution::Part part, const View& input,
                          const View& weight, const View& output, Allocator& scratch) {
  std::array parts{&input, &weight, &output};
  const View& result = *parts[part];
  std::optional<View> roomy;
  if (reads_past_result(convolution, part, weight)) {
    parts[part] = &roomy.emplace(result);
    roomy->storage = aligned_block(scratch, result.bytes() + 64);
    roomy->data = roomy->storage->data();
  }
  bool is_done = false;
  const auto run = [&](bool /*is_capped*/) {
    try {
      is_done = Convolver(convolution, *parts[0], *parts[1], *parts[2], scratch).compute(part);
    } catch (const dnnl::error& error) {
      fail("conv2d", "oneDNN failed: ", error.what());
    }
  };
  const int threads = library_threads(output.numel * (weight.numel / weight.shape[0]));
  if (!call_library(threads, code_bytes, std::cref(run)) || !is_done) return false;
  if (roomy) std::memcpy(result.data, roomy->data, result.bytes());
  return true;
}

}  // namespace

void convolve(const Convolution& convolution, Convolution::Part part, const View& input,
              const View& weight, const View& output, Allocator& scratch) {
  const StagedImages staging(convolution.window, part, input.shape, output.shape);
  View images = input;
  if (staging.is_needed()) {
    images.set_packed(staging.shape());
    // oneDNN counts in 32 bits.
    if (images.numel > INT32_MAX) return convolve_plainly(convolution, part, input, weight, output);
    images.storage = aligned_block(scratch, images.bytes());
    images.data = images.storage->data();
    if (part != Convolution::input) staging.copy_in(input, images);
  }
  if (!convolve_with_onednn({staging.window(), convolution.groups}, part, images, weight, output,
                            scratch))
    return convolve_plainly(convolution, part, input, weight, output);
  if (staging.is_needed() && part == Convolution::input) staging.sum_back(images, input);
}

}  // namespace spool::detail::host
