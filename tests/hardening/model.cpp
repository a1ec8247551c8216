#include "hardening/model.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace model {
namespace {

bool any_requires_grad(const Operands& operands) {
  return std::any_of(operands.begin(), operands.end(), std::mem_fn(&Array::requires_grad));
}

/// `written` is the memory of an in-place op, which keeps copies of what it needs from there.
std::shared_ptr<Op> make_op(const Operands& operands, Keeps keeps,
                            const std::shared_ptr<Memory>& output, const Memory* written) {
  auto op = std::make_shared<Op>();
  const auto keep = [&](const std::shared_ptr<Memory>& memory) {
    const auto kept = memory.get() == written ? std::make_shared<Memory>() : memory;
    op->saved.push_back({kept, kept->writes});
  };
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]->requires_grad()) op->inputs.push_back(operands[i]->history->op);
    if (keeps == Keeps::inputs || keeps == Keeps::inputs_and_output ||
        (keeps == Keeps::other_factor && operands[1 - i]->requires_grad()))
      keep(operands[i]->memory);
  }
  if (keeps == Keeps::output || keeps == Keeps::inputs_and_output) keep(output);
  if (keeps == Keeps::own_data) keep(std::make_shared<Memory>());
  op->needs_all = keeps == Keeps::other_factor;
  return op;
}

}  // namespace

std::int64_t count(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

std::optional<Sizes> broadcast(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t d = 0; d < a.size(); ++d) {
    if (a[d] == 1) a[d] = b[d];
    if (b[d] != 1 && b[d] != a[d]) return std::nullopt;
  }
  return a;
}

Picks pick(const Sizes& from, const Sizes& to, const std::function<void(Sizes&)>& source) {
  Picks picks{to, Sizes(count(to))};
  Sizes index;
  for (std::size_t i = 0; i < picks.positions.size(); ++i) {
    index.resize(to.size());
    for (std::size_t d = to.size(), rest = i; d-- > 0; rest /= to[d]) index[d] = rest % to[d];
    source(index);
    for (std::size_t d = 0; d < from.size(); ++d)
      picks.positions[i] = picks.positions[i] * from[d] + index[d];
  }
  return picks;
}

Picks pick_broadcast(const Sizes& from, const Sizes& to) {
  return pick(from, to, [&](Sizes& index) {
    index.erase(index.begin(), index.end() - std::ssize(from));
    for (std::size_t d = 0; d < from.size(); ++d) index[d] %= from[d];
  });
}

bool Array::repeats() const {
  return std::set(places.begin(), places.end()).size() < places.size();
}

Values Array::values() const {
  Values values;
  for (const std::int64_t place : places) values.push_back(memory->values[place]);
  return values;
}

Numbers Array::numbers() const {
  Numbers numbers;
  for (const std::int64_t place : places)
    numbers.push_back({memory->values[place], requires_grad() ? history->entries[place] : -1});
  return numbers;
}

Numbers Array::numbers(const Picks& picks) const { return view(picks, true).numbers(); }

Array Array::view(const Picks& picks, bool recording) const {
  Array view{picks.shape, {}, memory, history, true, hidden, recorded_writes};
  for (const std::int64_t position : picks.positions) view.places.push_back(places[position]);
  if (!recording && !hidden) {
    view.hidden = std::exchange(view.history, std::make_shared<History>());
    view.recorded_writes = memory->recorded_writes;
    memory->viewed_under_no_grad = true;
  }
  return view;
}

Array Array::detach() const {
  Array detached{shape, places, memory, std::make_shared<History>()};
  detached.history->repeats = repeats();
  return detached;
}

bool Array::can_view_as(const Sizes& other) const {
  for (std::int64_t d = std::ssize(other), step = 1; d-- > 0; step *= other[d]) {
    for (std::int64_t i = 0; i < std::ssize(places); ++i) {
      if (i / step % other[d] != 0 && places[i] - places[i - step] != places[step] - places[0])
        return false;
    }
  }
  return true;
}

Number Tape::apply(const Slopes& slopes, Number x, Number y) {
  entries_.push_back({x.entry, y.entry, slopes.dx, slopes.dy});
  return {slopes.value, static_cast<int>(entries_.size()) - 1};
}

int Tape::fresh_entry(int from) { return apply({0, 1}, {0, from}).entry; }

Array Tape::result(const Sizes& shape, const Numbers& numbers, const Operands& operands,
                   Keeps keeps) {
  Array array{shape, Sizes(numbers.size()), std::make_shared<Memory>(),
              std::make_shared<History>()};
  std::iota(array.places.begin(), array.places.end(), 0);
  for (const Number& number : numbers) array.memory->values.push_back(number.value);
  if (!any_requires_grad(operands)) return array;
  array.history->op = make_op(operands, keeps, array.memory, nullptr);
  for (const Number& number : numbers) array.history->entries.push_back(fresh_entry(number.entry));
  return array;
}

void Tape::make_leaf(Array& array) {
  History& history = *array.history;
  history = {std::make_shared<Op>(), std::vector(array.memory->values.size(), -1), true};
  for (int& entry : history.entries) entry = fresh_entry(-1);
}

void Tape::write(Array& target, const Numbers& numbers, const Operands& operands, Keeps keeps) {
  Memory& memory = *target.memory;
  ++memory.writes;
  for (std::size_t i = 0; i < numbers.size(); ++i)
    memory.values[target.places[i]] = numbers[i].value;
  if (!any_requires_grad(operands)) return;
  ++memory.recorded_writes;
  History& history = *target.history;
  history.op = make_op(operands, keeps, target.memory, &memory);
  history.entries.resize(memory.values.size(), -1);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    history.entries[target.places[i]] = numbers[i].entry;
  for (int& entry : history.entries) entry = fresh_entry(entry);
}

Values Tape::adjoints(const Array& output, const Values& seed) const {
  Values adjoints(entries_.size());
  const Numbers numbers = output.numbers();
  for (std::size_t i = 0; i < numbers.size(); ++i) adjoints[numbers[i].entry] += seed[i];
  for (std::size_t i = entries_.size(); i-- > 0;) {
    if (adjoints[i] == 0) continue;
    const auto [x, y, dx, dy] = entries_[i];
    if (x >= 0) adjoints[x] += dx * adjoints[i];
    if (y >= 0) adjoints[y] += dy * adjoints[i];
  }
  return adjoints;
}

std::optional<Refusals> refusals_of_write(const Array& target, const Operands& operands) {
  Refusals refusals;
  if (target.repeats()) refusals.add("share memory");
  if (operands.empty()) return refusals;
  const bool recorded = any_requires_grad(operands);
  if (target.history->is_leaf) refusals.add("a leaf that requires a gradient");
  if (recorded && target.history->repeats) refusals.add("share memory");
  if (target.hidden && (recorded || target.hidden->op)) refusals.add("made under NoGrad");
  // A detached twin of what it views has joined the tape since.
  if (target.hidden && !refusals.certain &&
      target.recorded_writes != target.memory->recorded_writes)
    return std::nullopt;
  return refusals;
}

std::vector<Op*> ops_behind(const Op& output) {
  std::vector<Op*> ops{const_cast<Op*>(&output)};
  for (std::size_t i = 0; i < ops.size(); ++i) {
    for (const auto& input : ops[i]->inputs) {
      if (std::find(ops.begin(), ops.end(), input.get()) == ops.end()) ops.push_back(input.get());
    }
  }
  return ops;
}

bool leads_to(const Op& from, const Op& to) {
  const std::vector<Op*> ops = ops_behind(from);
  return std::find(ops.begin(), ops.end(), &to) != ops.end();
}

Refusals refusals_of_running(const std::vector<Op*>& ops) {
  Refusals refusals;
  for (const Op* op : ops) {
    for (const Op::Saved& saved : op->saved) {
      if (op->freed != Op::Freed::no)
        refusals.add("a second backward", op->needs_all && op->freed == Op::Freed::yes);
      if (saved.memory->writes != saved.writes) refusals.add("modified in place", op->needs_all);
    }
  }
  return refusals;
}

}  // namespace model
