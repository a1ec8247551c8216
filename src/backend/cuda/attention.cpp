#include "backend/cuda/attention.hpp"

#include "backend/cuda/embedded.hpp"
#include "backend/cuda/writer.hpp"

#include <cmath>

namespace spool::detail::gpu {
namespace {

using attention::Arithmetic;
using attention::Pass;

attention::Operand operand_of(const View* view) {
  if (view == nullptr) return {};
  return {view->data, view->strides[0], view->strides[1], view->strides[2], view->strides[3]};
}

/// TF32 has the digits of float16, and the range that small weights and their gradients need.
Arithmetic arithmetic_for(DType dtype, int architecture) {
  if (architecture < 80 || (dtype == float32 && !allows_tf32)) return Arithmetic::float32;
  return dtype == bfloat16 ? Arithmetic::bfloat16 : Arithmetic::tf32;
}

/// Whether its rows are whole, aligned packs of 16 bytes.
bool has_packs(const View& view) {
  const std::int64_t elements = view.shape[3] | view.strides[0] | view.strides[1] | view.strides[2];
  return view.strides[3] == 1 &&
         (elements * element_size(view.dtype) | reinterpret_cast<std::intptr_t>(view.data)) % 16 ==
             0;
}

}  // namespace

int AttentionVariant::shared_bytes() const {
  using namespace attention;
  const int cell = arithmetic == Arithmetic::bfloat16 ? 2 : 4;
  return (pass == Pass::forward ? 1 : 2) * (warps * own_rows + other_rows) *
             (width * cell + padding_bytes) +
         warps * own_rows * (other_rows * cell + padding_bytes);
}

std::string AttentionVariant::source() const {
  TextStream out;
  out << embedded_prelude << embedded_attention_arguments
      << "namespace spool::detail::attention {\n"
      << "namespace p = prelude;\n"
      << "constexpr auto pass = Pass(" << static_cast<int>(pass) << ");\n"
      << "constexpr auto arithmetic = Arithmetic(" << static_cast<int>(arithmetic) << ");\n"
      << "constexpr int width = " << width << ", warps = " << warps << ", pack = " << pack << ";\n"
      << "constexpr bool drops = " << drops << ";\n"
      << "using Element = " << type_name(dtype) << ";\n"
      << "using Cell = " << type_name(arithmetic == Arithmetic::bfloat16 ? bfloat16 : float32)
      << ";\n}\n"
      << embedded_attention
      << "static_assert(sizeof(spool::detail::attention::Shared) == " << shared_bytes() << ");\n";
  return out.str();
}

AttentionVariant Attender::variant_for(Pass pass, const task::Attend& task) const {
  const bool packs = has_packs(task.query) && has_packs(task.key) && has_packs(task.value) &&
                     (pass == Pass::forward || has_packs(task.out));
  AttentionVariant variant{
      .pass = pass,
      .arithmetic = arithmetic_for(task.query.dtype, stream_.architecture),
      .dtype = task.query.dtype,
      .width =
          static_cast<int>(ceil_div(std::max(task.query.shape[3], task.value.shape[3]), 16) * 16),
      .warps = 4,
      .pack = packs ? 16 / element_size(task.query.dtype) : 1,
      .drops = task.weighting.dropout_p != 0};
  while (variant.warps > 1 && variant.shared_bytes() > stream_.most_shared_bytes)
    variant.warps /= 2;
  return variant;
}

Module& Attender::module_of(const AttentionVariant& variant) const {
  return *modules_.get(variant, mix(variant.width, static_cast<int>(variant.pass)), [&] {
    return std::make_unique<Module>("attention", variant.source(), stream_.architecture);
  });
}

void Attender::compile(const task::Attend& task) const {
  for (const Pass pass : {Pass::forward, Pass::query_gradient, Pass::key_gradient}) {
    if ((pass != Pass::forward) == task.is_backward()) module_of(variant_for(pass, task));
  }
}

void Attender::launch(Pass pass, const task::Attend& task, attention::Arguments arguments) {
  const AttentionVariant variant = variant_for(pass, task);
  Module& module = module_of(variant);
  if (!module.is_loaded()) module.load(variant.shared_bytes());
  const View& own = pass == Pass::key_gradient ? task.key : task.query;
  const std::int64_t blocks =
      own.shape[0] * own.shape[1] *
      ceil_div(own.shape[2], std::int64_t{variant.warps} * attention::own_rows);
  if (blocks > INT32_MAX) fail("attention", "a GPU takes no more than 2^31 heads at once");
  module.launch(stream_.handle, blocks, 32 * variant.warps, variant.shared_bytes(), &arguments);
}

void Attender::attend(const task::Attend& task) {
  const auto& [scale, diagonal, p, draws] = task.weighting;
  const Shape& queries = task.query.shape;
  const double first_scale =
      std::abs(scale) < 1 ? std::ldexp(1.0, std::max(std::ilogb(scale), -100)) : 1;
  attention::Arguments arguments{
      .query = operand_of(&task.query),
      .key = operand_of(&task.key),
      .value = operand_of(&task.value),
      .mask = operand_of(task.mask),
      .out = operand_of(&task.out),
      .norms = operand_of(&task.norms),
      .query_gradient = operand_of(task.grads[0]),
      .key_gradient = operand_of(task.grads[1]),
      .value_gradient = operand_of(task.grads[2]),
      .means = nullptr,
      .heads = queries[1],
      .group = queries[1] / task.key.shape[1],
      .queries = queries[2],
      .keys = task.key.shape[2],
      .diagonal = diagonal.value_or(task.key.shape[2]),
      .seed = static_cast<std::uint64_t>(draws[0]),
      .counter = static_cast<std::uint64_t>(draws[1]),
      .features = static_cast<int>(queries[3]),
      .outputs = static_cast<int>(task.value.shape[3]),
      .query_scale = static_cast<float>(first_scale),
      .score_scale = static_cast<float>(scale / first_scale),
      .dropout_p = static_cast<float>(p),
      .dropout_scale = static_cast<float>(p == 1 ? 0 : 1 / (1 - p)),
      .blind_share = task.mask != nullptr || diagonal.value_or(0) < 0 ? 0 : NAN,
      .has_boolean_mask = task.mask != nullptr && task.mask->dtype == boolean};
  if (!task.is_backward()) return launch(Pass::forward, task, arguments);
  const Ref<Storage> means = stream_.scratch(product(queries, 0, 3) * sizeof(float));
  arguments.means = reinterpret_cast<float*>(means->data());
  launch(Pass::query_gradient, task, arguments);
  launch(Pass::key_gradient, task, arguments);
}

}  // namespace spool::detail::gpu
