#pragma once

#include <spool/device.hpp>

#include <map>
#include <set>

namespace spool::detail::gpu {

/// Memory from cudaMalloc, lent in pieces. A request splits the smallest free piece that holds it,
/// and a piece that comes back joins its free neighbours. It has no lock of its own.
class Segments {
 public:
  explicit Segments(Device device) : device_(device) {}

  /// Adds a segment; false if the device has no room. One that is `for_small` requests keeps them
  /// from pinning large segments.
  bool add(std::size_t size, bool for_small);
  /// The size of the piece that `take` would split; 0 if there is none.
  std::size_t best_fit(std::size_t size, bool from_small) const;
  /// Null if no piece holds it.
  std::byte* take(std::size_t size, bool from_small);
  void give_back(std::byte* address) noexcept;
  /// Frees each segment of which nothing is lent. That waits for the device.
  void release_idle() noexcept;

  std::size_t all_bytes() const { return all_bytes_; }
  std::size_t idle_bytes() const;

 private:
  struct Offer {
    bool is_small;
    std::size_t size;
    std::byte* address;

    auto operator<=>(const Offer&) const = default;
  };
  using Offers = std::set<Offer>;
  struct Piece {
    Offer offer;
    bool is_first;
    bool is_last;
    /// While it is lent: its place among the offers, so that taking it back needs no memory.
    Offers::node_type withdrawn = {};

    bool is_free() const { return withdrawn.empty(); }
    bool is_idle() const { return is_first && is_last && is_free(); }
  };

  /// Adds nothing if it throws.
  void add_free(const Offer& offer, bool is_first, bool is_last);
  Offers::const_iterator best_offer(std::size_t size, bool from_small) const;

  Device device_;
  std::map<std::byte*, Piece> pieces_;
  Offers offers_;
  std::size_t all_bytes_ = 0;
};

}  // namespace spool::detail::gpu
