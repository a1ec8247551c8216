// Ops that find positions by comparing elements.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor extreme_positions(std::string_view op, Fold fold, const Tensor& x,
                         std::optional<std::int64_t> dim, bool keepdim) {
  return composite(op, [&] {
    const Reduction reduction(op, x, dim ? Dims(*dim) : Dims(), keepdim);
    check_dtype(op, x.dtype(), ordered_types);
    reduction.check_not_empty();
    if (impl(x).repeats()) {
      // The first of equals is in the first copy.
      const Tensor distinct = without_repeats(x);
      const Tensor found = extreme_positions(op, fold, distinct, dim, true);
      return reduction.broadcast_result(
          dim ? found : offsets_of(found, distinct.shape(), impl(x).repacked(x.shape()).strides));
    }
    Tensor positions = allocate(reduction.result, int64, x.device());
    const Tensor packed = x.detach().contiguous();
    const Lanes lanes =
        dim ? Lanes::along(impl(x).shape, wrap_dim(op, *dim, x.dim())) : Lanes{1, x.numel(), 1};
    launch(task::FindExtreme{{fold, impl(packed), lanes, impl(positions)}});
    return positions;
  });
}

ValuesAndIndices with_values(std::string_view op, const Tensor& x, std::int64_t dim,
                             const Tensor& indices) {
  if (x.dim() == 0) return {x.clone(), indices};
  return {take({.op = op, .dim = wrap_dim(op, dim, x.dim())}, x, indices), indices};
}

ValuesAndIndices extremes(std::string_view op, Fold fold, const Tensor& x, std::int64_t dim,
                          bool keepdim) {
  return composite(op, [&] {
    ValuesAndIndices found = with_values(op, x, dim, extreme_positions(op, fold, x, dim, true));
    if (keepdim) return found;
    return ValuesAndIndices{found.values.squeeze(dim), found.indices.squeeze(dim)};
  });
}

/// The first `count` positions of each lane in sorted order, or all.
Tensor sorted_positions(std::string_view op, const Tensor& x, std::int64_t dim, bool descending,
                        std::optional<std::int64_t> count = {}) {
  check_dtype(op, impl(x, op).dtype, ordered_types);
  const std::size_t d = wrap_dim(op, dim, x.dim());
  const std::int64_t length = x.dim() == 0 ? 1 : x.size(dim);
  const std::int64_t kept = count.value_or(length);
  if (kept < 0 || kept > length) fail(op, "k is ", kept, ", and the dimension has size ", length);
  if (impl(x).repeats()) {
    Shape whole = x.shape();
    whole[d] = kept;
    // Equal elements keep their order.
    const Tensor once = impl(x).strides[d] == 0
                            ? list_along(iota(kept, x.device()), d, whole.size())
                            : sorted_positions(op, without_repeats(x), dim, descending, count);
    return once.expand(whole).clone();
  }
  const Tensor rows = x.detach().transpose(dim, -1).contiguous();
  Shape shape = rows.shape();
  if (!shape.empty()) shape[shape.size() - 1] = kept;
  const Tensor positions = allocate(shape, int64, x.device());
  const std::int64_t lanes = length == 0 ? 0 : x.numel() / length;
  launch(task::Sort{impl(rows).repacked({lanes, length}), descending,
                    impl(positions).repacked({lanes, x.dim() == 0 ? 1 : kept})});
  return positions.transpose(dim, -1).contiguous();
}

}  // namespace

Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  return extreme_positions("argmax", Fold::max, x, dim, keepdim);
}

Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  return extreme_positions("argmin", Fold::min, x, dim, keepdim);
}

Tensor max(const Tensor& x) { return amax(x); }

Tensor min(const Tensor& x) { return amin(x); }

ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keepdim) {
  return extremes("max", Fold::max, x, dim, keepdim);
}

ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keepdim) {
  return extremes("min", Fold::min, x, dim, keepdim);
}

Tensor argsort(const Tensor& x, std::int64_t dim, bool descending) {
  return composite("argsort", [&] { return sorted_positions("argsort", x, dim, descending); });
}

ValuesAndIndices sort(const Tensor& x, std::int64_t dim, bool descending) {
  return composite("sort", [&] {
    return with_values("sort", x, dim, sorted_positions("sort", x, dim, descending));
  });
}

ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t dim, bool largest) {
  return composite("topk", [&] {
    return with_values("topk", x, dim, sorted_positions("topk", x, dim, largest, k));
  });
}

template <>
Tensor searchsorted(const Tensor& sorted, const Tensor& values,
                    const SearchSortedOptions& options) {
  constexpr std::string_view op = "searchsorted";
  return composite(op, [&] {
    check_same_device(op, impl(sorted, op), impl(values, op));
    const DType common = promote_types(sorted.dtype(), values.dtype());
    check_dtype(op, common, ordered_types);
    const std::size_t last = existing_dim(op, -1, sorted.dim());
    if (last != 0 && (values.dim() != sorted.dim() ||
                      erased(values.shape(), last) != erased(sorted.shape(), last)))
      fail(op, "shapes ", sorted.shape(), " and ", values.shape(),
           " differ before their last dimension");
    Tensor out = allocate(values.shape(), int64, values.device());
    if (out.numel() == 0) return out;
    const auto rows_of = [&, count = product(sorted.shape(), 0, last)](const Tensor& x) {
      return x.detach().to(sum_type(common)).contiguous().reshape({count, x.numel() / count});
    };
    launch(task::Search{impl(rows_of(sorted)), impl(rows_of(values)), options.right, impl(out)});
    return out;
  });
}

void detail::add_ordering(Registry& registry) {
  using namespace row;
  const auto folded =
      attribute<std::optional<std::int64_t>>("dim", NAN, "the dimension to fold; NaN folds all");
  const auto descending = attribute<bool>("descending", 0, "1 puts the greatest first");
  registry.add(
      without_gradient("argmax", "out = the position of the first greatest x", ordered_types),
      argmax, input(), folded, keepdim());
  registry.add(without_gradient("argmin", "out = the position of the first least x", ordered_types),
               argmin, input(), folded, keepdim());
  registry.add(
      without_gradient("argsort", "out = the positions of x in stable order", ordered_types),
      argsort, input(), dim(-1), descending);
  registry.add(without_gradient("searchsorted", "out = how many of sorted are less than each value",
                                ordered_types),
               searchsorted, input("sorted", "rising along the last dimension"),
               input("values", "what is looked for"),
               options(Member{&SearchSortedOptions::right,
                              attribute<bool>("right", 0, "1 counts equal ones too")}));
  registry.add<ValuesAndIndices>({"max", "out = x[argmax(x)]", ordered_types}, max, input(),
                                 dim(-1), keepdim());
  registry.add<ValuesAndIndices>({"min", "out = x[argmin(x)]", ordered_types}, min, input(),
                                 dim(-1), keepdim());
  registry.add<ValuesAndIndices>({"sort", "out = x[argsort(x)]", ordered_types}, sort, input(),
                                 dim(-1), descending);
  registry.add<ValuesAndIndices>({"topk", "out = the k greatest of x, in order", ordered_types},
                                 topk, input(), attribute("k", 1, "how many"), dim(-1),
                                 attribute<bool>("largest", 1, "0 takes the least"));
}

}  // namespace spool
