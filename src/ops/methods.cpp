// The methods of Tensor that are free functions too.
#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/reductions.hpp>

namespace spool {

Tensor Tensor::sum(const Dims& dims, bool keepdim) const {
  return spool::sum(*this, dims, keepdim);
}
Tensor Tensor::mean(const Dims& dims, bool keepdim) const {
  return spool::mean(*this, dims, keepdim);
}
Tensor Tensor::amax(const Dims& dims, bool keepdim) const {
  return spool::amax(*this, dims, keepdim);
}
Tensor Tensor::amin(const Dims& dims, bool keepdim) const {
  return spool::amin(*this, dims, keepdim);
}
Tensor Tensor::any(const Dims& dims, bool keepdim) const {
  return spool::any(*this, dims, keepdim);
}
Tensor Tensor::all(const Dims& dims, bool keepdim) const {
  return spool::all(*this, dims, keepdim);
}
Tensor Tensor::logsumexp(const Dims& dims, bool keepdim) const {
  return spool::logsumexp(*this, dims, keepdim);
}
Tensor Tensor::argmax(std::optional<std::int64_t> dim, bool keepdim) const {
  return spool::argmax(*this, dim, keepdim);
}
Tensor Tensor::softmax(std::int64_t dim) const { return spool::softmax(*this, dim); }
Tensor Tensor::log_softmax(std::int64_t dim) const { return spool::log_softmax(*this, dim); }
Tensor Tensor::index_select(std::int64_t dim, const Tensor& index) const {
  return spool::index_select(*this, dim, index);
}
Tensor Tensor::matmul(const Tensor& other) const { return spool::matmul(*this, other); }
Tensor Tensor::argmin(std::optional<std::int64_t> dim, bool keepdim) const {
  return spool::argmin(*this, dim, keepdim);
}
Tensor Tensor::prod(const Dims& dims, bool keepdim) const {
  return spool::prod(*this, dims, keepdim);
}
Tensor Tensor::var(const Dims& dims, const VarOptions& options) const {
  return spool::var(*this, dims, options);
}
Tensor Tensor::std(const Dims& dims, const VarOptions& options) const {
  return spool::std(*this, dims, options);
}
Tensor Tensor::norm(double p, const Dims& dims, bool keepdim) const {
  return spool::norm(*this, p, dims, keepdim);
}
Tensor Tensor::max() const { return spool::max(*this); }
Tensor Tensor::min() const { return spool::min(*this); }
ValuesAndIndices Tensor::max(std::int64_t dim, bool keepdim) const {
  return spool::max(*this, dim, keepdim);
}
ValuesAndIndices Tensor::min(std::int64_t dim, bool keepdim) const {
  return spool::min(*this, dim, keepdim);
}
Tensor Tensor::cumsum(std::int64_t dim) const { return spool::cumsum(*this, dim); }
ValuesAndIndices Tensor::sort(std::int64_t dim, bool descending) const {
  return spool::sort(*this, dim, descending);
}
Tensor Tensor::argsort(std::int64_t dim, bool descending) const {
  return spool::argsort(*this, dim, descending);
}
ValuesAndIndices Tensor::topk(std::int64_t k, std::int64_t dim, bool largest) const {
  return spool::topk(*this, k, dim, largest);
}
std::vector<Tensor> Tensor::split(std::int64_t size, std::int64_t dim) const {
  return spool::split(*this, size, dim);
}
std::vector<Tensor> Tensor::split(const std::vector<std::int64_t>& sizes, std::int64_t dim) const {
  return spool::split(*this, sizes, dim);
}
std::vector<Tensor> Tensor::chunk(std::int64_t chunks, std::int64_t dim) const {
  return spool::chunk(*this, chunks, dim);
}
Tensor Tensor::repeat(const Shape& repeats) const { return spool::repeat(*this, repeats); }
Tensor Tensor::flip(const Dims& dims) const { return spool::flip(*this, dims); }
Tensor Tensor::tril(std::int64_t diagonal) const { return spool::tril(*this, diagonal); }
Tensor Tensor::triu(std::int64_t diagonal) const { return spool::triu(*this, diagonal); }
Tensor Tensor::gather(std::int64_t dim, const Tensor& index) const {
  return spool::gather(*this, dim, index);
}
Tensor Tensor::scatter_add(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::scatter_add(*this, dim, index, source);
}
Tensor Tensor::masked_fill(const Tensor& mask, const detail::Operand& value) const {
  return spool::masked_fill(*this, mask, value);
}
Tensor Tensor::masked_select(const Tensor& mask) const { return spool::masked_select(*this, mask); }
Tensor Tensor::nonzero() const { return spool::nonzero(*this); }
Tensor Tensor::scatter(std::int64_t dim, const Tensor& index, const detail::Operand& source) const {
  return spool::scatter(*this, dim, index, source);
}
Tensor Tensor::scatter_reduce(std::int64_t dim, const Tensor& index, const Tensor& source,
                              std::string_view reduce, const ScatterReduceOptions& options) const {
  return spool::scatter_reduce(*this, dim, index, source, reduce, options);
}
Tensor Tensor::index_add(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::index_add(*this, dim, index, source);
}
Tensor Tensor::index_copy(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::index_copy(*this, dim, index, source);
}
Tensor Tensor::index_fill(std::int64_t dim, const Tensor& index,
                          const detail::Operand& value) const {
  return spool::index_fill(*this, dim, index, value);
}
Tensor Tensor::roll(const Dims& shifts, const Dims& dims) const {
  return spool::roll(*this, shifts, dims);
}
Tensor Tensor::repeat_interleave(std::int64_t repeats, std::optional<std::int64_t> dim) const {
  return spool::repeat_interleave(*this, repeats, dim);
}
Tensor Tensor::repeat_interleave(const Tensor& repeats, std::optional<std::int64_t> dim) const {
  return spool::repeat_interleave(*this, repeats, dim);
}
Tensor Tensor::cumprod(std::int64_t dim) const { return spool::cumprod(*this, dim); }
Tensor Tensor::dot(const Tensor& other) const { return spool::dot(*this, other); }
Tensor Tensor::diag(std::int64_t diagonal) const { return spool::diag(*this, diagonal); }
Tensor Tensor::trace() const { return spool::trace(*this); }
Tensor Tensor::multinomial(std::int64_t num_samples, bool replacement) const {
  return spool::multinomial(*this, num_samples, replacement);
}

}  // namespace spool
