#pragma once

// A plain model of tensors and their tape, which uses none of the library. Derivatives are taken
// number by number. Beside that, a graph of whole ops says when backward has to refuse.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace model {

using Sizes = std::vector<std::int64_t>;
using Values = std::vector<double>;

std::int64_t count(const Sizes& shape);
std::optional<Sizes> broadcast(Sizes a, Sizes b);

/// The elements of a result, each as a row-major position in its source.
struct Picks {
  Sizes shape;
  Sizes positions;
};
/// `source` turns an index into `to` into one into `from`.
Picks pick(const Sizes& from, const Sizes& to, const std::function<void(Sizes&)>& source);
Picks pick_broadcast(const Sizes& from, const Sizes& to);

/// A value, and its entry on the tape of numbers; -1 for a constant.
struct Number {
  double value = 0;
  int entry = -1;
};
using Numbers = std::vector<Number>;

/// A function's value, and its slope for each of two arguments.
struct Slopes {
  double value = 0;
  double dx = 0;
  double dy = 0;
};

struct Memory {
  Values values;
  bool row_major = false;  ///< The docs promise this layout.
  int writes = 0;
  int recorded_writes = 0;
  bool viewed_under_no_grad = false;
};

struct Op {
  enum class Freed { no, perhaps, yes };
  struct Saved {
    std::shared_ptr<Memory> memory;
    int writes;
  };

  std::vector<std::shared_ptr<Op>> inputs;
  std::vector<Saved> saved;  ///< The most that it may keep.
  bool needs_all = false;    ///< No backward could do with less.
  Freed freed = Freed::no;
};

/// What a tensor shares with its views, and not with what `detach` gives.
struct History {
  std::shared_ptr<Op> op;    ///< Null if it needs no gradient.
  std::vector<int> entries;  ///< By place in the memory.
  bool is_leaf = false;
  bool repeats = false;
};

struct Array {
  Sizes shape;
  Sizes places;  ///< Of the elements, in the memory.
  std::shared_ptr<Memory> memory;
  std::shared_ptr<History> history;
  bool is_view = false;
  /// For a view that was made under NoGrad: what it views, and `recorded_writes` at that time.
  std::shared_ptr<History> hidden = {};
  int recorded_writes = 0;
  std::shared_ptr<Op> spent = {};  ///< Its op when backward last started here and freed the graph.
  std::optional<Values> grad = {};

  bool requires_grad() const { return history->op != nullptr; }
  bool repeats() const;
  Values values() const;
  Numbers numbers() const;
  Numbers numbers(const Picks& picks) const;
  Array view(const Picks& picks, bool recording) const;
  Array detach() const;
  /// Whether strides can show its elements in another shape. The memory must be row-major.
  bool can_view_as(const Sizes& other) const;
};

/// What an op may keep for backward, going by PyTorch.
enum class Keeps { nothing, own_data, inputs, output, inputs_and_output, other_factor };

/// Words of the errors that a statement may throw, and whether it must throw one.
struct Refusals {
  std::vector<std::string> words;
  bool certain = false;

  void add(const std::string& word, bool is_certain = true) {
    words.push_back(word);
    certain = certain || is_certain;
  }
};

using Operands = std::vector<const Array*>;

class Tape {
 public:
  Number apply(const Slopes& slopes, Number x, Number y = {});
  Number add(Number x, Number y) { return apply({x.value + y.value, 1, 1}, x, y); }

  /// A new tensor. Under NoGrad it is given no operands.
  Array result(const Sizes& shape, const Numbers& numbers, const Operands& operands = {},
               Keeps keeps = Keeps::nothing);
  void make_leaf(Array& array);
  /// `operands` start with the target, and are empty under NoGrad.
  void write(Array& target, const Numbers& numbers, const Operands& operands, Keeps keeps);
  /// The derivative of the sum of `output` times `seed`, for each entry.
  Values adjoints(const Array& output, const Values& seed) const;

 private:
  struct Entry {
    int x, y;
    double dx, dy;
  };
  int fresh_entry(int from);

  std::vector<Entry> entries_;
};

/// Null where the docs leave it open.
std::optional<Refusals> refusals_of_write(const Array& target, const Operands& operands);

/// The ops that a backward pass from `output` reaches.
std::vector<Op*> ops_behind(const Op& output);
bool leads_to(const Op& from, const Op& to);
Refusals refusals_of_running(const std::vector<Op*>& ops);

}  // namespace model
