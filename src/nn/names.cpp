#include "nn/names.hpp"

#include "io/source.hpp"

#include <spool/tensor_map.hpp>

#include <algorithm>
#include <numeric>

namespace spool {
namespace {

/// Levenshtein's, of the ends of long names.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  for (std::string_view* text : {&a, &b})
    text->remove_prefix(text->size() - std::min<std::size_t>(text->size(), 200));
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j)
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)}));
  }
  return row.back();
}

}  // namespace

void detail::refuse_name(std::string_view op, std::string_view kind, const std::string& name,
                         const std::vector<std::string>& known) {
  const auto nearest = std::ranges::min_element(
      known, {}, [&](const std::string& each) { return edit_distance(name, each); });
  fail(op, "there is no ", kind, " named ", excerpt(name),
       known.empty() ? ", nor any other" : "; the nearest is " + excerpt(*nearest));
}

template <>
Tensor look_up(const TensorMap& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found != tensors.end() ? found->second : detail::named("look_up", "tensor", name, tensors);
}

}  // namespace spool
