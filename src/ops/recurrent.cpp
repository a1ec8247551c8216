// The recurrences of LSTM and GRU. The products with the inputs are one for all positions.
#include "ops/recurrent.hpp"

#include "core/fork.hpp"
#include "ops/family.hpp"
#include "ops/matmul.hpp"
#include "program/trace.hpp"

namespace spool::detail {
namespace {

/// The positions in the order of their visits.
struct Visits {
  std::int64_t count;
  bool is_reversed;

  std::int64_t operator[](std::int64_t turn) const { return is_reversed ? count - 1 - turn : turn; }
};

struct LstmCell {
  LstmCell(Expr i, Expr f, Expr g, Expr o, Expr before)
      : input(sigmoid(i)),
        forget(sigmoid(f)),
        candidate(tanh(g)),
        output(sigmoid(o)),
        c(forget * before + input * candidate),
        h(output * tanh(c)) {}

  Expr input, forget, candidate, output, c, h;
};

/// In ops that have gradients of any order.
Recurrent::Result lstm_by_steps(const Tensor& x, Tensor h, Tensor c, const Tensor& input_weight,
                                const Tensor& hidden_weight, const Tensor& bias, Visits visits) {
  std::vector<Tensor> steps = linear(x, input_weight, bias).unbind();
  const auto step = fuse([&](Expr i, Expr f, Expr g, Expr o, Expr before) {
    const LstmCell cell(widened(i), widened(f), widened(g), widened(o), widened(before));
    return std::array{cell.h.to(h.dtype()), cell.c.to(c.dtype())};
  });
  for (std::int64_t turn = 0; turn < visits.count; ++turn) {
    Tensor& here = steps[visits[turn]];
    const std::vector<Tensor> gates = (here + linear(h, hidden_weight)).chunk(4, 1);
    std::tie(h, c) = std::tuple_cat(step(gates[0], gates[1], gates[2], gates[3], c));
    here = h;
  }
  return {stack(steps), {h, c}};
}

/// One position's part of a sequence of matrices: the block of columns number `block`, as wide as
/// `model`. A mere matrix serves every position.
View part_at(const View& model, const Tensor& sequence, std::int64_t position = 0,
             std::int64_t block = 0) {
  const View& view = impl(sequence);
  const std::int64_t* strides = view.strides.end() - 2;
  return view.restrided(
      model.shape, {strides[0], strides[1]},
      (view.rank() == 3 ? position * view.strides[0] : 0) + block * model.shape[1]);
}

/// A function of so many elements, traced once for each dtype, as at every position that would
/// cost as much as a small step. `views` are its results and then its inputs.
template <std::size_t Inputs, class Function>
void run_step(const Function& function, std::initializer_list<View> views) {
  const View& lead = *views.begin();
  const auto& kernels = made_once([] { return Memo<DType, Kernel, 2>(); });
  const Kernel& kernel = kernels.get(lead.dtype, 0, [&] {
    Graph graph;
    Trace trace(graph);
    std::array<Expr, Inputs> inputs;
    for (Expr& input : inputs) input = trace.input(lead.dtype, Kind::tensor);
    for (const Expr result : std::apply(function, inputs)) trace.output(result);
    return Kernel("lstm", graph);
  });
  std::array<const View*, max_operands> operands;
  const std::size_t results = views.size() - Inputs;
  std::size_t count = 0;
  for (; count < results; ++count) operands[count] = views.begin() + count;
  for (const std::size_t k : kernel.program.inputs) operands[count++] = views.begin() + results + k;
  launch(task::Map{kernel, lead.shape, lead.numel, {operands.data(), count}, nullptr});
}

/// One node for all positions, so that the weights' gradients are one product each. The result is
/// h before and after each position, and then the last c.
struct Lstm {
  static constexpr Info info{"lstm"};
  static constexpr bool saves_result = true;
  Visits visits;

  /// @name Rows of states, which lie between the positions
  /// @{
  std::int64_t before(std::int64_t position) const {
    return visits.is_reversed ? position + 1 : position;
  }
  std::int64_t after(std::int64_t position) const {
    return visits.is_reversed ? position : position + 1;
  }
  std::int64_t first() const { return before(visits[0]); }
  std::int64_t last() const { return after(visits[visits.count - 1]); }
  /// @}

  Tensor forward(Saver saver, const Tensor& x, const Tensor& h, const Tensor& c,
                 const Tensor& input_weight, const Tensor& hidden_weight,
                 const Tensor& bias) const {
    for (const Tensor* input : {&x, &h, &c, &input_weight, &hidden_weight, &bias})
      saver.save(*input);
    const Tensor gates = linear(x, input_weight, bias);
    Tensor states = empty({visits.count + 2, h.size(0), h.size(1)}, like(h));
    const Tensor cells = empty({visits.count + 1, h.size(0), h.size(1)}, like(h));
    states[first()].copy_(h);
    cells[first()].copy_(c);
    const auto step = [](Expr i, Expr f, Expr g, Expr o, Expr previous) {
      const LstmCell cell(i, f, g, o, previous);
      return std::array{cell.input, cell.forget, cell.candidate, cell.output, cell.c, cell.h};
    };
    // A copy by rows is read faster, which a few positions repay.
    const Tensor recurrence =
        visits.count >= 8 ? hidden_weight.t().contiguous() : hidden_weight.t();
    for (std::int64_t turn = 0; turn < visits.count; ++turn) {
      const std::int64_t t = visits[turn];
      multiply(states[before(t)], recurrence, gates[t], true);
      const auto at = [&](auto&&... place) { return part_at(impl(h), place...); };
      const View i = at(gates, t, 0), f = at(gates, t, 1), g = at(gates, t, 2), o = at(gates, t, 3);
      run_step<5>(step, {i, f, g, o, at(cells, after(t)), at(states, after(t)), i, f, g, o,
                         at(cells, before(t))});
    }
    states[-1].copy_(cells[last()]);
    saver.keep(gates, cells);
    return states;
  }

  void backward(const Tensor& g, Input x, Input h, Input c, Input input_weight, Input hidden_weight,
                Input bias, const Tensor& gates, const Tensor& cells, const Tensor& states) const {
    if (creates_graph()) return differentiably(g, {x, h, c, input_weight, hidden_weight, bias});
    const auto step = [](Expr i, Expr f, Expr candidate, Expr o, Expr previous, Expr cell,
                         Expr from_output, Expr from_next, Expr from_cell) {
      const Expr dh = from_output + from_next, squashed = tanh(cell),
                 dc = from_cell + dh * o * (1 - squashed * squashed);
      return std::array{dc * candidate * i * (1 - i), dc * previous * f * (1 - f),
                        dc * i * (1 - candidate * candidate), dh * squashed * o * (1 - o), dc * f};
    };
    const Tensor slopes = empty_like(gates), dh = zeros(h.shape(), like(g)), dc = g[-1].clone(),
                 weight = hidden_weight.value();
    for (std::int64_t turn = visits.count; turn-- > 0;) {
      const std::int64_t t = visits[turn];
      const auto at = [&](auto&&... place) { return part_at(impl(dh), place...); };
      run_step<9>(step,
                  {at(slopes, t, 0), at(slopes, t, 1), at(slopes, t, 2), at(slopes, t, 3), at(dc),
                   at(gates, t, 0), at(gates, t, 1), at(gates, t, 2), at(gates, t, 3),
                   at(cells, before(t)), at(cells, after(t)), at(g, after(t)), at(dh), at(dc)});
      if (turn != 0 || h.needs_grad()) multiply(slopes[t], weight, dh, false);
    }
    const Tensor rows = slopes.flatten(0, 1);
    if (x.needs_grad()) x.send(matmul(slopes, input_weight.value()));
    if (h.needs_grad()) h.send(dh + g[first()]);
    c.send(dc);
    if (input_weight.needs_grad()) input_weight.send(matmul(rows.t(), x.value().flatten(0, 1)));
    if (hidden_weight.needs_grad())
      hidden_weight.send(matmul(rows.t(), states.narrow(0, before(0), visits.count).flatten(0, 1)));
    bias.send(rows);
  }

  /// Nothing reads the row of the first state, so its gradient is 0.
  void differentiably(const Tensor& g, const std::array<Input, 6>& inputs) const {
    std::vector<Tensor> values, wanted;
    for (const Input input : inputs) {
      // A view of each keeps `grad` from following one input's dependence on another.
      const Tensor value = input.value();
      values.push_back(value.defined() ? value.view(value.shape()) : value);
      if (input.needs_grad()) wanted.push_back(values.back());
    }
    const auto [output, state] =
        lstm_by_steps(values[0], values[1], values[2], values[3], values[4], values[5], visits);
    const std::vector<Tensor> grads =
        grad({output, state[1]}, wanted,
             {.grad_outputs = {g.narrow(0, after(0), visits.count), g[-1]}, .create_graph = true});
    auto next = grads.begin();
    for (const Input input : inputs) {
      if (input.needs_grad()) input.send(*next++);
    }
  }
};

}  // namespace

Recurrent::Result run_lstm(const Tensor& x, const Tensor& h, const Tensor& c,
                           const RecurrentWeights& weights, bool is_reversed) {
  const Tensor bias =
      weights.input_bias.defined() ? weights.input_bias + weights.hidden_bias : Tensor();
  const Lstm op{{x.size(0), is_reversed}};
  if (autocast_enabled || is_narrow(x.dtype()))
    return lstm_by_steps(x, h, c, weights.input, weights.hidden, bias, op.visits);
  const Tensor states = apply(op, x, h, c, weights.input, weights.hidden, bias);
  return {states.narrow(0, op.after(0), x.size(0)), {states[op.last()], states[-1]}};
}

Recurrent::Result run_gru(const Tensor& x, const Tensor& h, const RecurrentWeights& weights,
                          bool is_reversed) {
  const Visits visits{x.size(0), is_reversed};
  std::vector<Tensor> steps = linear(x, weights.input, weights.input_bias).unbind();
  const auto step = fuse([&](Expr x_reset, Expr x_update, Expr x_new, Expr h_reset, Expr h_update,
                             Expr h_new, Expr before) {
    const Expr candidate = tanh(x_new + sigmoid(widened(x_reset) + h_reset) * h_new);
    return (candidate + sigmoid(widened(x_update) + h_update) * (before - candidate)).to(h.dtype());
  });
  Tensor state = h;
  for (std::int64_t turn = 0; turn < visits.count; ++turn) {
    Tensor& here = steps[visits[turn]];
    const std::vector<Tensor> a = here.chunk(3, 1),
                              b = linear(state, weights.hidden, weights.hidden_bias).chunk(3, 1);
    here = state = step(a[0], a[1], a[2], b[0], b[1], b[2], state);
  }
  return {stack(steps), {state}};
}

}  // namespace spool::detail
