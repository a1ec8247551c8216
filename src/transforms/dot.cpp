#include "tape/tensor_impl.hpp"
#include "transforms/recipe.hpp"

#include <spool/debug.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <unordered_map>

namespace spool {

using namespace detail;

namespace {

/// `text` as it must stand within a quoted label. Graphviz reads escapes and HTML entities there,
/// and wants valid UTF-8.
std::string escaped(std::string_view text) {
  using nlohmann::json;
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 128; });
  const std::string valid =
      is_ascii ? std::string(text)
               : json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace))
                     .get<std::string>();
  std::string result;
  std::size_t run = 0;
  for (const char c : valid) {
    // Its lexer takes at most 16 KB at a stretch, and joins lines that end in a backslash.
    if (const bool starts_character = (c & 0xC0) != 0x80; ++run > 2048 && starts_character) {
      result += "\\\n";
      run = 0;
    }
    switch (c) {
      case '"': result += "\\\""; break;
      case '\\': result += "\\\\"; break;
      case '\n': result += "\\n"; break;
      case '&': result += "&amp;"; break;
      default: result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result;
}

std::int64_t saved_bytes(const Node& node) {
  std::int64_t bytes = 0;
  for (const Slot& slot : node.slots) {
    const View& view = slot.value;
    if (view.storage && view.numel != 0)
      bytes += std::min(view.numel, view.extent()) * element_size(view.dtype);
  }
  return bytes;
}

std::ostream& describe(std::ostream& out, const View& view) {
  return out << view.shape << ' ' << view.dtype;
}

}  // namespace

std::string to_dot(const std::vector<Tensor>& outputs,
                   const std::vector<std::pair<std::string, Tensor>>& names) {
  std::vector<Edge> roots;
  for (const Tensor& output : outputs) {
    if (const Edge& edge = edge_of(impl(output, "to_dot"))) roots.push_back(edge);
  }
  std::unordered_map<const Node*, std::string> labels;
  for (const auto& [name, tensor] : names) {
    if (const Edge& edge = edge_of(impl(tensor, "to_dot")))
      labels[edge.node.get()] += escaped(name) + "\\n";
  }

  // A segment and its recipe are drawn as one.
  const std::vector<Node*> reached = reachable_nodes(roots);
  std::unordered_map<const Node*, const Node*> segments;
  for (const Node* node : reached) {
    if (is_segment(*node) && recipe_of(*node) != nullptr) segments[recipe_of(*node)] = node;
  }
  const auto with_recipe = [](const Node* node) {
    return is_segment(*node) && recipe_of(*node) != nullptr ? recipe_of(*node) : node;
  };
  const auto drawn_recipe = [&](const Node* node) {
    const Node* recipe = recipe_of(*with_recipe(node));
    return segments.contains(recipe) ? segments[recipe] : recipe;
  };

  std::vector<const Node*> nodes;
  std::unordered_map<const Node*, std::size_t> numbers;
  for (const Node* node : reached) {
    for (; node != nullptr && numbers.emplace(node, nodes.size()).second; node = drawn_recipe(node))
      nodes.push_back(node);
  }

  detail::TextStream dot;
  dot << "digraph tape {\n  node [shape=box];\n";
  for (const Node* node : nodes) {
    const std::size_t number = numbers.at(node);
    const auto label = labels.find(node);
    dot << "  n" << number << " [label=\"" << (label != labels.end() ? label->second : "")
        << escaped(node->name);
    if (const std::int64_t bytes = saved_bytes(*with_recipe(node)))
      dot << "\\nsaves " << bytes << " bytes";
    dot << (node->is_leaf() ? "\", shape=ellipse];\n" : "\"];\n");
    if (const Node* recipe = drawn_recipe(node))
      dot << "  n" << numbers.at(recipe) << " -> n" << number << " [style=dashed];\n";
    for (const Slot& slot : node->slots) {
      const auto source = numbers.find(slot.edge.node.get());
      if (source == numbers.end()) continue;
      dot << "  n" << source->second << " -> n" << number << " [label=\"";
      describe(dot, slot.value) << "\"];\n";
    }
  }
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    const TensorImpl& output = impl(outputs[k]);
    describe(dot << "  out" << k << " [label=\"", output) << "\", shape=plaintext];\n";
    if (output.edge) dot << "  n" << numbers.at(output.edge.node.get()) << " -> out" << k << ";\n";
  }
  dot << "}\n";
  return dot.str();
}

}  // namespace spool
