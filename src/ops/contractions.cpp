// Sums of products that are spelled through matmul and elementwise ops.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::string_view einsum_name = "einsum";

/// A character for each dimension. Those under an ellipsis get codes from 1 on, from its end back.
using Labels = std::string;

bool lists(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels only(Labels labels, const auto& keeps) {
  std::erase_if(labels, [&](char label) { return !keeps(label); });
  return labels;
}

/// `text` without any ellipsis, and where that was.
std::pair<Labels, std::size_t> letters_of(Labels text) {
  const std::size_t dots = text.find("...");
  if (dots != Labels::npos) text.erase(dots, 3);
  for (const char label : text) {
    if ((label < 'a' || label > 'z') && (label < 'A' || label > 'Z'))
      fail(einsum_name, "a term has only letters and at most one \"...\", and not '", label, "'");
  }
  return {text, dots};
}

Labels under_ellipsis(std::int64_t count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

/// The sums of a * b along their last dimension.
Tensor dots_of(const Tensor& a, const Tensor& b) {
  return fuse([&](Expr x, Expr y) { return sum(widened(x) * widened(y), -1).to(a.dtype()); })(a, b);
}

struct Factor {
  /// With its dimensions in that order.
  Tensor arranged(const Labels& order) const {
    Shape dims;
    for (const char label : order) dims.push_back(static_cast<std::int64_t>(labels.find(label)));
    return tensor.permute(dims);
  }
  /// The same, with size 1 for the labels that it lacks.
  Tensor aligned(const Labels& order) const {
    Tensor result = arranged(only(order, [&](char label) { return lists(labels, label); }));
    for (std::int64_t d = 0; d < std::ssize(order); ++d) {
      if (!lists(labels, order[d])) result = result.unsqueeze(d);
    }
    return result;
  }

  Tensor tensor;
  Labels labels;
};

class Contraction {
 public:
  Contraction(std::string_view equation, const std::vector<Tensor>& operands) {
    sizes_.fill(1);
    const Labels text = only(Labels(equation), [](char c) { return c != ' '; });
    const std::size_t arrow = text.find("->");
    const Labels terms = text.substr(0, arrow);
    if (const auto count = std::ranges::count(terms, ',') + 1; count != std::ssize(operands))
      fail(einsum_name, "\"", equation, "\" has ", count, " term(s), and there are ",
           operands.size(), " tensor(s)");
    std::size_t start = 0;
    for (const Tensor& operand : operands) {
      const std::size_t end = terms.find(',', start);
      check_alike(einsum_name, operands[0], operand);
      add_factor(terms.substr(start, end - start), operand);
      start = end + 1;
    }
    arrow == Labels::npos ? imply_output(terms) : read_output(text.substr(arrow + 2), terms);
  }

  Tensor result() {
    for (Factor& factor : factors_) drop_broadcast_dims(factor);
    for (std::size_t k = 0; k < factors_.size(); ++k) sum_own_labels(k);
    while (factors_.size() > 1) {
      const auto [a, b] = cheapest_pair();
      factors_[a] = multiplied(factors_[a], factors_[b], kept_of(a, b));
      factors_.erase(factors_.begin() + static_cast<std::ptrdiff_t>(b));
    }
    return factors_[0].arranged(output_);
  }

 private:
  std::int64_t& size_of(char label) { return sizes_[static_cast<unsigned char>(label)]; }
  Shape shape_of(const Labels& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(size_of(label));
    return shape;
  }
  double volume(const Labels& labels) {
    double total = 1;
    for (const char label : labels) total *= static_cast<double>(size_of(label));
    return total;
  }

  void add_factor(const Labels& term, Tensor x) {
    auto [labels, dots] = letters_of(term);
    const std::int64_t hidden = x.dim() - std::ssize(labels);
    if (hidden < 0 || (hidden > 0 && dots == Labels::npos))
      fail(einsum_name, "the term \"", term, "\" does not match shape ", x.shape());
    if (hidden > 0) labels.insert(dots, under_ellipsis(hidden));
    ellipsis_rank_ = std::max(ellipsis_rank_, hidden);
    for (std::int64_t d = 0; d < std::ssize(labels);) {
      const char label = labels[d];
      const std::size_t twin = labels.find(label, d + 1);
      const std::int64_t size = x.size(d),
                         other = twin != Labels::npos ? x.shape()[twin] : size_of(label);
      if (size != other && (twin != Labels::npos || (size != 1 && other != 1)))
        fail(einsum_name, label >= 'A' ? Labels(1, label) : "...", " has size ", size,
             " in the term \"", term, "\", and ", other, " elsewhere");
      if (size != 1) size_of(label) = size;
      if (twin == Labels::npos) {
        ++d;
      } else {
        x = x.diagonal(0, d, static_cast<std::int64_t>(twin));
        labels.erase(twin, 1).erase(d, 1) += label;
      }
    }
    factors_.push_back({std::move(x), labels});
  }

  /// The letters that occur once, in the order of the alphabet.
  void imply_output(const Labels& terms) {
    Labels once =
        only(terms, [&](char c) { return c >= 'A' && std::ranges::count(terms, c) == 1; });
    std::ranges::sort(once);
    output_ = under_ellipsis(ellipsis_rank_) + once;
  }

  void read_output(const Labels& term, const Labels& terms) {
    const auto [labels, dots] = letters_of(term);
    for (const char label : labels) {
      if (!lists(terms, label) || std::ranges::count(labels, label) > 1)
        fail(einsum_name, "the result's label ", label, " is repeated, or in no operand");
    }
    output_ = labels;
    if (dots != Labels::npos) output_.insert(dots, under_ellipsis(ellipsis_rank_));
  }

  void drop_broadcast_dims(Factor& factor) {
    for (std::int64_t d = factor.tensor.dim(); d-- > 0;) {
      if (factor.tensor.size(d) == size_of(factor.labels[d])) continue;
      factor.tensor = factor.tensor.squeeze(d);
      factor.labels.erase(d, 1);
    }
  }

  /// The labels of both, once each.
  static Labels united(const Labels& a, const Labels& b) {
    return a + only(b, [&](char label) { return !lists(a, label); });
  }

  /// The labels of two factors that the result or a third one has.
  Labels kept_of(std::size_t a, std::size_t b) const {
    Labels others = output_;
    for (std::size_t k = 0; k < factors_.size(); ++k)
      others += k == a || k == b ? "" : factors_[k].labels;
    return only(united(factors_[a].labels, factors_[b].labels),
                [&](char label) { return lists(others, label); });
  }

  void sum_own_labels(std::size_t k) {
    auto& [tensor, labels] = factors_[k];
    const Labels kept = kept_of(k, k);
    Dims dims;
    for (std::int64_t d = 0; d < std::ssize(labels); ++d) {
      if (!lists(kept, labels[d])) dims.push_back(d);
    }
    if (!dims.empty()) tensor = tensor.sum(dims).to(tensor.dtype());
    labels = kept;
  }

  /// Of those that share a label, the one that frees the most memory; then the one of least work.
  std::pair<std::size_t, std::size_t> cheapest_pair() {
    std::tuple best(true, HUGE_VAL, HUGE_VAL, std::size_t{0}, std::size_t{1});
    for (std::size_t b = 1; b < factors_.size() && factors_.size() > 2; ++b) {
      for (std::size_t a = 0; a < b; ++a) {
        const Labels &left = factors_[a].labels, &right = factors_[b].labels,
                     both = united(left, right);
        best = std::min(best,
                        {both.size() == left.size() + right.size(),
                         volume(kept_of(a, b)) - volume(left) - volume(right), volume(both), a, b});
      }
    }
    return {std::get<3>(best), std::get<4>(best)};
  }

  Factor multiplied(const Factor& a, const Factor& b, const Labels& kept) {
    const Labels summed = only(a.labels, [&](char c) { return !lists(kept, c); });
    if (summed.empty()) return {a.aligned(kept) * b.aligned(kept), kept};
    const Labels batch =
        only(kept, [&](char c) { return lists(a.labels, c) && lists(b.labels, c); });
    const Labels rows = only(kept, [&](char c) { return !lists(b.labels, c); });
    const Labels columns = only(kept, [&](char c) { return !lists(a.labels, c); });
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      Shape shape = shape_of(batch);
      for (const Labels* merged : {&down, &across})
        shape.push_back(count_elements(shape_of(*merged)));
      return factor.arranged(batch + down + across).reshape(shape);
    };
    const Labels labels = batch + rows + columns;
    const Tensor left = matrices(a, rows, summed), right = matrices(b, summed, columns);
    const bool are_dots = rows.empty() && columns.empty();
    return {(are_dots ? dots_of(left, right.transpose(-1, -2)) : matmul(left, right))
                .reshape(shape_of(labels)),
            labels};
  }

  std::vector<Factor> factors_;
  Labels output_;
  std::array<std::int64_t, 128> sizes_{};
  std::int64_t ellipsis_rank_ = 0;
};

void check_vectors(std::string_view op, const Tensor& a, const Tensor& b) {
  check_same_device(op, impl(a, op), impl(b, op));
  if (a.dim() != 1 || b.dim() != 1)
    fail(op, "shapes ", a.shape(), " and ", b.shape(), " are not those of vectors");
}

}  // namespace

template <>
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  return composite(einsum_name, [&] {
    std::vector<Tensor> factors = operands;
    for (Tensor& factor : factors) {
      check_dtype(einsum_name, impl(factor, einsum_name).dtype, numeric_types);
      if (autocast_enabled && factors.size() > 1)
        factor = autocast(Precision::narrow, factor, {&operands.front(), &operands.back()});
    }
    return Contraction(equation, factors).result();
  });
}

template <>
Tensor dot(const Tensor& a, const Tensor& b) {
  return composite("dot", [&] {
    check_vectors("dot", a, b);
    check_alike("dot", a, b);
    check_dtype("dot", a.dtype(), numeric_types);
    if (a.numel() != b.numel())
      fail("dot", "the vectors have ", a.numel(), " and ", b.numel(), " elements");
    return dots_of(a, b);
  });
}

template <>
Tensor outer(const Tensor& a, const Tensor& b) {
  return composite("outer", [&] {
    check_vectors("outer", a, b);
    return a.unsqueeze(1) * b;
  });
}

template <>
Tensor cross(const Tensor& a, const Tensor& b, std::optional<std::int64_t> dim) {
  return composite("cross", [&] {
    check_alike("cross", a, b);
    check_dtype("cross", a.dtype(), numeric_types);
    const Shape shape = broadcast("cross", a.shape(), b.shape());
    const std::int64_t rank = std::ssize(shape);
    // From the end, as the two may differ in rank.
    const std::int64_t d = (dim ? static_cast<std::int64_t>(existing_dim("cross", *dim, rank))
                                : std::ranges::find(shape, 3) - shape.begin()) -
                           rank;
    if (d == 0 || -d > std::min(a.dim(), b.dim()) || a.size(d) != 3 || b.size(d) != 3)
      fail("cross", "shapes ", a.shape(), " and ", b.shape(), " do not both have size 3 in ",
           dim ? "that" : "any", " dimension");
    const std::vector<Tensor> u = a.unbind(d), v = b.unbind(d);
    const auto [x, y, z] = fuse([&](Expr u0, Expr u1, Expr u2, Expr v0, Expr v1, Expr v2) {
      const auto minor = [&](Expr p, Expr q, Expr r, Expr s) {
        return (widened(p) * q - widened(r) * s).to(a.dtype());
      };
      return std::array{minor(u1, v2, u2, v1), minor(u2, v0, u0, v2), minor(u0, v1, u1, v0)};
    })(u[0], u[1], u[2], v[0], v[1], v[2]);
    return stack({x, y, z}, d);
  });
}

template <>
Tensor trace(const Tensor& x) {
  return composite("trace", [&] {
    if (impl(x, "trace").rank() != 2)
      fail("trace", "shape ", x.shape(), " is not that of a matrix");
    return x.diagonal().sum();
  });
}

void detail::add_contractions(Registry& registry) {
  using namespace row;
  const auto x = input("x", "a vector"), y = input("y", "a vector");
  registry.add({"dot", "out = sum(x y)", numeric_types}, dot, x, y);
  registry.add({"outer", "out[i, j] = x[i] y[j]", dtypes::all}, outer, x, y);
  registry.add(
      {"cross", "out[i] = x[i + 1] y[i + 2] - x[i + 2] y[i + 1], counting mod 3", numeric_types},
      cross, input("x", "vectors of 3"), input("y", "vectors of 3"),
      attribute<std::optional<std::int64_t>>("dim", NAN,
                                             "along which they lie; NaN for the first of size 3"));
  registry.add({"trace", "out = sum(x[i, i])", dtypes::all}, trace, input("x", "a matrix"));
}

}  // namespace spool
