#pragma once

#include "backend/backend.hpp"

namespace spool::detail::fusion {

using Index = std::int32_t;
inline constexpr Index none = -1;

/// The launches that a window has put off. Tensors have their memory as they would without fusion,
/// so running these one by one is always right.
struct Backlog {
  /// A storage. Tensors that die hand it on, and each that it serves is another `life`.
  struct Block {
    Index life = 0;
    Index last_place = none;
    Index next_in_bucket = none;
    bool is_written = false;
    bool is_reserved = false;  ///< The window allocated it.
    bool is_touched = false;   ///< A kernel has really used its memory.
  };

  /// The sizes of a launch's loops that are larger than 1, outermost first.
  struct Space {
    Shape shape;
    std::int64_t numel;
  };

  /// Where a block has an element for each position of a space.
  struct Place {
    Index block;
    Index space;
    Index previous;  ///< The block's place before this one.
    const std::byte* begin;
    const std::byte* end;
  };

  struct Operand {
    Index place;
    Index life;
  };

  struct Launch {
    const Kernel* kernel;
    Ref<SharedKernel> owner;
    std::string_view op;
    Index space;
    Index first_output;  ///< Among the operands. The inputs follow the outputs.
    Index first_input;
    Index end;
    Index first_scalar;
    Mask folded;
    Deferral deferral;
    bool is_reduced;
    bool is_transposed;

    bool is_alone() const { return deferral != Deferral::spliced; }
    /// Whether an output has an element for each position.
    bool is_whole(Index operand) const {
      const ProgramOutput& output = kernel->program.outputs[operand - first_output];
      return output.reduce == Reduce::none && !output.is_row;
    }
  };

  Backlog() { buckets_.fill(none); }

  /// The block of a storage; `none` if it has none.
  Index find(const Storage& storage) const;
  /// Starts to hold a storage.
  Index add_block(Storage& storage);
  /// If it throws, there is no new launch.
  void append(const task::Map& task, Deferral deferral, std::string_view op);
  /// Lets go of the storages, and forgets all.
  void clear() noexcept;

  /// Whether two places of one block may share an element.
  bool overlap(Index a, Index b) const {
    return a == b || (places[a].begin < places[b].end && places[b].begin < places[a].end &&
                      !interleave(a, b));
  }
  const Place& place_of(Index operand) const { return places[operands[operand].place]; }
  const View& view_of(Index operand) const { return views[operands[operand].place]; }

  Device device;
  std::vector<Storage*> storages;  ///< By block.
  std::vector<Block> blocks;
  std::vector<Space> spaces;
  std::vector<Place> places;
  /// By place: it as an operand of a Map over its space. They do not own their storages.
  std::vector<View> views;
  std::vector<Operand> operands;
  std::vector<Scalar> scalars;
  std::vector<Launch> launches;

 private:
  /// Whether each lies in the other's gaps, as the chunks of a matrix's columns do.
  bool interleave(Index a, Index b) const;
  Index find_space(const Shape& shape, std::int64_t numel);
  Index find_place(Index block, Index space, const View& view, const Shape& strides);
  static std::size_t bucket_of(const Storage& storage) {
    return mix(0, reinterpret_cast<std::uintptr_t>(&storage)) >> 57;
  }

  std::array<Index, 128> buckets_;  ///< A hash table of the blocks.
};

}  // namespace spool::detail::fusion
