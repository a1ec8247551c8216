#include "backend/fusion/plan.hpp"

#include <algorithm>

namespace spool::detail::fusion {
namespace {

using Launch = Backlog::Launch;

/// A longer kernel gains little more, and takes longer to compile.
constexpr Index most_launches = 32;
constexpr std::size_t most_instructions = 256;
/// More streams than these defeat a processor's prefetching.
constexpr std::size_t most_operands = 24;

}  // namespace

void Plan::make(std::int64_t recomputed_from) {
  link_writes();
  find_needs();
  arrange();
  recipes_.assign(is_needed_.size(), {});
  for (Index turn = 0; turn < std::ssize(order); ++turn) {
    const Launch& launch = backlog_.launches[order[turn]];
    turns_[order[turn]] = turn;
    for (Index input = launch.first_input; input < launch.end; ++input) {
      if (flows[input].source != none && recomputed_by(input) == none)
        flows[flows[input].source].last_reader = turn;
    }
    if (std::cmp_greater_equal(backlog_.view_of(launch.first_output).bytes(), recomputed_from))
      recipes_[order[turn]] = recipe_of(order[turn]);
  }
}

Plan::Recipe Plan::recipe_of(Index l) const {
  constexpr int most_cost = 8, most_inputs = 4;
  const Launch& launch = backlog_.launches[l];
  if (launch.is_alone() || launch.is_reduced || launch.is_transposed ||
      launch.first_input != launch.first_output + 1)
    return {};
  Recipe recipe;
  for (const Instruction& instruction : launch.kernel->program.code)
    recipe.cost += instruction.is_uniform() ? 0 : traits_of(instruction.prim).cost;
  recipe.cost = std::max(recipe.cost, 1);
  for (Index input = launch.first_input; input < launch.end; ++input) {
    if (const Index maker = recomputed_by(input); maker != none) {
      recipe = {recipe.cost + recipes_[maker].cost, recipe.inputs + recipes_[maker].inputs};
      continue;
    }
    if (backlog_.view_of(input).numel * 4 > backlog_.spaces[launch.space].numel ||
        last_writes_[backlog_.place_of(input).block] >= launch.first_output)
      return {};
    ++recipe.inputs;
  }
  return recipe.cost <= most_cost && recipe.inputs <= most_inputs ? recipe : Recipe();
}

/// Chains each operand to the writes before it, and finds the sources.
void Plan::link_writes() {
  flows.assign(backlog_.operands.size(), {});
  last_writes_.assign(backlog_.blocks.size(), none);
  const auto link = [&](Index operand, Index launch) {
    const auto [place, life] = backlog_.operands[operand];
    Index write = last_writes_[backlog_.places[place].block];
    if (write != none && backlog_.operands[write].life != life) write = none;
    flows[operand].launch = launch;
    flows[operand].previous_write = write;
    while (write != none && !backlog_.overlap(backlog_.operands[write].place, place))
      write = flows[write].previous_write;
    return write != none && backlog_.operands[write].place == place ? write : none;
  };
  for (Index l = 0; l < std::ssize(backlog_.launches); ++l) {
    const Launch& launch = backlog_.launches[l];
    for (Index input = launch.first_input; input < launch.end; ++input) {
      const Index write = link(input, l);
      if (write != none && backlog_.launches[flows[write].launch].is_whole(write))
        flows[input].source = write;
    }
    for (Index output = launch.first_output; output < launch.first_input; ++output) {
      if (const Index write = link(output, l); write != none) flows[write].overwritten_by = l;
      last_writes_[backlog_.place_of(output).block] = output;
    }
  }
}

void Plan::find_needs() {
  for (std::size_t block = 0; block < last_writes_.size(); ++block) {
    Index write = last_writes_[block];
    if (write == none || backlog_.operands[write].life != backlog_.blocks[block].life ||
        backlog_.storages[block]->is_abandoned())
      continue;
    for (; write != none; write = flows[write].previous_write)
      flows[write].is_kept = flows[write].overwritten_by == INT32_MAX;
  }
  is_needed_.resize(backlog_.launches.size());
  for (auto l = static_cast<Index>(is_needed_.size()); l-- > 0;)
    is_needed_[l] = mark_inputs_if_needed(l);
}

bool Plan::mark_inputs_if_needed(Index l) {
  const Launch& launch = backlog_.launches[l];
  if (std::none_of(flows.begin() + launch.first_output, flows.begin() + launch.first_input,
                   [](const Flow& flow) { return flow.is_kept || flow.is_read; }))
    return false;
  for (Index input = launch.first_input; input < launch.end; ++input) {
    if (flows[input].source != none) {
      flows[flows[input].source].is_read = true;
      continue;
    }
    for (Index write = flows[input].previous_write; write != none;
         write = flows[write].previous_write) {
      if (flows[write].overwritten_by >= l &&
          backlog_.overlap(backlog_.operands[write].place, backlog_.operands[input].place))
        flows[write].is_kept = true;
    }
  }
  return true;
}

/// Brings launches over one space together. No two change places if one writes what the other uses.
void Plan::arrange() {
  clusters_.clear();
  sequence_.clear();
  uses_.assign(backlog_.places.size(), {});
  next_in_cluster_.assign(is_needed_.size(), none);
  turns_.assign(is_needed_.size(), none);
  for (Index l = 0; l < std::ssize(is_needed_); ++l) {
    if (!is_needed_[l]) continue;
    const Launch& launch = backlog_.launches[l];
    const Index chosen = turns_[l] = cluster_for(launch);
    Cluster& cluster = clusters_[chosen];
    (cluster.first == none ? cluster.first : next_in_cluster_[cluster.last]) = l;
    cluster.last = l;
    for (Index operand = launch.first_output; operand < launch.end; ++operand) {
      Uses& uses = uses_[backlog_.operands[operand].place];
      if (uses.any == none || clusters_[uses.any].rank < cluster.rank) uses.any = chosen;
      if (operand < launch.first_input) uses.write = chosen;
    }
  }
  order.clear();
  for (const Index cluster : sequence_) {
    for (Index l = clusters_[cluster].first; l != none; l = next_in_cluster_[l]) order.push_back(l);
  }
}

/// That of the last cluster which the launch must not precede; -1 if there is none.
Index Plan::earliest_rank(const Launch& launch) const {
  Index rank = -1;
  for (Index operand = launch.first_output; operand < launch.end; ++operand) {
    const Index own = backlog_.operands[operand].place;
    for (Index place = backlog_.blocks[backlog_.places[own].block].last_place; place != none;
         place = backlog_.places[place].previous) {
      const Index user = operand < launch.first_input ? uses_[place].any : uses_[place].write;
      if (user != none && clusters_[user].rank > rank && backlog_.overlap(own, place))
        rank = clusters_[user].rank;
    }
  }
  return rank;
}

bool Plan::is_smaller_than(std::int64_t numel, Index rank) const {
  const Index space = clusters_[sequence_[rank]].space;
  return space != none && numel < backlog_.spaces[space].numel;
}

/// A launch goes ahead of larger ones, so that it does not part them from those that follow.
Index Plan::add_cluster(Index space, Index earliest, std::int64_t numel) {
  const auto count = static_cast<Index>(sequence_.size());
  Index larger = earliest + 1;
  while (larger < count && !is_smaller_than(numel, larger)) ++larger;
  const Index rank = larger < count ? earliest + 1 : count;
  clusters_.push_back({space, rank, none, none});
  sequence_.insert(sequence_.begin() + rank, static_cast<Index>(clusters_.size() - 1));
  for (Index later = rank + 1; later <= count; ++later) clusters_[sequence_[later]].rank = later;
  return sequence_[rank];
}

/// It comes after all that the launch depends on, so a list's launches are independent.
Index Plan::list_for(const Launch& launch) {
  const Index earliest = earliest_rank(launch);
  for (const Index cluster : std::span(sequence_).subspan(earliest + 1)) {
    if (clusters_[cluster].space == none &&
        backlog_.launches[clusters_[cluster].first].kernel == launch.kernel)
      return cluster;
  }
  return add_cluster(none, earliest, backlog_.spaces[launch.space].numel);
}

Index Plan::cluster_for(const Launch& launch) {
  if (launch.deferral == Deferral::listed) return list_for(launch);
  const Index earliest = earliest_rank(launch), count = static_cast<Index>(sequence_.size());
  const std::int64_t numel = backlog_.spaces[launch.space].numel;
  const auto suits = [&](Index rank) {
    return rank >= 0 && rank < count && clusters_[sequence_[rank]].space == launch.space;
  };
  for (Index input = launch.first_input; input < launch.end && suits(earliest); ++input) {
    const Index source = flows[input].source;
    if (source != none && turns_[flows[source].launch] == sequence_[earliest])
      return sequence_[earliest];
  }
  for (Index rank = count - 1; rank > earliest && !is_smaller_than(numel, rank); --rank) {
    if (suits(rank)) return sequence_[rank];
  }
  for (const Index rank : {earliest, earliest + 1}) {
    if (suits(rank)) return sequence_[rank];
  }
  return add_cluster(launch.space, earliest, numel);
}

Index Plan::end_of_list(Index begin) const {
  for (Index l = order[begin]; l != none; l = next_in_cluster_[l]) ++begin;
  return begin;
}

void Plan::note_loads(Index input) {
  if (const Index maker = recomputed_by(input); maker != none) {
    const Launch& launch = backlog_.launches[maker];
    for (Index own = launch.first_input; own < launch.end; ++own) note_loads(own);
    return;
  }
  const Index place = backlog_.operands[input].place;
  if (std::ranges::find(loaded_, place) == loaded_.end()) loaded_.push_back(place);
}

/// Whether each position of a kernel could run this launch too, before the next position starts.
bool Plan::can_join(Index begin, Index turn) {
  const Launch& launch = backlog_.launches[order[turn]];
  const auto collides = [&](Index a, Index b) {
    return backlog_.places[a].block == backlog_.places[b].block && backlog_.overlap(a, b);
  };
  for (Index input = launch.first_input; input < launch.end; ++input) {
    if (is_forwarded(input, begin)) continue;
    const Index place = backlog_.operands[input].place;
    const auto is_changed = [&](Index output) {
      return collides(backlog_.operands[output].place, place);
    };
    if (flows[input].previous_write != none && recomputed_by(input) == none &&
        std::ranges::any_of(written_, is_changed))
      return false;
    note_loads(input);
  }
  for (Index output = launch.first_output; output < launch.first_input; ++output) {
    const auto [place, life] = backlog_.operands[output];
    const bool is_whole = launch.is_whole(output);
    const auto is_disturbed = [&, own = place](Index other) {
      return !(other == own && is_whole) && collides(other, own);
    };
    // What an earlier life wrote has no reader left, and so is not stored.
    const auto is_rival = [&, own = life](Index other) {
      return backlog_.operands[other].life == own && is_disturbed(backlog_.operands[other].place);
    };
    if (turn != begin &&
        (std::ranges::any_of(loaded_, is_disturbed) ||
         (flows[output].previous_write != none && std::ranges::any_of(written_, is_rival))))
      return false;
    written_.push_back(output);
  }
  return true;
}

/// Of the ends from `preferred` to `other`, the first that leaves the least to be passed on. So a
/// loop is cut at the same point of its body each time, and its kernels recur.
Index Plan::narrowest_cut(Index begin, Index preferred, Index other) const {
  const auto kernel_at = [&](Index turn) { return backlog_.launches[order[turn]].kernel; };
  const auto price_of = [&](Index cut) {
    int transfers = 0;
    for (const Index output : written_) {
      const Flow& flow = flows[output];
      if (turns_[flow.launch] < cut && flow.last_reader >= cut) transfers += flow.is_kept ? 1 : 2;
    }
    return 2 * transfers + (kernel_at(cut) == kernel_at(begin) ? 0 : 1);
  };
  Index best = preferred;
  int lowest_price = price_of(best);
  for (Index cut = preferred; cut != other;) {
    cut += other > preferred ? 1 : -1;
    if (const int price = price_of(cut); price < lowest_price) {
      lowest_price = price;
      best = cut;
    }
  }
  return best;
}

Index Plan::end_of_kernel(Index begin) {
  loaded_.clear();
  written_.clear();
  const Index space = backlog_.launches[order[begin]].space;
  bool is_reduced = false, is_transposed = false;
  std::size_t instructions = 0;
  for (Index turn = begin; turn < std::ssize(order); ++turn) {
    const Launch& launch = backlog_.launches[order[turn]];
    is_reduced = is_reduced || launch.is_reduced;
    is_transposed = is_transposed || launch.is_transposed;
    // A transposed operand would change the order of a sum.
    if (launch.space != space || launch.is_alone() || (is_reduced && is_transposed))
      return std::max(turn, begin + 1);
    const Index middle = (begin + turn) / 2 + 1;
    if (!can_join(begin, turn)) return narrowest_cut(begin, turn, middle);
    instructions += launch.kernel->program.code.size();
    const auto is_written = [&](Index output) { return is_stored(output, turn + 1); };
    if (turn - begin == most_launches || instructions > most_instructions ||
        (loaded_.size() + written_.size() > most_operands &&
         loaded_.size() + std::ranges::count_if(written_, is_written) > most_operands)) {
      if (turn == begin) return begin + 1;
      // In the cache a long kernel gains little, and a short one recurs more, so is compiled
      // sooner.
      return backlog_.spaces[space].numel >= large_space
                 ? narrowest_cut(begin, turn, middle)
                 : narrowest_cut(begin, (3 * begin + turn) / 4 + 1, turn);
    }
  }
  return static_cast<Index>(order.size());
}

}  // namespace spool::detail::fusion
