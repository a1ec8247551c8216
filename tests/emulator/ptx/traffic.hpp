// Counts the bytes that a launch moves to and from global memory, as a GPU does: in whole sectors,
// each once for all the lanes of an instruction.
#pragma once

#include "support.hpp"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace emulator {

class Traffic {
 public:
  void start_instruction() { touched_.clear(); }

  void note(Word address, Word size, bool writes) {
    for (Word sector = address / sector_bytes; sector * sector_bytes < address + size; ++sector) {
      if (std::ranges::find(touched_, sector) != touched_.end()) continue;
      touched_.push_back(sector);
      if (writes) written += sector_bytes;
      if (!writes && reads_[sector]++ < most_reads) read += sector_bytes;
    }
  }

  Word read = 0, written = 0;

 private:
  static constexpr Word sector_bytes = 32;
  /// What a launch reads more often than this, such as a norm's weight, is taken to be in a cache.
  static constexpr Word most_reads = 8;

  std::vector<Word> touched_;
  std::unordered_map<Word, Word> reads_;
};

}  // namespace emulator
