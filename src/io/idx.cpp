// IDX: two zeros, a dtype's code, the rank, and then big-endian sizes and elements.
#include "io/formats.hpp"

#include <array>

namespace spool::detail {
namespace {

DType dtype_of_code(std::uint8_t code) {
  switch (code) {
    case 0x08: return uint8;
    case 0x09: return int8;
    case 0x0B: return int16;
    case 0x0C: return int32;
    case 0x0D: return float32;
    default: return float64;
  }
}

}  // namespace

Tensor read_idx(Source& source) {
  check_format(source, Format::idx);
  std::array<std::uint8_t, 4> magic{};
  source.read(magic.data(), magic.size(), "header");
  Encoding encoding{.dtype = dtype_of_code(magic[2]), .shape = {}, .big_endian = true};
  for (int d = 0; d < magic[3]; ++d) {
    std::uint32_t size = 0;
    source.read(&size, sizeof size, "list of sizes");
    source.append_size(encoding.shape, __builtin_bswap32(size));
  }
  return source.read_last_tensor(encoding);
}

}  // namespace spool::detail
