#pragma once

#include "tape/node.hpp"

#include <functional>

// What users attach to a tensor's gradient.

namespace spool::detail {

struct TensorImpl;

/// It is owned by the node that made the tensor, so it outlives the tensor's handles.
struct Hook {
  std::size_t id;
  std::uint32_t output;
  std::function<Tensor(const Tensor&)> function;
  std::atomic<bool> removed{false};
};

/// A tensor's own record of `register_hook` and `retain_grad`.
struct Attachments {
  std::vector<std::weak_ptr<Hook>> hooks;
  bool retains_grad = false;
};

/// Passes the whole gradient of a node's output through the hooks on it, oldest first.
void call_hooks(const Node& node, std::uint32_t output, Tensor& gradient);

/// Gives a tensor a new history. Its hooks stay with the old one, and `retain_grad` moves along.
void replace_edge(TensorImpl& tensor, Edge edge);

/// Throws unless `gradient` has the shape, dtype and device of `tensor`. `what` names it.
void check_gradient(std::string_view op, std::string_view what, const View& gradient,
                    const View& tensor);

}  // namespace spool::detail
