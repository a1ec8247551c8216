#pragma once

#include <spool/dtype.hpp>

#include <cstdint>
#include <string_view>

namespace spool::detail {

/// A type that files have and Spool lacks, whose values one of its dtypes holds exactly.
struct ForeignType {
  std::string_view safetensors_name;
  std::string_view npy_code;  ///< Empty if NumPy lacks it.
  int bits;
  DType widened;
  /// Turns `count` little-endian elements at the start of `data` into `widened` ones, in place.
  /// False if one of them is beyond that dtype.
  bool (*widen)(std::uint8_t* data, std::size_t count);
};

/// The type whose `field` is `name`, or null.
const ForeignType* find_foreign_type(std::string_view ForeignType::*field, std::string_view name);

}  // namespace spool::detail
