#pragma once

#include "ops/defs/structured.hpp"

// The entries of the ops in <spool/indexing.hpp>. An attribute is one number, so a list is an
// input.

namespace spool::detail::op {

template <Tensor (*function)(const std::vector<Tensor>&, std::int64_t)>
struct JoinOp {
  static constexpr std::array inputs{Input{any_number, "the parts"}};
  static constexpr std::array attributes{first_dim};
  static Tensor call(const Call& c) { return function(c.inputs(), c.integer("dim")); }
};

struct Cat : JoinOp<cat> {
  static constexpr OpInfo info{"cat", "out = the parts, end to end", dtypes::all};
};

struct Stack : JoinOp<stack> {
  static constexpr OpInfo info{"stack", "out[i] = part i", dtypes::all};
};

template <std::vector<Tensor> (*function)(const Tensor&, std::int64_t, std::int64_t), Name count>
struct CutOp {
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{
      Attribute{count.text.data(), 1, "as the function takes it"}, first_dim,
      Attribute{"part", 0, "which view to give"}};
  static Tensor call(const Call& c) {
    const std::vector<Tensor> parts =
        function(c[0], c.integer(attributes[0].name), c.integer("dim"));
    return parts[c.integer("part", 0, static_cast<double>(parts.size()) - 1)];
  }
};

struct Split : CutOp<split, "size"> {
  static constexpr OpInfo info{"split", "out = a view of size positions of x", dtypes::all};
};

struct Chunk : CutOp<chunk, "chunks"> {
  static constexpr OpInfo info{"chunk", "out = one of that many views of x", dtypes::all};
};

struct Repeat {
  static constexpr OpInfo info{"repeat", "out = x, tiled", dtypes::all};
  static constexpr std::array inputs{one_input[0], Input{"repeats", "a count for each dimension"}};
  static Tensor call(const Call& c) { return repeat(c[0], c[1].to_vector<std::int64_t>()); }
};

struct Flip {
  static constexpr OpInfo info{"flip", "out[i] = x[n - 1 - i]", dtypes::all};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{last_dim};
  static Tensor call(const Call& c) { return flip(c[0], c.integer("dim")); }
};

struct Pad {
  static constexpr OpInfo info{"pad", "out = x with margins", dtypes::all};
  static constexpr std::array inputs{
      one_input[0], Input{"amounts", "before and after, from the last dimension back"}};
  static constexpr std::array attributes{
      Attribute{"mode", 0, "0 constant, 1 reflect, 2 replicate, 3 circular"},
      Attribute{"value", 0, "the constant"}};
  static Tensor call(const Call& c) {
    constexpr std::array modes{"constant", "reflect", "replicate", "circular"};
    return pad(c[0], c[1].to_vector<std::int64_t>(),
               {modes[c.integer("mode", 0, 3)], c.scalar("value")});
  }
};

template <Tensor (*function)(const Tensor&, std::int64_t)>
struct TriangleOp {
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{
      Attribute{"diagonal", 0, "the last one kept; 1 is above the main one"}};
  static Tensor call(const Call& c) { return function(c[0], c.integer("diagonal")); }
};

struct Tril : TriangleOp<tril> {
  static constexpr OpInfo info{"tril", "out[i, j] = x[i, j] if j - i <= diagonal, else 0",
                               dtypes::all};
};

struct Triu : TriangleOp<triu> {
  static constexpr OpInfo info{"triu", "out[i, j] = x[i, j] if j - i >= diagonal, else 0",
                               dtypes::all};
};

struct Diagonal {
  static constexpr OpInfo info{"diagonal", "out[i] = x[i, i + offset]", dtypes::all};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{Attribute{"offset", 0, "1 is above the main diagonal"},
                                         Attribute{"dim1", 0, "the rows"},
                                         Attribute{"dim2", 1, "the columns"}};
  static Tensor call(const Call& c) {
    return c[0].diagonal(c.integer("offset"), c.integer("dim1"), c.integer("dim2"));
  }
};

struct IndexSelect {
  static constexpr OpInfo info{"index_select", "out[i] = x[index[i]]", dtypes::all};
  static constexpr std::array inputs{Input{"x", "the source"},
                                     Input{"index", "a vector of integers"}};
  static constexpr std::array attributes{first_dim};
  static Tensor call(const Call& c) { return index_select(c[0], c.integer("dim"), c[1]); }
};

struct Gather {
  static constexpr OpInfo info{"gather", "out[i, j] = x[index[i, j], j]", dtypes::all};
  static constexpr std::array inputs{Input{"x", "the source"},
                                     Input{"index", "integers, of the rank of x"}};
  static constexpr std::array attributes{first_dim};
  static Tensor call(const Call& c) { return gather(c[0], c.integer("dim"), c[1]); }
};

struct ScatterAdd {
  static constexpr OpInfo info{"scatter_add", "out = x; out[index[i, j], j] += source[i, j]",
                               dtypes::all};
  static constexpr std::array inputs{Input{"x", "what is added to"}, Gather::inputs[1],
                                     Input{"source", "the terms"}};
  static constexpr std::array attributes{first_dim};
  static Tensor call(const Call& c) { return scatter_add(c[0], c.integer("dim"), c[1], c[2]); }
};

struct MaskedSelect {
  static constexpr OpInfo info{"masked_select", "out = x[mask]", dtypes::all};
  static constexpr std::array inputs{one_input[0], Input{"mask", "booleans"}};
  static Tensor call(const Call& c) { return masked_select(c[0], c[1]); }
};

struct MaskedFill : MaskedSelect {
  static constexpr OpInfo info{"masked_fill", "out = value if mask, else x", dtypes::all};
  static constexpr std::array attributes{Attribute{"value", 0, "what is filled in"}};
  static Tensor call(const Call& c) { return masked_fill(c[0], c[1], c.scalar("value")); }
};

struct Nonzero {
  static constexpr OpInfo info =
      without_gradient("nonzero", "out = the coordinates at which x != 0", dtypes::all);
  static constexpr auto inputs = one_input;
  static Tensor call(const Call& c) { return nonzero(c[0]); }
};

struct OneHot {
  static constexpr OpInfo info =
      without_gradient("one_hot", "out[i, c] = 1 if labels[i] = c, else 0", dtypes::integer);
  static constexpr std::array inputs{Input{"labels", "classes, from 0"}};
  static constexpr std::array attributes{
      Attribute{"num_classes", -1, "-1 for one more than the greatest label"}};
  static Tensor call(const Call& c) { return one_hot(c[0], c.integer("num_classes")); }
};

inline constexpr auto indexing_ops =
    hana::tuple_t<Cat, Stack, Split, Chunk, Repeat, Flip, Pad, Tril, Triu, Diagonal, IndexSelect,
                  Gather, ScatterAdd, MaskedSelect, MaskedFill, Nonzero, OneHot>;

}  // namespace spool::detail::op
