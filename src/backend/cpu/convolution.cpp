// Convolution through oneDNN, which caches the primitives that are described anew at each call.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/libraries.hpp"
#include "backend/cpu/staged_images.hpp"
#include "core/check.hpp"
#include "core/fork.hpp"

#include <dnnl.hpp>

#include <cstring>
#include <optional>

namespace spool::detail::host {
namespace {

using dnnl::memory;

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

/// In oneDNN's order: any groups, the first dimension of each, the channels, then the rest.
memory::dims sizes_of(const View& view, std::int64_t groups) {
  memory::dims sizes = view.shape;
  std::rotate(sizes.begin() + 1, sizes.end() - 1, sizes.end());
  sizes[0] /= groups;
  if (groups > 1) sizes.insert(sizes.begin(), groups);
  return sizes;
}

memory channels_last(const View& view, std::int64_t groups = 1) {
  memory::dims strides = view.repacked(view.shape).strides;
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  if (groups > 1) strides.insert(strides.begin(), view.numel / groups);
  return {{sizes_of(view, groups), memory::data_type::f32, strides}, engine(), view.data};
}

/// False, with nothing written, if the scratch has left oneDNN no room to generate its code.
bool plan_and_run(const task::Convolve& task, Allocator& scratch) {
  const memory input = channels_last(*task.parts[Convolution::input]);
  const memory output = channels_last(*task.parts[Convolution::output]);
  memory weight = channels_last(*task.parts[Convolution::weight], task.convolution.groups);
  dnnl::stream stream(engine());

  // The three passes differ in the names that oneDNN has for their parts.
  const auto run = [&](const dnnl::primitive_desc& plan, const memory::desc& weight_layout,
                       int input_name, int weight_name, int output_name) {
    const Ref<Storage> weight_room = aligned_block(scratch, weight_layout.get_size());
    memory arranged(weight_layout, engine(), weight_room->data());
    const Ref<Storage> room = aligned_block(scratch, plan.scratchpad_desc().get_size());
    const memory scratchpad(plan.scratchpad_desc(), engine(), room->data());
    if (memory_is_capped() && !make_room(code_bytes)) return false;
    const bool writes_weight = task.missing == Convolution::weight;
    if (!writes_weight) dnnl::reorder(weight, arranged).execute(stream, weight, arranged);
    dnnl::primitive(plan).execute(stream, {{input_name, input},
                                           {weight_name, arranged},
                                           {output_name, output},
                                           {DNNL_ARG_SCRATCHPAD, scratchpad}});
    if (writes_weight) dnnl::reorder(arranged, weight).execute(stream, arranged, weight);
    stream.wait();
    return true;
  };

  memory::dims strides, dilations, padding;
  for (const Window::Axis& axis : task.convolution.window) {
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation - 1);  // oneDNN counts from 0.
    padding.push_back(axis.padding);
  }
  // oneDNN picks the weight's layout.
  const memory::desc any_layout(sizes_of(*task.parts[Convolution::weight], task.convolution.groups),
                                memory::data_type::f32, memory::format_tag::any);
  const std::tuple arguments(dnnl::algorithm::convolution_direct, input.get_desc(), any_layout,
                             output.get_desc(), strides, dilations, padding, padding);
  const auto forward = describe<dnnl::convolution_forward>(
      std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), arguments));
  if (task.missing == Convolution::output)
    return run(forward, forward.weights_desc(), DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST);
  if (task.missing == Convolution::input) {
    const auto plan = describe<dnnl::convolution_backward_data>(arguments, forward);
    return run(plan, plan.weights_desc(), DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST);
  }
  const auto plan = describe<dnnl::convolution_backward_weights>(arguments, forward);
  return run(plan, plan.diff_weights_desc(), DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS,
             DNNL_ARG_DIFF_DST);
}

/// oneDNN sums more than 512 channels in several passes. With AVX-512 the later ones load whole
/// vectors of the result, of which the last may lie partly beyond it.
bool reads_past_result(const task::Convolve& task) {
  const Shape& weight = task.parts[Convolution::weight]->shape;
  const std::int64_t inputs = weight[weight.size() - 1],
                     outputs = weight[0] / task.convolution.groups;
  if (task.missing == Convolution::input) return outputs > 512 && inputs % 16 != 0;
  return task.missing == Convolution::output && inputs > 512 && outputs % 16 != 0;
}

/// False, with nothing written, if oneDNN cannot run now.
bool convolve_with_onednn(task::Convolve task, Allocator& scratch) {
  const View& result = *task.parts[task.missing];
  std::optional<View> roomy;
  if (reads_past_result(task)) {
    task.parts[task.missing] = &roomy.emplace(result);
    roomy->storage = aligned_block(scratch, result.bytes() + 64);
    roomy->data = roomy->storage->data();
  }
  bool is_done = false;
  const auto compute = [&](bool /*is_capped*/) {
    try {
      is_done = plan_and_run(task, scratch);
    } catch (const dnnl::error& error) {
      fail("convolution", "oneDNN failed: ", error.what());
    }
  };
  const View &weight = *task.parts[Convolution::weight], &output = *task.parts[Convolution::output];
  const int threads = library_threads(output.numel * (weight.numel / weight.shape[0]));
  if (!call_library(threads, code_bytes, std::cref(compute)) || !is_done) return false;
  if (roomy) std::memcpy(result.data, roomy->data, result.bytes());
  return true;
}

}  // namespace

void run(const task::Convolve& task, Allocator& scratch) {
  if (task.convolution.window.rank > 3) return convolve_plainly(task);  // oneDNN has no more.
  const View& input = *task.parts[Convolution::input];
  const StagedImages staging(task.convolution.window, task.missing, input.shape);
  View images = input;
  if (staging.is_needed) {
    images.set_packed(staging.shape);
    if (images.numel > INT32_MAX) return convolve_plainly(task);  // oneDNN counts in 32 bits.
    images.storage = aligned_block(scratch, images.bytes());
    images.data = images.storage->data();
    if (task.missing != Convolution::input) staging.copy_in(input, images);
  }
  const Convolution simpler{staging.window, task.convolution.groups};
  if (!convolve_with_onednn(
          {simpler, task.missing, {&images, task.parts[1], task.parts[2]}, task.declined}, scratch))
    return convolve_plainly(task);
  if (staging.is_needed && task.missing == Convolution::input) staging.sum_back(images, input);
}

}  // namespace spool::detail::host
