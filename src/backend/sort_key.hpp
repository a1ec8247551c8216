#pragma once

#include "backend/elements.hpp"

namespace spool::detail {

/// An unsigned number that orders as `value` does. The zeros are equal, and every NaN is last.
template <class T>
SPOOL_PRIM auto sort_key(T value) {
  using Key = typename prelude::UnsignedOfSize<sizeof(T)>::type;
  constexpr Key top = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_class_v<T>) {
    return sort_key(prelude::widen(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    const auto bits = prelude::from_bits<Key>(value + T(0));
    const Key flipped = bits ^ (top | (Key{0} - (bits >> (8 * sizeof(Key) - 1))));
    return prelude::is_nan(value) ? ~Key{0} : flipped;
  } else {
    return static_cast<Key>(+value) ^ top;
  }
}

}  // namespace spool::detail
