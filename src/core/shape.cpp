#include <spool/shape.hpp>

#include "core/check.hpp"

#include <algorithm>

namespace spool {

void Shape::spill(const Shape& source) {
  auto* values = new std::int64_t[max_rank];
  std::copy(source.begin(), source.end(), values);
  spill_ = values;
}

std::int64_t Shape::front() const { return (*this)[detail::existing_dim("front", 0, size_)]; }
std::int64_t Shape::back() const { return (*this)[detail::existing_dim("back", -1, size_)]; }

void Shape::make_room() {
  if (size_ == max_rank) detail::fail("shape", "a tensor has at most ", max_rank, " dimensions");
  if (spill_ == nullptr) spill(*this);
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  // Through to_string, as the stream's locale may group digits with commas.
  out << '(';
  for (std::size_t i = 0; i < shape.size(); ++i)
    out << (i == 0 ? "" : ", ") << std::to_string(shape[i]);
  return out << ')';
}

}  // namespace spool
