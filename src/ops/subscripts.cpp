// NumPy's x[indices]: a view, and then one gather or scatter through the dimensions that tensors
// index.
#include "ops/family.hpp"

namespace spool {

using namespace detail;
using indexing::TensorIndex;

namespace {

std::int64_t dims_taken_by(std::string_view op, const TensorIndex& index) {
  if (const auto* tensor = std::get_if<Tensor>(&index.value))
    return impl(*tensor, op).dtype == boolean ? tensor->dim() : 1;
  return std::holds_alternative<std::int64_t>(index.value) ||
                 std::holds_alternative<indexing::Slice>(index.value)
             ? 1
             : 0;
}

/// The elements of a slice, in rising order.
Tensor sliced(std::string_view op, const Tensor& x, std::int64_t dim,
              const indexing::Slice& slice) {
  if (slice.step == 0) fail(op, "the step of a slice must not be 0");
  if (slice.step > 0)
    return x.slice(dim, slice.start.value_or(0), slice.stop.value_or(INT64_MAX), slice.step);
  const std::int64_t size = x.size(dim), step = -std::max(slice.step, -INT64_MAX);
  const auto clamped = [&](std::int64_t i) {
    return std::clamp<std::int64_t>(i < 0 ? i + size : i, -1, size - 1);
  };
  const std::int64_t last = clamped(slice.start.value_or(INT64_MAX)),
                     before = clamped(slice.stop.value_or(INT64_MIN));
  if (last <= before) return x.slice(dim, 0, 0);
  return x.slice(dim, last - (last - before - 1) / step * step, last + 1, step);
}

class Subscript {
 public:
  Subscript(std::string_view op, const Tensor& x, const std::vector<TensorIndex>& indices)
      : op_(op), view_(x) {
    auto rest = static_cast<std::int64_t>(impl(x, op).rank());
    for (const TensorIndex& index : indices) rest -= dims_taken_by(op, index);
    if (rest < 0)
      fail(op, "there are indices for ", x.dim() - rest, " dimensions, and the shape is ",
           x.shape());
    // NumPy counts integers among the tensors when it asks whether those stand together.
    int runs = 0, ellipses = 0;
    bool is_in_run = false;
    for (const auto& [index] : indices) {
      const bool picks =
          std::holds_alternative<Tensor>(index) || std::holds_alternative<std::int64_t>(index);
      runs += picks && !is_in_run ? 1 : 0;
      is_in_run = picks;
      if (const auto* position = std::get_if<std::int64_t>(&index)) {
        if (const std::int64_t size = view_.size(next_); *position < -size || *position >= size)
          fail(op, "index ", *position, " is out of range for a dimension of size ", size,
               " of shape ", x.shape());
        view_ = view_.select(next_, *position);
      } else if (const auto* slice = std::get_if<indexing::Slice>(&index)) {
        if (slice->step < 0) reversed_.push_back(next_);
        view_ = sliced(op, view_, next_++, *slice);
      } else if (const auto* tensor = std::get_if<Tensor>(&index)) {
        add_list(tensor->to(x.device()));
      } else if (std::holds_alternative<std::nullopt_t>(index)) {
        view_ = view_.unsqueeze(next_++);
      } else {
        if (++ellipses > 1) fail(op, "there may be only one Ellipsis");
        next_ += rest;
      }
    }
    if (runs > 1 && !lists_.empty()) move_lists_to_front();
  }

  Tensor read() const {
    const auto in_order = [](const Tensor& x, const Dims& dims) {
      return dims.empty() ? x : flip(x, dims);
    };
    if (lists_.empty()) return in_order(same_elements(), reversed_);
    return composite(op_, [&] {
      const Picked picked = combine_lists();
      return in_order(take(picked.selector, view_, picked.positions).reshape(picked.shape),
                      picked.reversed);
    });
  }

  void write(const Tensor& values, bool accumulate) const {
    if (lists_.empty()) {
      const Tensor source = spread(values, view_.shape(), reversed_);
      copy_into(op_, view_, accumulate ? view_ + source : source);
    } else if (lists_.size() == 1 && lists_[0].index.dtype() == boolean && values.dim() == 0) {
      // One number needs no count of the mask, for which a GPU would wait.
      Tensor mask = lists_[0].index;
      while (lists_[0].dim + mask.dim() < view_.dim()) mask = mask.unsqueeze(-1);
      copy_into(op_, view_, where(mask, accumulate ? view_ + values : values, view_));
    } else {
      const auto [selector, positions, shape, reversed] = combine_lists();
      Shape lanes = selector.merged(view_.shape());
      lanes[selector.dim] = positions.numel();
      put(selector, view_, spread(values, shape, reversed).reshape(lanes), positions, accumulate);
    }
  }

 private:
  /// Integers for one dimension of the view, or a mask for `span` of them.
  struct List {
    Tensor index;
    std::int64_t dim;
    std::int64_t span;
  };
  struct Picked {
    Selector selector;
    Tensor positions;
    Shape shape;  ///< Of the result.
    Dims reversed;
  };

  /// A handle of its own, though no index has changed anything.
  Tensor same_elements() const { return view_.reshape(view_.shape()); }

  void add_list(Tensor index) {
    const bool is_mask = index.dtype() == boolean;
    if (is_mask && index.dim() == 0) {
      index = index.flatten();
      view_ = view_.unsqueeze(next_);
    }
    if (is_mask &&
        !std::equal(index.shape().begin(), index.shape().end(), view_.shape().begin() + next_))
      fail(op_, "a mask of shape ", index.shape(), " does not match shape ", view_.shape(),
           " from dimension ", next_, " on");
    lists_.push_back(
        {is_mask ? index : checked_index(op_, index, view_), next_, is_mask ? index.dim() : 1});
    next_ += lists_.back().span;
  }

  void move_lists_to_front() {
    Shape order;
    for (List& list : lists_) {
      const std::int64_t first = std::exchange(list.dim, std::ssize(order));
      for (std::int64_t d = first; d < first + list.span; ++d) order.push_back(d);
    }
    for (std::int64_t d = 0; d < view_.dim(); ++d) {
      if (std::ranges::count(order, d) == 0) order.push_back(d);
    }
    view_ = view_.permute(order);
    for (std::int64_t& dim : reversed_) dim = inverse_of(order)[dim];
  }

  Picked combine_lists() const {
    const Shape& sizes = view_.shape();
    const std::int64_t first = lists_[0].dim, end = lists_.back().dim + lists_.back().span;
    const auto length_of = [&](const List& list) {
      return product(sizes, list.dim, list.dim + list.span);
    };
    std::vector<Tensor> parts;
    Shape common;
    for (const List& list : lists_) {
      parts.push_back(list.index.dtype() == boolean ? true_positions(op_, list.index) : list.index);
      common = broadcast(op_, common, parts.back().shape());
    }
    Tensor positions = parts[0];
    for (std::size_t k = 0; k < parts.size() && count_elements(common) != 0; ++k)
      check_range(op_, parts[k], length_of(lists_[k]));
    if (parts.size() > 1) {
      positions = fuse([&](Expr zero) {
        Expr position = zero, is_inside = true;
        for (std::size_t k = 0; k < parts.size(); ++k) {
          const std::int64_t length = length_of(lists_[k]);
          const Expr i = zero + parts[k];
          position = position * length + where(i < 0, i + length, i);
          is_inside = is_inside && i >= -length && i < length;
        }
        return where(is_inside, position, product(sizes, first, end));
      })(zeros({}, like(positions)));
    }
    Picked picked{{.op = op_,
                   .dim = static_cast<std::size_t>(first),
                   .shared = true,
                   .span = static_cast<std::size_t>(end - first)},
                  positions.flatten().contiguous(),
                  {},
                  reversed_};
    for (std::int64_t d = 0; d < first; ++d) picked.shape.push_back(sizes[d]);
    for (const std::int64_t size : common) picked.shape.push_back(size);
    for (std::int64_t d = end; d < view_.dim(); ++d) picked.shape.push_back(sizes[d]);
    for (std::int64_t& dim : picked.reversed)
      dim += dim < first ? 0 : std::ssize(common) - (end - first);
    return picked;
  }

  Tensor spread(Tensor values, const Shape& shape, const Dims& reversed) const {
    while (values.dim() > std::ssize(shape) && values.size(0) == 1) values = values.squeeze(0);
    if (!broadcasts_to(values.shape(), shape))
      fail(op_, "values of shape ", values.shape(), " do not broadcast to the indexed shape ",
           shape);
    return reversed.empty() ? values.expand(shape) : flip(values.expand(shape), reversed);
  }

  std::string_view op_;
  Tensor view_;
  std::int64_t next_ = 0;  ///< The dimension of the view that the next index is for.
  std::vector<List> lists_;
  Dims reversed_;  ///< The dimensions of the view whose slices have a negative step.
};

}  // namespace

Tensor Tensor::index(const std::vector<TensorIndex>& indices) const {
  Tensor result = Subscript("index", *this, indices).read();
  impl(result).is_gathered = impl(result).storage != impl_->storage;
  return result;
}

void detail::check_not_gathered(const Tensor& temporary) {
  if (temporary.defined() && impl(temporary).is_gathered && impl(temporary).unique())
    fail("index",
         "with a tensor or a negative step it gives a copy, so an update of that would reach "
         "nobody; "
         "write x.index_put_(indices, x.index(indices) * 2), or pass accumulate to add");
}

Tensor Tensor::index_put_(const std::vector<TensorIndex>& indices, const Operand& values,
                          bool accumulate) const {
  constexpr std::string_view op = "index_put_";
  return composite(op, [&] {
    const Subscript subscript(op, *this, indices);
    subscript.write(value_for(op, values, *this), accumulate);
    return *this;
  });
}

}  // namespace spool
