// A product that waits in a window takes the ReLU that follows it along.
#include "backend/fusion/window.hpp"
#include "core/dtype.hpp"

namespace spool::detail::fusion {
namespace {

/// Whether it is where(x <= 0, 0, x) and nothing else, from and to `dtype`.
bool is_relu(const Program& program, DType dtype) {
  const std::vector<Instruction>& code = program.code;
  if (code.size() != (is_narrow(dtype) ? 6 : 4) || program.inputs.size() != 1 ||
      program.outputs.size() != 1 || program.outputs[0].dtype != dtype ||
      program.outputs[0].reduce != Reduce::none)
    return false;
  const auto uncast = [&](ValueId id) -> const Instruction& {
    return code[code[id].prim == Prim::cast ? code[id].args[0] : id];
  };
  const Instruction& choice = uncast(program.outputs[0].value);
  if (choice.prim != Prim::select || choice.dtype != compute_type(dtype)) return false;
  const auto [condition, zero, x, unused] = choice.args;
  return code[condition].prim == Prim::le && code[condition].args[0] == x &&
         code[condition].args[1] == zero && code[zero].prim == Prim::constant &&
         code[zero].payload == 0 && uncast(x).prim == Prim::input && uncast(x).dtype == dtype;
}

/// Whether nothing but the input `reader` will ever see what `output` writes.
bool has_one_reader(const Backlog& backlog, Index output, Index reader) {
  const Index block = backlog.place_of(output).block, life = backlog.operands[output].life;
  for (Index operand = output + 1; operand < std::ssize(backlog.operands); ++operand) {
    if (operand != reader && backlog.place_of(operand).block == block &&
        backlog.operands[operand].life == life)
      return false;
  }
  return backlog.blocks[block].life != life || backlog.storages[block]->is_abandoned();
}

/// Whether the product may write the result of `next` in place of its own.
bool is_epilogue(const Backlog& backlog, const Backlog::Launch& product,
                 const Backlog::Launch& next) {
  const View& own = backlog.view_of(product.first_output);
  if (!is_relu(next.kernel->program, own.dtype)) return false;
  const View &in = backlog.view_of(next.first_input), &out = backlog.view_of(next.first_output);
  if (in.data != own.data || !in.contiguous || !out.contiguous || in.numel != own.numel ||
      out.numel != own.numel)
    return false;
  for (Index factor = product.first_input; factor < product.end; ++factor) {
    if (backlog.place_of(factor).block == backlog.place_of(next.first_output).block) return false;
  }
  return out.data == in.data || has_one_reader(backlog, product.first_output, next.first_input);
}

}  // namespace

void Window::run_product(Index turn) {
  const Backlog::Launch& product = backlog_.launches[plan_.order[turn]];
  const Shape& sizes = backlog_.spaces[product.space].shape;
  const auto matrix = [&](Index operand, std::size_t down, std::size_t across) {
    const View& view = *use(backlog_.operands[operand].place);
    return view.restrided({sizes[down], sizes[across]}, {view.strides[down], view.strides[across]});
  };
  const auto result = [&](const Backlog::Launch& launch) {
    return use(backlog_.operands[launch.first_output].place)->repacked({sizes[0], sizes[1]});
  };
  const View a = matrix(product.first_input, 0, 2), b = matrix(product.first_input + 1, 2, 1),
             bias = use(backlog_.operands[product.first_input + 2].place)->repacked({sizes[1]});
  Backend& backend = backend_of(backlog_.device);
  if (turn + 1 < std::ssize(plan_.order)) {
    const Backlog::Launch& next = backlog_.launches[plan_.order[turn + 1]];
    if (is_epilogue(backlog_, product, next) && backend.run_with_relu({a, b, bias, result(next)})) {
      done_ = turn + 2;
      if (!listeners.empty()) note_kernel(std::span(plan_.order).subspan(turn, 2), 1);
      return;
    }
  }
  const View out = result(product);
  const task::BiasedMatmul task{a, b, bias, out};
  backend.run(&task);
  done_ = turn + 1;
}

}  // namespace spool::detail::fusion
