// The ops of a random program, each as the library spells it and as the model computes it.
#include "hardening/program.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace testing {
namespace {

using model::Keeps;
using model::Number;
using model::Numbers;
using model::Slopes;

/// NaN, which drops the statement, so near a kink that rounding or a finite step could cross it.
double unless_near(double distance, double value) {
  return distance != 0 && std::abs(distance) < 1e-3 ? not_a_number : value;
}

Slopes larger(double x, double y) {
  const double share = x == y ? 0.5 : x > y;
  return {unless_near(x - y, std::max(x, y)), share, 1 - share};
}

struct Formula {
  std::string code;  ///< In terms of $x and $y.
  std::function<Tensor(Tensor x, Tensor y)> run;
  Slopes (*slopes)(double x, double y);
  Keeps keeps;

  bool is_binary() const { return code.find("$y") != std::string::npos; }
  std::string with(const std::string& x, const std::string& y) const {
    std::string result = code;
    for (std::size_t at = 0; (at = result.find('$')) != std::string::npos;)
      result.replace(at, 2, result[at + 1] == 'x' ? x : y);
    return result;
  }
};

// Operands are moved, so that an op may reuse the buffer of one that is being dropped.
#define FORMULA(code, call, keeps, ...)                                                          \
  Formula {                                                                                      \
    code, []([[maybe_unused]] Tensor x, [[maybe_unused]] Tensor y) { return call; },             \
        []([[maybe_unused]] double x, [[maybe_unused]] double y) { return Slopes __VA_ARGS__; }, \
        Keeps::keeps                                                                             \
  }

// NOLINTBEGIN(performance-unnecessary-value-param)
const std::vector<Formula>& out_of_place() {
  static const auto gate = fuse([](auto x, auto y) { return sin(x * y) + x; });
  static const std::vector<Formula> formulas{
      FORMULA("$x + $y", std::move(x) + std::move(y), nothing, {x + y, 1, 1}),
      FORMULA("$x - $y", std::move(x) - std::move(y), nothing, {x - y, 1, -1}),
      FORMULA("$x * $y", std::move(x) * std::move(y), other_factor, {x * y, y, x}),
      FORMULA("$x / $y", std::move(x) / std::move(y), inputs,
              {std::abs(y) < 0.2 ? not_a_number : x / y, 1 / y, -x / y / y}),
      FORMULA("maximum($x, $y)", maximum(std::move(x), std::move(y)), inputs, (larger(x, y))),
      FORMULA("where($x > 0.3, $x, $y)", where(x > 0.3, x, y), own_data,
              {unless_near(x - 0.3, x > 0.3 ? x : y), 1. * (x > 0.3), 1. * (x <= 0.3)}),
      FORMULA("fuse(sin(x * y) + x)($x, $y)", gate(x, y), inputs,
              {std::sin(x * y) + x, y * std::cos(x * y) + 1, x * std::cos(x * y)}),
      FORMULA("$x * 0.7", std::move(x) * 0.7, nothing, {x * 0.7, 0.7}),
      FORMULA("-$x", -std::move(x), nothing, {-x, -1}),
      FORMULA("exp($x)", exp(std::move(x)), output, {std::exp(x), std::exp(x)}),
      FORMULA("tanh($x)", tanh(std::move(x)), output, {std::tanh(x), std::pow(std::cosh(x), -2)}),
      FORMULA("sin($x)", sin(std::move(x)), inputs, {std::sin(x), std::cos(x)}),
      FORMULA("relu($x)", relu(std::move(x)), output,
              {unless_near(x, std::max(x, 0.)), 1. * (x > 0)}),
      FORMULA("abs($x)", abs(std::move(x)), inputs,
              {unless_near(x, std::abs(x)), 1. * (x > 0) - (x < 0)}),
      FORMULA("$x.clone()", x.clone(), nothing, {x, 1})};
  return formulas;
}

const std::vector<Formula>& in_place() {
  static const std::vector<Formula> formulas{
      FORMULA("$x.add_($y)", x.add_(y), nothing, {x + y, 1, 1}),
      FORMULA("$x.sub_($y)", x.sub_(y), nothing, {x - y, 1, -1}),
      FORMULA("$x.mul_($y)", x.mul_(y), other_factor, {x * y, y, x}),
      FORMULA("$x.div_($y)", x.div_(y), inputs,
              {std::abs(y) < 0.2 ? not_a_number : x / y, 1 / y, -x / y / y}),
      FORMULA("$x.copy_($y)", x.copy_(y), nothing, {y, 0, 1}),
      FORMULA("$x.fill_(0.5)", x.fill_(0.5), nothing, {0.5}),
      FORMULA("$x.mul_(-0.6)", x.mul_(-0.6), nothing, {x * -0.6, -0.6}),
      FORMULA("$x.tanh_()", x.tanh_(), output, {std::tanh(x), std::pow(std::cosh(x), -2)}),
      FORMULA("$x.sin_()", x.sin_(), inputs, {std::sin(x), std::cos(x)}),
      FORMULA("$x.relu_()", x.relu_(), output, {unless_near(x, std::max(x, 0.)), 1. * (x > 0)}),
      FORMULA("$x.masked_fill_($x > 0.3, 1)", x.masked_fill_(x > 0.3, 1), own_data,
              {unless_near(x - 0.3, x > 0.3 ? 1 : x), 1. * (x <= 0.3)})};
  return formulas;
}
// NOLINTEND(performance-unnecessary-value-param)

Numbers compute(model::Tape& tape, const Formula& formula, const model::Array& x,
                const model::Array& y, const model::Sizes& shape) {
  Numbers numbers = x.numbers(model::pick_broadcast(x.shape, shape));
  const Numbers others = y.numbers(model::pick_broadcast(y.shape, shape));
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i] =
        tape.apply(formula.slopes(numbers[i].value, others[i].value), numbers[i], others[i]);
  return numbers;
}

Number sum_of(model::Tape& tape, const Numbers& lane, double factor = 1) {
  Number total;
  for (const Number& number : lane) total = tape.add(total, number);
  return tape.apply({total.value * factor, factor}, total);
}

Number largest_of(model::Tape& tape, Numbers lane) {
  double most = -inf;
  for (const Number& number : lane) most = std::max(most, number.value);
  double value = most;
  for (const Number& number : lane) value = unless_near(most - number.value, value);
  std::erase_if(lane, [&](const Number& number) { return number.value != most; });
  return {value, sum_of(tape, lane, 1.0 / lane.size()).entry};
}

Number log_sum_exp_of(model::Tape& tape, Numbers lane) {
  for (Number& x : lane) x = tape.apply({std::exp(x.value), std::exp(x.value)}, x);
  const Number total = sum_of(tape, lane);
  return tape.apply({std::log(total.value), 1 / total.value}, total);
}

bool has_lanes(const model::Array& array) { return !array.shape.empty() && !array.places.empty(); }

}  // namespace

void RandomProgram::add_elementwise() {
  const Formula& formula = out_of_place()[below(out_of_place().size())];
  const std::size_t x = any_variable();
  const Array& left = arrays_[x];
  const auto fits = [&](const Array& a) {
    return model::broadcast(left.shape, a.shape).has_value();
  };
  const std::size_t y = formula.is_binary() ? *find(fits) : x;
  const Sizes shape = *model::broadcast(left.shape, arrays_[y].shape);
  const bool drops = one_in(4) && can_drop(x);
  Array result = tape_.result(shape, compute(tape_, formula, left, arrays_[y], shape),
                              recorded({&left, &arrays_[y]}), formula.keeps);
  result.memory->row_major = formula.code == "$x.clone()";
  define(
      formula.with(drops ? "std::move(" + name(x) + ')' : name(x), name(y)),
      [=, &formula](Tensors& v) {
        Tensor right = formula.is_binary() ? v[y] : Tensor();
        return formula.run(drops ? std::move(v[x]) : Tensor(v[x]), std::move(right));
      },
      result);
}

void RandomProgram::add_write() {
  const Formula& formula = in_place()[below(in_place().size())];
  const bool any = one_in(5) || !recording_;
  const auto x = find([&](const Array& a) { return any || !a.history->is_leaf; });
  if (!x) return;
  Array& target = arrays_[*x];
  const auto fits = [&](const Array& a) {
    return model::broadcast(target.shape, a.shape) == target.shape;
  };
  const std::size_t y = formula.is_binary() ? *find(fits) : *x;
  const model::Operands operands = recorded({&target, &arrays_[y]});
  const Numbers numbers = compute(tape_, formula, target, arrays_[y], target.shape);
  const auto refusals = model::refusals_of_write(target, operands);
  if (!refusals || !is_tame(target.shape, tape_.result(target.shape, numbers).values())) return;
  const auto action = [x = *x, y, &formula](Tensors& v) { formula.run(v[x], v[y]); };
  if (perform(formula.with(name(*x), name(y)), action, *refusals)) {
    if (target.is_view && recording_ && target.requires_grad()) ++tally_["write through a view"];
    tape_.write(target, numbers, operands, formula.keeps);
  }
  compare_all();
}

void RandomProgram::add_reduction() {
  const auto x = find(has_lanes);
  if (!x) return;
  const Array& source = arrays_[*x];
  enum Kind { sum, mean, amax, logsumexp, cumsum, softmax };
  const std::array names{"sum", "mean", "amax", "logsumexp", "cumsum", "softmax"};
  const std::array keeps{Keeps::nothing,           Keeps::nothing, Keeps::inputs_and_output,
                         Keeps::inputs_and_output, Keeps::nothing, Keeps::output};
  const std::int64_t kind = below(names.size());
  const std::int64_t dim = below(source.shape.size());
  const bool folds = kind < cumsum;
  const bool keepdim = one_in(2);
  const std::int64_t length = source.shape[dim];
  const std::int64_t inner = model::count({source.shape.begin() + dim + 1, source.shape.end()});

  const Numbers all = source.numbers();
  Numbers numbers(folds ? all.size() / length : all.size());
  for (std::int64_t i = 0; i < std::ssize(all) / length; ++i) {
    const std::int64_t start = i / inner * inner * length + i % inner;
    Numbers lane;
    for (std::int64_t k = 0; k < length; ++k) lane.push_back(all[start + k * inner]);
    Number total = kind == amax     ? largest_of(tape_, lane)
                   : kind <= mean   ? sum_of(tape_, lane, kind == mean ? 1.0 / length : 1)
                   : kind == cumsum ? Number()
                                    : log_sum_exp_of(tape_, lane);
    if (folds) numbers[i] = total;
    for (std::int64_t k = 0; !folds && k < length; ++k) {
      const double share = std::exp(lane[k].value - total.value);
      numbers[start + k * inner] = kind == cumsum
                                       ? total = tape_.add(total, lane[k])
                                       : tape_.apply({share, share, -share}, lane[k], total);
    }
  }
  Sizes shape = source.shape;
  if (folds) shape[dim] = 1;
  if (folds && !keepdim) shape.erase(shape.begin() + dim);
  define(
      text(name(*x), '.', names[kind], '(', dim, folds && keepdim ? ", true)" : ")"),
      [=, x = *x](Tensors& v) {
        const std::array methods{&Tensor::sum, &Tensor::mean, &Tensor::amax, &Tensor::logsumexp};
        if (folds) return (v[x].*methods[kind])(dim, keepdim);
        return kind == cumsum ? v[x].cumsum(dim) : v[x].softmax(dim);
      },
      tape_.result(shape, numbers, recorded({&source}), keeps[kind]));
}

void RandomProgram::add_indexing() {
  const auto x = find(has_lanes);
  if (!x) return;
  const Array& source = arrays_[*x];
  enum Kind { index_select, gather, flip };
  const std::int64_t kind = below(3);
  const std::int64_t dim = below(source.shape.size());
  const std::int64_t length = source.shape[dim];
  Sizes shape = source.shape;
  if (kind != flip) shape[dim] = 1 + below(side_);
  const Sizes index_shape = kind == gather ? shape : Sizes{shape[dim]};
  Sizes chosen(model::count(index_shape));
  for (std::int64_t& position : chosen) position = below(2 * length) - length;
  std::size_t next = 0;
  const model::Picks picks = model::pick(source.shape, shape, [&](Sizes& index) {
    const std::int64_t position =
        kind == flip ? -1 - index[dim] : chosen[kind == gather ? next++ : index[dim]];
    index[dim] = (position + length) % length;
  });
  define(
      kind == flip ? text(name(*x), ".flip(", dim, ')')
                   : text(name(*x), kind == gather ? ".gather(" : ".index_select(", dim,
                          ", from_vector<long>(", braced(chosen), ", ", braced(index_shape), "))"),
      [=, x = *x](Tensors& v) {
        if (kind == flip) return v[x].flip(dim);
        const Tensor index = from_vector(chosen, shape_of(index_shape)).to(device);
        return kind == gather ? v[x].gather(dim, index) : v[x].index_select(dim, index);
      },
      tape_.result(shape, source.numbers(picks), recorded({&source}), Keeps::own_data));
}

void RandomProgram::add_cat() {
  const auto x = find(has_lanes);
  if (!x) return;
  const Array& left = arrays_[*x];
  const std::int64_t dim = below(left.shape.size());
  const std::size_t y = *find([&](const Array& a) {
    Sizes shape = a.shape;
    if (shape.size() == left.shape.size()) shape[dim] = left.shape[dim];
    return has_lanes(a) && shape == left.shape;
  });
  const Array& right = arrays_[y];
  const std::int64_t outer = model::count({left.shape.begin(), left.shape.begin() + dim});
  const std::array parts{left.numbers(), right.numbers()};
  Numbers numbers;
  for (std::int64_t i = 0; i < outer; ++i) {
    for (const Numbers& part : parts) {
      const std::int64_t run = std::ssize(part) / outer;
      numbers.insert(numbers.end(), part.begin() + i * run, part.begin() + (i + 1) * run);
    }
  }
  Sizes shape = left.shape;
  shape[dim] += right.shape[dim];
  define(
      text("cat({", name(*x), ", ", name(y), "}, ", dim, ')'),
      [=, x = *x](Tensors& v) {
        return cat({v[x], v[y]}, dim);
      },
      tape_.result(shape, numbers, recorded({&left, &right})));
}

void RandomProgram::add_matmul() {
  const auto x = find(has_lanes);
  if (!x) return;
  const Array& left = arrays_[*x];
  const std::int64_t depth = left.shape.back();
  const auto batch_of = [](const Sizes& shape) {
    return Sizes(shape.begin(), shape.end() - std::min<std::int64_t>(std::ssize(shape), 2));
  };
  const auto y = find([&](const Array& a) {
    return has_lanes(a) && a.shape[batch_of(a.shape).size()] == depth &&
           model::broadcast(batch_of(left.shape), batch_of(a.shape));
  });
  if (!y) return;
  const Array& right = arrays_[*y];
  // Both become batches of matrices, of (rows, depth) and (depth, columns).
  Sizes shape = *model::broadcast(batch_of(left.shape), batch_of(right.shape));
  const std::int64_t rows = left.shape.size() == 1 ? 1 : left.shape.end()[-2];
  const std::int64_t columns = right.shape.size() == 1 ? 1 : right.shape.back();
  const Sizes left_batch = model::pick_broadcast(batch_of(left.shape), shape).positions;
  const Sizes right_batch = model::pick_broadcast(batch_of(right.shape), shape).positions;
  const Numbers a = left.numbers();
  const Numbers b = right.numbers();
  Numbers numbers(left_batch.size() * rows * columns);
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) {
    const std::int64_t batch = i / columns / rows;
    for (std::int64_t k = 0; k < depth; ++k) {
      const Number p = a[(left_batch[batch] * rows + i / columns % rows) * depth + k];
      const Number q = b[(right_batch[batch] * depth + k) * columns + i % columns];
      numbers[i] = tape_.add(numbers[i], tape_.apply({p.value * q.value, q.value, p.value}, p, q));
    }
  }
  if (left.shape.size() > 1) shape.push_back(rows);
  if (right.shape.size() > 1) shape.push_back(columns);
  define(
      text("matmul(", name(*x), ", ", name(*y), ')'),
      [x = *x, y = *y](Tensors& v) { return matmul(v[x], v[y]); },
      tape_.result(shape, numbers, recorded({&left, &right}), Keeps::other_factor));
}

void RandomProgram::add_view() {
  const std::size_t x = any_variable();
  const Array& source = arrays_[x];
  Sizes shape = source.shape;
  const auto emit = [&](const std::string& code, auto view, auto index_in_source) {
    define(
        name(x) + code, [=](Tensors& v) { return view(v[x]); },
        source.view(model::pick(source.shape, shape, index_in_source), recording_));
  };
  const std::int64_t kind = below(has_lanes(source) ? 9 : 2);
  if (kind == 0) {
    const std::int64_t dim = below(shape.size() + 1);
    shape.insert(shape.begin() + dim, 1);
    return emit(
        text(".unsqueeze(", dim, ')'), [=](const Tensor& t) { return t.unsqueeze(dim); },
        [=](Sizes& index) { index.erase(index.begin() + dim); });
  }
  if (kind == 1) {
    if (source.places.empty()) return;
    if (one_in(2)) shape.insert(shape.begin(), 1);
    for (std::int64_t& size : shape) size = size == 1 && !one_in(3) ? side_ : size;
    define(
        text(name(x), ".expand(", braced(shape), ')'),
        [=](Tensors& v) { return v[x].expand(shape_of(shape)); },
        source.view(model::pick_broadcast(source.shape, shape), recording_));
    return;
  }
  const std::int64_t dim = below(shape.size());
  const std::int64_t other = below(shape.size());
  const std::int64_t start = below(std::min<std::int64_t>(shape[dim], 3));
  if (kind <= 3) {
    shape.erase(shape.begin() + dim);
    emit(
        text(".select(", dim, ", ", start, ')'),
        [=](const Tensor& t) { return t.select(dim, start); },
        [=](Sizes& index) { index.insert(index.begin() + dim, start); });
  } else if (kind <= 5) {
    const std::int64_t step = 1 + below(2);
    const bool is_empty = one_in(12) && !source.repeats();
    const std::int64_t stop = is_empty ? start : std::max(start + 1, shape[dim] - below(2));
    shape[dim] = (stop - start + step - 1) / step;
    emit(
        text(".slice(", dim, ", ", start, ", ", stop, ", ", step, ')'),
        [=](const Tensor& t) { return t.slice(dim, start, stop, step); },
        [=](Sizes& index) { index[dim] = start + index[dim] * step; });
  } else if (kind <= 7) {
    std::swap(shape[dim], shape[other]);
    emit(
        text(".transpose(", dim, ", ", other, ')'),
        [=](const Tensor& t) { return t.transpose(dim, other); },
        [=](Sizes& index) { std::swap(index[dim], index[other]); });
  } else if (shape.size() >= 2) {
    const std::int64_t offset = shape[1] > 1 ? below(2) : 0;
    shape.push_back(std::min(shape[0], shape[1] - offset));
    shape.erase(shape.begin(), shape.begin() + 2);
    emit(
        text(".diagonal(", offset, ')'), [=](const Tensor& t) { return t.diagonal(offset); },
        [=](Sizes& index) {
          const std::int64_t i = index.back();
          index.pop_back();
          index.insert(index.begin(), {i, i + offset});
        });
  }
}

void RandomProgram::add_reshape() {
  const auto x = find(has_lanes);
  if (!x) return;
  const Array& source = arrays_[*x];
  const std::int64_t total = model::count(source.shape);
  const std::int64_t first = std::gcd(total, one_in(2) ? side_ : 2);
  const Sizes shape = one_in(3) ? Sizes{total} : Sizes{first, total / first};
  model::Picks picks{shape, Sizes(total)};
  std::iota(picks.positions.begin(), picks.positions.end(), 0);
  // Whether reshape gives a view depends on the layout, so an unknown one is copied either way.
  const bool clones = !source.memory->row_major;
  const bool views = !clones && source.can_view_as(shape);
  const Array result = views ? source.view(picks, recording_)
                             : tape_.result(shape, source.numbers(), recorded({&source}));
  result.memory->row_major = true;
  define(
      text(name(*x), ".reshape(", braced(shape), clones ? ").clone()" : ")"),
      [=, x = *x](Tensors& v) {
        const Tensor reshaped = v[x].reshape(shape_of(shape));
        return clones ? reshaped.clone() : reshaped;
      },
      result);
}

}  // namespace testing
