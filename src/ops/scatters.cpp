// Ops that write, add or fold values into the positions that an index names.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

/// A copy of x, in which the corner that the index spans is `combine(selector, corner, values,
/// index)`.
template <class Combine>
Tensor scattered(std::string_view op, const Tensor& x, std::int64_t dim, const Tensor& index,
                 const Tensor& source, const Combine& combine) {
  const Tensor positions = checked_index(op, index, x);
  check_alike(op, x, source);
  if (has_number_for_vector(x, index) && source.dim() <= 1)
    return scattered(op, x.flatten(), dim, index.flatten(), source.flatten(), combine)
        .reshape(x.shape());
  const Selector selector{.op = op, .dim = existing_dim(op, dim, x.dim())};
  const Tensor corner = spanned_by(op, x, index, selector.dim);
  Tensor combined = combine(selector, corner, spanned_by(op, source, index, {}), positions);
  if (corner.shape() == x.shape()) return combined;
  Tensor out = x.clone();
  spanned_by(op, out, index, selector.dim) = combined;
  return out;
}

Tensor summed(const Selector& selector, const Tensor& x, const Tensor& values,
              const Tensor& index) {
  return add_at(selector, x.shape(), values, index, x);
}

/// A copy of x with `value` wherever the index selects.
Tensor filled(const Selector& selector, const Tensor& x, Scalar value, const Tensor& index) {
  return put(selector, x.clone(), full({}, value, like(x)).expand(index.shape()), index, false);
}

Tensor scatter_in_place(std::string_view op, const Tensor& x, std::int64_t dim, const Tensor& index,
                        const Tensor& source, bool accumulate) {
  const Tensor positions = checked_index(op, index, x);
  check_alike(op, x, source);
  if (has_number_for_vector(x, index) && source.dim() <= 1) {
    scatter_in_place(op, x.dim() == 0 ? x.flatten() : x, dim, index.flatten(), source.flatten(),
                     accumulate);
    return x;
  }
  return put({.op = op, .dim = existing_dim(op, dim, x.dim())}, x,
             spanned_by(op, source, index, {}), positions, accumulate);
}

Tensor overwrite(std::string_view op, const Tensor& x, std::int64_t dim, const Tensor& index,
                 const Operand& source) {
  return scatter_in_place(op, x, dim, index,
                          source.tensor != nullptr
                              ? *source.tensor
                              : value_for(op, source, x).expand(impl(index, op).shape),
                          false);
}

struct ScatterProduct {
  static constexpr bool saves_result = true;
  Selector selector;
  Info info = selector.op;

  Tensor forward(Saver saver, const Tensor& x, const Tensor& values, const Tensor& index) const {
    for (const Tensor* input : {&x, &values, &index}) saver.save(*input);
    Tensor out = x.clone();
    scatter_into(selector, out, values, index, Fold::prod);
    return out;
  }
  void backward(const Tensor& g, Input before, Input source, Input picks,
                const Tensor& result) const {
    const Tensor x = before.value(), values = source.value(), index = picks.value();
    if (known_within(result, FLT_MIN, HUGE_VAL)) {
      const Tensor whole = g * result;
      if (before.needs_grad()) before.send(whole / x);
      if (source.needs_grad()) source.send(take(selector, whole, index) / values);
      return;
    }
    // A factor of zero cannot be divided out, so the zeros are counted and summed apart.
    const auto total_of = [&](const auto& part) {
      return summed(selector, part(x), part(values), index);
    };
    const auto nonzero = [](const Tensor& factor) { return where(factor == 0, 1, factor); };
    const Tensor whole = g * apply(*this, nonzero(x), nonzero(values), index);
    const Tensor count = total_of([](const Tensor& factor) { return (factor == 0).to(int64); });
    const Tensor zeros =
        total_of([](const Tensor& factor) { return where(factor == 0, factor, 0); });
    const auto slope = fuse([](Expr factor, Expr product, Expr zero_count, Expr zero_sum) {
      const Expr is_zero = factor == 0, others = zero_count - is_zero.to(int64);
      return product / where(is_zero, 1, factor) *
             where(others == 0, 1, where(others == 1, zero_sum - where(is_zero, factor, 0), 0));
    });
    const auto picked = [&](const Tensor& each) { return take(selector, each, index); };
    if (before.needs_grad()) before.send(slope(x, whole, count, zeros));
    if (source.needs_grad())
      source.send(slope(values, picked(whole), picked(count), picked(zeros)));
  }
};

/// Equal extremes share the gradient.
struct ScatterExtreme {
  static constexpr bool saves_result = true;
  Selector selector;
  Fold fold;
  bool include_self;
  Info info = selector.op;

  Tensor forward(Saver saver, const Tensor& x, const Tensor& values, const Tensor& index) const {
    for (const Tensor* input : {&x, &values, &index}) saver.save(*input);
    Tensor out = x.clone();
    if (!include_self) scatter_into(selector, out, values, index, {});
    scatter_into(selector, out, values, index, fold);
    return out;
  }
  void backward(const Tensor& g, Input x, Input values, Input picks, const Tensor& result) const {
    const Tensor index = picks.value();
    const auto ties = fuse([](Expr value, Expr extreme) {
      return (value == extreme || isnan(value)).to(value.dtype()).detach();
    });
    const Tensor others = ties(values.value().detach(), take(selector, result.detach(), index));
    Tensor own = ties(x.value().detach(), result.detach());
    if (!include_self) own = filled(selector, own, 0, index);
    const Tensor share = g / summed(selector, own, others, index);
    if (x.needs_grad()) x.send(where(own != 0, share, 0));
    if (values.needs_grad()) values.send(where(others != 0, take(selector, share, index), 0));
  }
};

Tensor reduced(std::string_view reduce, bool include_self, const Selector& selector,
               const Tensor& x, const Tensor& values, const Tensor& index) {
  if (reduce == "amax" || reduce == "amin")
    return apply(ScatterExtreme{selector, reduce == "amax" ? Fold::max : Fold::min, include_self},
                 x, values, index);
  const Tensor start = include_self ? x : filled(selector, x, reduce == "prod" ? 1 : 0, index);
  if (reduce == "prod") return apply(ScatterProduct{selector}, start, values, index);
  Tensor total = summed(selector, start, values, index);
  if (reduce == "sum") return total;
  return fuse([&](Expr sum, Expr hits) {
    const Expr count = maximum(hits + (include_self ? 1 : 0), 1);
    return is_integer(x.dtype()) ? floor_divide(sum, count) : sum / count.to(real_type(x.dtype()));
  })(total, add_at(selector, x.shape(), ones_like(index), index));
}

/// The slices of x along a dimension that a vector lists.
struct Slices {
  Slices(std::string_view op, const Tensor& x, std::int64_t dim, const Tensor& index)
      : positions(checked_index(op, index, x).flatten()),
        whole(x.dim() == 0 ? x.flatten() : x),
        selector{.op = op, .dim = wrap_dim(op, dim, x.dim()), .shared = true},
        shape(whole.shape()) {
    if (index.dim() > 1) fail(op, "the index has shape ", index.shape(), ", and must be a vector");
    shape[selector.dim] = index.numel();
  }

  Tensor checked(const Tensor& source) const {
    check_alike(selector.op, whole, source);
    Tensor values = source.dim() == 0 ? source.flatten() : source;
    if (values.shape() != shape)
      fail(selector.op, "the source has shape ", source.shape(), ", and the listed slices ", shape);
    return values;
  }
  Tensor filling(const Operand& value) const {
    Tensor number = value_for(selector.op, value, whole);
    if (number.dim() != 0)
      fail(selector.op, "the value has shape ", number.shape(), ", and must be 0-d");
    return number;
  }
  void write(const Tensor& values, bool accumulate) const {
    put(selector, whole, values, positions, accumulate);
  }

  Tensor positions;
  Tensor whole;
  Selector selector;
  Shape shape;
};

Tensor write_slices(std::string_view op, const Tensor& x, std::int64_t dim, const Tensor& index,
                    const Tensor& source, bool accumulate) {
  const Slices slices(op, x, dim, index);
  slices.write(slices.checked(source), accumulate);
  return x;
}

}  // namespace

Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  return composite("scatter_add",
                   [&] { return scattered("scatter_add", x, dim, index, source, summed); });
}

Tensor Tensor::scatter_add_(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  return composite("scatter_add_", [&] {
    return scatter_in_place("scatter_add_", *this, dim, index, source, true);
  });
}

template <>
Tensor scatter(const Tensor& x, std::int64_t dim, const Tensor& index, const Operand& source) {
  return composite("scatter", [&] { return overwrite("scatter", x.clone(), dim, index, source); });
}

Tensor Tensor::scatter_(std::int64_t dim, const Tensor& index, const Operand& source) const {
  return composite("scatter_", [&] { return overwrite("scatter_", *this, dim, index, source); });
}

template <>
Tensor scatter_reduce(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source,
                      std::string_view reduce, const ScatterReduceOptions& options) {
  constexpr std::string_view op = "scatter_reduce";
  return composite(op, [&] {
    if (reduce != "sum" && reduce != "prod" && reduce != "mean" && reduce != "amax" &&
        reduce != "amin")
      fail(op, "the reduction \"", reduce, "\" is not one of sum, prod, mean, amax and amin");
    check_dtype(op, impl(x, op).dtype, ordered_types);
    const DType wide = sum_type(x.dtype());
    return scattered(op, x, dim, index, source,
                     [&](const Selector& selector, const Tensor& corner, const Tensor& values,
                         const Tensor& positions) {
                       return reduced(reduce, options.include_self, selector, corner.to(wide),
                                      values.to(wide), positions)
                           .to(x.dtype());
                     });
  });
}

template <>
Tensor index_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  return composite("index_add",
                   [&] { return write_slices("index_add", x.clone(), dim, index, source, true); });
}

Tensor Tensor::index_add_(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  return composite("index_add_",
                   [&] { return write_slices("index_add_", *this, dim, index, source, true); });
}

template <>
Tensor index_copy(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  return composite("index_copy", [&] {
    return write_slices("index_copy", x.clone(), dim, index, source, false);
  });
}

Tensor Tensor::index_copy_(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  return composite("index_copy_",
                   [&] { return write_slices("index_copy_", *this, dim, index, source, false); });
}

template <>
Tensor index_fill(const Tensor& x, std::int64_t dim, const Tensor& index, const Operand& value) {
  constexpr std::string_view op = "index_fill";
  return composite(op, [&] {
    const Slices slices(op, x, dim, index);
    const Tensor is_listed =
        filled(Selector::flat(op), zeros({slices.whole.size(dim)}, {boolean, x.device()}), true,
               slices.positions);
    return where(list_along(is_listed, slices.selector.dim, x.dim()), slices.filling(value), x);
  });
}

Tensor Tensor::index_fill_(std::int64_t dim, const Tensor& index, const Operand& value) const {
  return composite("index_fill_", [&] {
    const Slices slices("index_fill_", *this, dim, index);
    slices.write(slices.filling(value).expand(slices.shape), false);
    return *this;
  });
}

template <>
Tensor bincount(const Tensor& x, const Tensor& weights, std::int64_t minlength) {
  constexpr std::string_view op = "bincount";
  return composite(op, [&] {
    const Tensor bins = checked_index(op, x, weights.defined() ? weights : x);
    if (x.dim() != 1 || (weights.defined() && weights.shape() != x.shape()))
      fail(op, "it takes a vector, and any weights of its shape, not ", x.shape(), " and ",
           (weights.defined() ? weights : x).shape());
    if (minlength < 0) fail(op, "minlength must not be negative, not ", minlength);
    std::int64_t length = minlength;
    if (x.numel() != 0) {
      const auto [least, most] = fuse([](Expr bin) {
        return std::array{amin(bin), amax(bin)};
      })(bins);
      if (least.item<std::int64_t>() < 0)
        fail(op, "the value ", least.item<std::int64_t>(), " is negative");
      length = std::max(length, std::min(most.item<std::int64_t>(), INT64_MAX - 1) + 1);
    }
    if (!weights.defined()) {
      // On the CPU one block of ones serves for all, and stays in the cache.
      const std::int64_t block = queues_tasks(x.device()) ? x.numel() : 1 << 14;
      const Tensor units = ones({std::min(block, x.numel())}, like(bins));
      Tensor counts = zeros({length}, like(bins));
      for (std::int64_t start = 0; start < x.numel(); start += block) {
        const Tensor some = bins.slice(0, start, start + block);
        scatter_into(Selector::flat(op), counts, units.slice(0, 0, some.numel()), some);
      }
      return counts;
    }
    check_dtype(op, weights.dtype(), ordered_types);
    return add_at(Selector::flat(op), {length},
                  weights.dtype() == float32 ? weights : weights.to(float64), bins);
  });
}

void detail::add_scatters(Registry& registry) {
  using namespace row;
  const auto index = input("index", "integers, of the rank of x"),
             listed = input("index", "a vector of integers");
  const auto target = input("x", "what is written to"), source = input("source", "the values");
  registry.add({"scatter_add", "out = x; out[index[i, j], j] += source[i, j]", dtypes::all},
               scatter_add, input("x", "what is added to"), dim(0), index,
               input("source", "the terms"));
  registry.add(
      {"scatter", "out = x; out[index[i, j], j] = source[i, j]", dtypes::all},
      +[](const Tensor& x, std::int64_t along, const Tensor& positions, const Tensor& values) {
        return scatter(x, along, positions, values);
      },
      target, dim(0), index, source);
  registry.add(
      {"scatter_reduce", "out[k, j] = a fold of x[k, j] and each source[i, j] with index[i, j] = k",
       ordered_types},
      scatter_reduce, target, dim(0), index, source,
      choice("reduce", 0, "0 sum, 1 prod, 2 mean, 3 amax, 4 amin",
             {"sum", "prod", "mean", "amax", "amin"}),
      options(Member{&ScatterReduceOptions::include_self,
                     attribute<bool>("include_self", 1, "0 leaves x out where a value arrives")}));
  registry.add(without_gradient("bincount", "out[k] = how many of x are k", dtypes::integer),
               bincount, input("x", "a vector of integers, from 0"),
               optional_input("weights", "summed in place of ones; may be left out"),
               attribute("minlength", 0, "the least size of the result"));
  registry.add({"index_add", "out = x; out[index[i]] += source[i]", dtypes::all}, index_add, target,
               dim(0), listed, source);
  registry.add({"index_copy", "out = x; out[index[i]] = source[i]", dtypes::all}, index_copy,
               target, dim(0), listed, source);
  registry.add({"index_fill", "out = x; out[index[i]] = value", dtypes::all}, index_fill, target,
               dim(0), listed, attribute<Operand>("value", 0, "what is filled in"));
}

}  // namespace spool
