// IDX: two zeros, a dtype's code, the rank, and then big-endian sizes and elements.
#include "io/formats.hpp"

#include <array>
#include <map>

namespace spool::detail {

Tensor read_idx(Source& source) {
  const std::map<int, DType> dtype_of_code{{0x08, uint8}, {0x09, int8},    {0x0B, int16},
                                           {0x0C, int32}, {0x0D, float32}, {0x0E, float64}};
  check_format(source, Format::idx);
  std::array<std::uint8_t, 4> magic{};
  source.read(magic.data(), magic.size(), "header");
  Encoding encoding{.dtype = dtype_of_code.at(magic[2]), .shape = {}, .big_endian = true};
  for (int d = 0; d < magic[3]; ++d) {
    std::uint32_t size = 0;
    source.read(&size, sizeof size, "list of sizes");
    source.append_size(encoding.shape, __builtin_bswap32(size));
  }
  return source.read_last_tensor(encoding);
}

}  // namespace spool::detail
