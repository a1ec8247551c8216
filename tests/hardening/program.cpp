// Running a random program, and its statements about the tape.
#include "hardening/program.hpp"

#include <algorithm>
#include <cmath>

namespace testing {
namespace {

constexpr double tolerance = 1e-8;
/// A whole result may cancel, and leave 1e-12 of rounding from values of about 1.
constexpr double terms = 1e-4;

void require(const std::string& what, const std::string& problem) {
  if (!problem.empty()) throw std::logic_error(what + ": " + problem);
}

void require_values(const std::string& what, const Tensor& actual, const model::Sizes& shape,
                    const std::optional<Values>& expected) {
  if (actual.defined() != expected.has_value())
    require(what, expected ? "undefined" : "defined, though nothing reaches it");
  if (!expected) return;
  if (actual.shape() != shape_of(shape)) require(what, text("shape ", actual.shape()));
  require(what, difference(actual, *expected, tolerance, terms));
}

Tensor tensor_of(const Values& values, const model::Sizes& shape) {
  return from_vector(values, shape_of(shape)).to(device);
}

std::string literal(const model::Array& array) {
  const Values values = array.values();
  return text("from_vector<double>(", values.size() > 30 ? "..." : braced(values), ", ",
              braced(array.shape), ')');
}

Values gradient_of(const model::Array& array, const Values& adjoints) {
  Values gradient;
  for (const model::Number& number : array.numbers()) gradient.push_back(adjoints[number.entry]);
  return gradient;
}

}  // namespace

RandomProgram::RandomProgram(std::uint64_t seed, Tally& tally)
    : random_(seed), tally_(tally), is_plain_(one_in(3)), side_(one_in(12) ? 32 : 3) {
  manual_seed(seed);
}

void RandomProgram::run() {
  for (std::int64_t left = 1 + below(3); left > 0; --left) {
    Array& array = arrays_.emplace_back(random_array(random_shape()));
    tape_.make_leaf(array);
    listing_ +=
        text("Tensor ", name(tensors_.size()), " = ", literal(array), ".requires_grad_();\n");
    inputs_.push_back(tensor_of(array.values(), array.shape));
    tensors_.push_back(inputs_.back().clone().requires_grad_());
  }
  using Self = RandomProgram;
  static const std::vector<std::tuple<std::string, int, void (Self::*)()>> kinds{
      {"constant", 2, &Self::add_constant},
      {"elementwise", 8, &Self::add_elementwise},
      {"reduction", 3, &Self::add_reduction},
      {"indexing", 2, &Self::add_indexing},
      {"cat", 1, &Self::add_cat},
      {"matmul", 2, &Self::add_matmul},
      {"view", 7, &Self::add_view},
      {"reshape", 2, &Self::add_reshape},
      {"detach", 2, &Self::add_detach},
      {"write", 9, &Self::add_write},
      {"drop", 2, &Self::add_drop},
      {"backward", 6, &Self::add_backward},
      {"zero_grad", 1, &Self::add_zero_grad}};
  int total = 0;
  for (const auto& kind : kinds) total += std::get<1>(kind);
  for (std::int64_t left = 10 + below(40); left > 0; --left) {
    auto kind = kinds.begin();
    for (std::int64_t draw = below(total); (draw -= std::get<1>(*kind)) >= 0;) ++kind;
    recording_ = is_plain_ || !one_in(8);
    const std::size_t before = listing_.size();
    (this->*std::get<2>(*kind))();
    if (listing_.size() != before) ++tally_[std::get<0>(*kind)];
  }
  compare_all();
  for (const auto& [gradient, values] : held_)
    require("a gradient that was held", difference(gradient, values, tolerance, terms));
  if (is_plain_) compare_with_finite_differences();
}

model::Sizes RandomProgram::random_shape() {
  Sizes shape(one_in(2) ? 2 : below(side_ == 3 ? 4 : 3));
  for (std::int64_t& size : shape) size = one_in(4) ? 1 + below(2) : side_;
  return shape;
}

model::Array RandomProgram::random_array(const Sizes& shape) {
  model::Numbers numbers(model::count(shape));
  for (model::Number& number : numbers) number.value = std::ldexp(random_() >> 11, -51) - 2;
  Array array = tape_.result(shape, numbers);
  array.memory->row_major = true;
  return array;
}

std::optional<std::size_t> RandomProgram::find(const std::function<bool(const Array&)>& suits) {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    if (tensors_[i].defined() && suits(arrays_[i])) found.push_back(i);
  }
  if (found.empty()) return std::nullopt;
  const std::int64_t first = below(found.size());
  return found[std::max(first, below(found.size()))];
}

std::size_t RandomProgram::any_variable() {
  return *find([](const Array&) { return true; });
}

// A view that was made under NoGrad becomes an ordinary tensor once nothing shares its memory.
bool RandomProgram::can_drop(std::size_t variable) const {
  const Array& array = arrays_[variable];
  return (array.is_view || !array.history->is_leaf) && !array.memory->viewed_under_no_grad;
}

model::Operands RandomProgram::recorded(const model::Operands& operands) const {
  return recording_ ? operands : model::Operands();
}

bool RandomProgram::attempt(const std::string& code, const Action& action,
                            const model::Refusals& refusals) {
  listing_ += text(code, ';', recording_ ? "" : "  // under NoGrad", '\n');
  try {
    std::optional<NoGrad> guard;
    if (!recording_) guard.emplace();
    action(tensors_);
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& word : refusals.words) {
      if (message.find(word) == std::string::npos) continue;
      listing_ += "// That throws: " + word + '\n';
      ++tally_[word];
      return false;
    }
    throw;
  }
  if (refusals.certain) require("nothing was thrown", braced(refusals.words));
  return true;
}

bool RandomProgram::perform(const std::string& code, const Action& action,
                            const model::Refusals& refusals) {
  if (!attempt(code, action, refusals)) return false;
  actions_.push_back(action);
  return true;
}

bool RandomProgram::is_tame(const Sizes& shape, const Values& values) const {
  return shape.size() <= 5 && std::ssize(values) <= 2 * side_ * side_ + 100 &&
         std::all_of(values.begin(), values.end(), [](double x) { return std::abs(x) < 30; });
}

bool RandomProgram::define(const std::string& code, const Maker& maker, Array array) {
  if (!is_tame(array.shape, array.values())) return false;
  perform(text("Tensor ", name(tensors_.size()), " = ", code),
          [maker](Tensors& v) { v.push_back(maker(v)); });
  arrays_.push_back(std::move(array));
  compare(tensors_.size() - 1);
  return true;
}

void RandomProgram::compare(std::size_t variable) const {
  const Tensor& tensor = tensors_[variable];
  const Array& array = arrays_[variable];
  require_values(name(variable), tensor, array.shape, array.values());
  if (array.history->is_leaf && !array.is_view)
    require_values(name(variable) + ".grad()", tensor.grad(), array.shape, array.grad);
}

void RandomProgram::compare_all() const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (tensors_[i].defined()) compare(i);
  }
}

void RandomProgram::compare_with_finite_differences() {
  const auto output = find([](const Array& array) {
    if (!array.requires_grad()) return false;
    const auto words = model::refusals_of_running(model::ops_behind(*array.history->op)).words;
    return std::find(words.begin(), words.end(), "modified in place") == words.end();
  });
  const Function replay = [&](Tensors v) {
    for (const Action& action : actions_) action(v);
    return v[*output] + 1;  // The check scales to the values, and these may have cancelled.
  };
  require("finite differences of " + name(*output), gradient_mismatch(replay, inputs_));
  ++tally_["finite differences"];
}

void RandomProgram::add_constant() {
  const Array array = random_array(one_in(2) ? random_shape() : arrays_[any_variable()].shape);
  define(
      literal(array),
      [values = array.values(), shape = array.shape](Tensors&) { return tensor_of(values, shape); },
      array);
}

void RandomProgram::add_detach() {
  if (is_plain_) return;
  const std::size_t x = any_variable();
  Array array = arrays_[x].detach();
  const bool as_leaf = one_in(3) && !array.repeats();
  if (as_leaf) tape_.make_leaf(array);
  define(
      name(x) + (as_leaf ? ".detach().requires_grad_()" : ".detach()"),
      [=](Tensors& v) { return v[x].detach().requires_grad_(as_leaf); }, array);
}

void RandomProgram::add_drop() {
  const std::size_t x = any_variable();
  if (can_drop(x)) perform(name(x) + " = Tensor()", [=](Tensors& v) { v[x] = Tensor(); });
}

void RandomProgram::add_zero_grad() {
  const std::size_t x = *find([](const Array& a) { return a.history->is_leaf && !a.is_view; });
  if (arrays_[x].grad && one_in(2)) {
    attempt("hold(" + name(x) + ".grad())",
            [&](Tensors& v) { held_.emplace_back(v[x].grad(), *arrays_[x].grad); });
  } else {
    attempt(name(x) + ".zero_grad()", [&](Tensors& v) { v[x].zero_grad(); });
    arrays_[x].grad.reset();
  }
}

void RandomProgram::add_backward() {
  const auto draw = [&](bool views_too) {
    const bool any = one_in(12);
    return *find(
        [&](const Array& a) { return (any || a.requires_grad()) && (views_too || !a.is_view); });
  };
  const std::size_t y = draw(true);
  Array& output = arrays_[y];
  // With no targets the statement is backward, and with some it is grad.
  std::vector<std::size_t> targets(one_in(3) ? 1 + below(2) : 0);
  std::vector<std::string> names;
  names.reserve(targets.size());
  for (std::size_t& target : targets) names.push_back(name(target = draw(false)));
  const bool create_graph = one_in(6);
  const bool retain_graph = create_graph || !one_in(3);
  const bool allow_unused = !one_in(4);
  const auto lender =
      one_in(3) ? find([&](const Array& a) { return a.shape == output.shape; }) : std::nullopt;
  const Array seed = lender ? arrays_[*lender] : random_array(output.shape);

  const bool is_valid = output.requires_grad() &&
                        std::all_of(targets.begin(), targets.end(),
                                    [&](std::size_t x) { return arrays_[x].requires_grad(); });
  const auto reaches = [&](const model::Op& op, std::size_t x) {
    return model::leads_to(op, *arrays_[x].history->op);
  };
  std::vector<model::Op*> ops;
  if (is_valid) ops = model::ops_behind(*output.history->op);
  std::erase_if(ops, [&](const model::Op* op) {
    return !targets.empty() && std::none_of(targets.begin(), targets.end(), [&](std::size_t x) {
      return op != arrays_[x].history->op.get() && reaches(*op, x);
    });
  });
  model::Refusals refusals = model::refusals_of_running(ops);
  if (!is_valid) refusals.add("does not require a gradient");
  if (output.spent && output.spent == output.history->op) refusals.add("a second backward");
  const bool has_unused =
      is_valid && !allow_unused && std::any_of(targets.begin(), targets.end(), [&](std::size_t x) {
        return !reaches(*output.history->op, x);
      });
  if (has_unused) refusals.add("do not depend on input");

  // The docs do not say whether a pass that finds an unused input has freed the graph.
  const bool retains = retain_graph || has_unused;
  const std::string options = text(".retain_graph = ", retains, ", .create_graph = ", create_graph);
  const std::string seed_code = lender ? name(*lender) : literal(seed);
  Tensors results;
  const bool ran = attempt(
      targets.empty() ? text(name(y), ".backward(", seed_code, ", {", options, "})")
                      : text("grad({", name(y), "}, ", braced(names), ", {.grad_outputs = {",
                             seed_code, "}, ", options, ", .allow_unused = ", allow_unused, "})"),
      [&](Tensors& v) {
        const Tensor g = lender ? v[*lender] : tensor_of(seed.values(), seed.shape);
        if (targets.empty()) return v[y].backward(g, {retains, create_graph});
        Tensors inputs;
        inputs.reserve(targets.size());
        for (const std::size_t x : targets) inputs.push_back(v[x]);
        results = grad({v[y]}, inputs, {{g}, retains, create_graph, allow_unused});
      },
      refusals);

  for (model::Op* op : ops) {
    using Freed = model::Op::Freed;
    if (!retains) op->freed = std::max(op->freed, ran ? Freed::yes : Freed::perhaps);
  }
  if (!ran) return compare_all();
  if (!retains && (output.is_view || !output.history->is_leaf)) output.spent = output.history->op;
  const Values adjoints = tape_.adjoints(output, seed.values());
  for (std::size_t k = 0; k < targets.size(); ++k) {
    std::optional<Values> expected;
    if (reaches(*output.history->op, targets[k]))
      expected = gradient_of(arrays_[targets[k]], adjoints);
    require_values("the gradient of " + names[k], results[k], arrays_[targets[k]].shape, expected);
    if (expected) held_.emplace_back(results[k].detach(), *expected);
  }
  for (std::size_t x = 0; targets.empty() && x < arrays_.size(); ++x) {
    Array& leaf = arrays_[x];
    if (!leaf.history->is_leaf || leaf.is_view || !reaches(*output.history->op, x)) continue;
    Values total = gradient_of(leaf, adjoints);
    for (std::size_t i = 0; leaf.grad && i < total.size(); ++i) total[i] += (*leaf.grad)[i];
    leaf.grad = total;
  }
  compare_all();
}

}  // namespace testing
