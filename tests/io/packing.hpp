#pragma once

// Zip and gzip files, built with none of the library's writers.

#include "io/bytes.hpp"
#include "support/testing.hpp"

#include <zlib.h>

namespace testing {

struct ZipOptions {
  bool deflate = false;
  std::uint64_t claimed_size = 0;
  int listings = 1;  ///< How often the directory lists each entry.
};

/// A ZIP64 archive: every size and offset stands in a 64-bit field.
inline std::string zip_file(const std::vector<std::pair<std::string, std::string>>& entries,
                            const ZipOptions& options = {}) {
  const auto n = little_endian;
  const std::string see_zip64(4, '\xFF');
  std::string body;
  std::string directory;
  for (const auto& [name, content] : entries) {
    const auto* raw = reinterpret_cast<const Bytef*>(content.data());
    std::string packed = content;
    if (options.deflate) {
      uLongf size = compressBound(content.size());
      packed.resize(size);
      compress(reinterpret_cast<Bytef*>(packed.data()), &size, raw, content.size());
      packed = packed.substr(2, size - 6);  // Without zlib's own header and checksum.
    }
    const std::string shared = n(45, 2) + n(0, 2) + n(options.deflate ? 8 : 0, 2) + n(0, 4) +
                               n(crc32(0, raw, content.size()), 4) + std::string(8, '\xFF') +
                               n(name.size(), 2);
    const std::string sizes =
        n(std::max<std::uint64_t>(options.claimed_size, content.size()), 8) + n(packed.size(), 8);
    for (int i = 0; i < options.listings; ++i) {
      directory.append("PK\1\2" + n(45, 2)).append(shared).append(n(28, 2)).append(10, '\0');
      directory.append(see_zip64).append(name).append(n(1, 2) + n(24, 2)).append(sizes);
      directory.append(n(body.size(), 8));
    }
    body.append("PK\3\4").append(shared).append(n(20, 2)).append(name).append(n(1, 2) + n(16, 2));
    body.append(sizes).append(packed);
  }
  const std::string count = n(entries.size() * options.listings, 8);
  return body + directory + "PK\6\6" + n(44, 8) + n(45, 2) + n(45, 2) + n(0, 8) + count + count +
         n(directory.size(), 8) + n(body.size(), 8) + "PK\6\7" + n(0, 4) +
         n(body.size() + directory.size(), 8) + n(1, 4) + "PK\5\6" + n(0, 4) +
         std::string(12, '\xFF') + n(0, 2);
}

inline std::string gzipped(const TemporaryFolder& folder, const std::string& content) {
  gzFile file = gzopen((folder / "scratch.gz").c_str(), "wb");
  gzfwrite(content.data(), 1, content.size(), file);
  gzclose(file);
  return read_file(folder / "scratch.gz");
}

}  // namespace testing
