#pragma once

#include "core/observer.hpp"
#include "tape/tensor_impl.hpp"

#include <unordered_map>

namespace spool::detail {

/// Follows some tensors, its sources, through the ops of a user's code, whether or not those are
/// recorded. It notes which sources each result varies with, and which reach C++ code as numbers.
class Provenance final : public Observer {
 public:
  /// The bit of a source. The last one stands for all from there on.
  static Mask bit_of(std::size_t source) { return bit(std::min<std::size_t>(source, 63)); }

  void follow(const Tensor& tensor, std::size_t source);
  /// The sources that `view` varies with.
  Mask of(const View& view) const;
  /// As `of`, with those that may have come back into it from C++ numbers.
  Mask possibly_of(const View& view) const;
  /// The sources of what `item`, `to_vector` and `data_ptr` have given out.
  Mask escaped() const { return escaped_; }
  /// Has those three give slightly other values for what varies with `sources`: further from zero
  /// if `side` is 1, and the other way if it is -1.
  void distort(Mask sources, double side);

 private:
  struct Origin {
    Mask sources = 0;
    bool is_new = false;
  };

  void begin(std::string_view /*op*/, const Pass* /*pass*/) override { operands_ = 0; }
  void allocated(const View& tensor) override;
  void read(const View& input) override { operands_ |= of(input); }
  void fed(const View& input, const Kernel& kernel, std::size_t position) override;
  void wrote(const View& output) override;
  void returned(const Tensor& result) override;
  void exposes(Tensor& tensor) override;

  std::unordered_map<const Storage*, Origin, std::hash<const Storage*>, std::equal_to<>,
                     PoolAllocator<std::pair<const Storage* const, Origin>>>
      origins_;
  Mask operands_ = 0;  ///< The sources of what the running op has read.
  Mask escaped_ = 0;
  Mask distorted_ = 0;
  double side_ = 0;
  std::vector<Tensor> stand_ins_;  ///< Kept, as their pointers are out.
};

}  // namespace spool::detail
