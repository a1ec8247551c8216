#pragma once

#include "backend/fusion/plan.hpp"

namespace spool::detail::fusion {

/// Some launches that follow each other in a Plan, as one.
class Splice {
 public:
  Splice(const Backlog& backlog, const Plan& plan) : backlog_(backlog), plan_(plan) {}

  /// Takes the launches at these places of the plan's order.
  void wire(Index begin, Index end);
  /// From the process's cache. Unless it `is_urgent`, it is null the first time that this wiring is
  /// seen, as making a kernel pays only if that recurs.
  Ref<SharedKernel> kernel(bool is_urgent) const;

  std::vector<Index> places;  ///< Of its outputs, then of its inputs.
  std::vector<Scalar> scalars;
  std::size_t output_count = 0;
  std::vector<Index> launches;  ///< With those that it repeats.

 private:
  void add(Index launch, bool is_repeat);
  Program build() const;

  const Backlog& backlog_;
  const Plan& plan_;
  Index begin_ = 0;
  Index end_ = 0;
  /// For each launch: its kernel's serial number, where each input comes from, and which outputs
  /// are stored. An input is twice the number of one of the splice's, or of an earlier output
  /// plus 1.
  std::vector<std::uint64_t> wiring_;
  std::vector<Index> numbers_;  ///< Of the outputs, by operand.
  Index outputs_ = 0;
};

}  // namespace spool::detail::fusion
