#pragma once

#include "backend/fusion/backlog.hpp"

namespace spool::detail::fusion {

/// Tensors of fewer positions stay in a CPU's caches from one kernel to the next.
inline constexpr std::int64_t large_space = 1 << 16;

/// Which of a backlog's launches still matter, in what order they run, and which share a kernel.
class Plan {
 public:
  /// What becomes of an operand. `source` is for inputs, and the rest for outputs.
  struct Flow {
    /// The output that is this very element at each position, if there is one.
    Index source = none;
    Index launch = none;
    Index previous_write = none;       ///< In the same life of its block.
    Index overwritten_by = INT32_MAX;  ///< The launch that next writes the same place.
    Index last_reader = none;          ///< Its place in `order`; one that can recompute it aside.
    bool is_read = false;              ///< As a `source`.
    bool is_kept = false;  ///< A tensor, or a read in another layout, needs it in memory.
  };

  explicit Plan(const Backlog& backlog) : backlog_(backlog) {}

  /// A cheap value of at least `recomputed_from` bytes is computed again by each kernel that needs
  /// it, if it comes from small operands alone.
  void make(std::int64_t recomputed_from);
  /// Where in `order` the list ends that has the launch at `begin`.
  Index end_of_list(Index begin) const;
  /// Where in `order` the kernel ends that starts at `begin`.
  Index end_of_kernel(Index begin);

  /// Whether an input gets its value from a launch at or after that place in `order`.
  bool is_forwarded(Index input, Index begin) const {
    return flows[input].source != none && turns_[flows[flows[input].source].launch] >= begin;
  }
  /// For an input that is not: the launch that its kernel repeats to get it, or `none`.
  Index recomputed_by(Index input) const {
    const Index source = flows[input].source;
    const Backlog::Launch& reader = backlog_.launches[flows[input].launch];
    // A kernel could not take the operands that would come on top of many more.
    return source != none && recipes_[flows[source].launch].inputs != 0 && !reader.is_alone() &&
                   reader.end - reader.first_output <= 8
               ? flows[source].launch
               : none;
  }
  /// Whether a kernel that ends there has to write an output.
  bool is_stored(Index output, Index end) const {
    return flows[output].is_kept || flows[output].last_reader >= end;
  }

  std::vector<Index> order;
  std::vector<Flow> flows;

 private:
  /// Launches over one space, or a list of one kernel's, that will follow each other.
  struct Cluster {
    Index space;  ///< `none` for a list.
    Index rank;   ///< Its place in `sequence_`.
    Index first;
    Index last;
  };
  /// The latest clusters that use a place, and that write it.
  struct Uses {
    Index any = none;
    Index write = none;
  };

  /// What repeating a launch takes, with those that lead to it. With no inputs it is not repeated.
  struct Recipe {
    int cost = 0;
    int inputs = 0;
  };

  void link_writes();
  Recipe recipe_of(Index launch) const;
  void note_loads(Index input);
  void find_needs();
  bool mark_inputs_if_needed(Index launch);
  void arrange();
  Index earliest_rank(const Backlog::Launch& launch) const;
  Index cluster_for(const Backlog::Launch& launch);
  Index list_for(const Backlog::Launch& launch);
  /// It comes after the rank `earliest`.
  Index add_cluster(Index space, Index earliest, std::int64_t numel);
  bool is_smaller_than(std::int64_t numel, Index rank) const;
  bool can_join(Index begin, Index turn);
  Index narrowest_cut(Index begin, Index preferred, Index other) const;

  const Backlog& backlog_;
  std::vector<Index> last_writes_;  ///< By block.
  std::vector<bool> is_needed_;     ///< By launch, as are the next three.
  std::vector<Recipe> recipes_;
  std::vector<Index> next_in_cluster_;
  std::vector<Index> turns_;  ///< First its cluster, and in the end its place in `order`.
  std::vector<Cluster> clusters_;
  std::vector<Index> sequence_;
  std::vector<Uses> uses_;
  std::vector<Index> loaded_;   ///< The places that the kernel in the making reads from memory.
  std::vector<Index> written_;  ///< Its outputs, stored or not.
};

}  // namespace spool::detail::fusion
