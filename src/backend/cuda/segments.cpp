#include "backend/cuda/segments.hpp"

#include "backend/cuda/runtime.hpp"

#include <utility>

namespace spool::detail::gpu {

void Segments::add_free(const Offer& offer, bool is_first, bool is_last) {
  Offers added{offer};
  pieces_.emplace(offer.address, Piece{offer, is_first, is_last});
  offers_.merge(added);
}

bool Segments::add(std::size_t size, bool for_small) {
  const OnDevice guard(device_);
  Owned<void> memory = device_memory_if_any(size);
  if (!memory) return false;
  add_free({for_small, size, static_cast<std::byte*>(memory.get())}, true, true);
  std::ignore = memory.release();
  all_bytes_ += size;
  return true;
}

Segments::Offers::const_iterator Segments::best_offer(std::size_t size, bool from_small) const {
  const auto best = offers_.lower_bound({from_small, size, nullptr});
  return best != offers_.end() && best->is_small == from_small ? best : offers_.end();
}

std::size_t Segments::best_fit(std::size_t size, bool from_small) const {
  const auto best = best_offer(size, from_small);
  return best != offers_.end() ? best->size : 0;
}

std::byte* Segments::take(std::size_t size, bool from_small) {
  const auto best = best_offer(size, from_small);
  if (best == offers_.end()) return nullptr;
  Piece& piece = pieces_.at(best->address);
  if (best->size > size) {
    add_free({from_small, best->size - size, best->address + size}, false, piece.is_last);
    piece.offer.size = size;
    piece.is_last = false;
  }
  piece.withdrawn = offers_.extract(best);
  return piece.offer.address;
}

void Segments::give_back(std::byte* address) noexcept {
  auto own = pieces_.find(address);
  Offers::node_type node = std::exchange(own->second.withdrawn, {});
  const auto join_next = [&](auto first) {
    const auto second = std::next(first);
    if (!first->second.is_free() || !second->second.is_free()) return false;
    offers_.erase(first->second.offer);
    offers_.erase(second->second.offer);
    first->second.offer.size += second->second.offer.size;
    first->second.is_last = second->second.is_last;
    pieces_.erase(second);
    return true;
  };
  if (!own->second.is_last) join_next(own);
  if (!own->second.is_first) {
    if (const auto previous = std::prev(own); join_next(previous)) own = previous;
  }
  node.value() = own->second.offer;
  offers_.insert(std::move(node));
}

void Segments::release_idle() noexcept {
  std::erase_if(pieces_, [&](const auto& entry) {
    const Piece& piece = entry.second;
    if (!piece.is_idle()) return false;
    const OnDevice guard(device_, std::nothrow);
    cudaFree(piece.offer.address);
    offers_.erase(piece.offer);
    all_bytes_ -= piece.offer.size;
    return true;
  });
}

std::size_t Segments::idle_bytes() const {
  std::size_t total = 0;
  for (const Offer& offer : offers_) total += pieces_.at(offer.address).is_idle() ? offer.size : 0;
  return total;
}

}  // namespace spool::detail::gpu
