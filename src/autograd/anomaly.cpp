#include "autograd/record.hpp"

#include <spool/debug.hpp>
#include <spool/operators.hpp>

#include <unordered_set>

namespace spool {
namespace detail {
namespace {

bool has_nan(const View& view) {
  if (!is_differentiable(view.dtype) || view.numel == 0) return false;
  const Unobserved unobserved;
  const Tensor values = make_tensor(view);
  return (values != values).any().item<bool>();  // NOLINT(misc-redundant-expression)
}

bool any_has_nan(const std::vector<Tensor>& tensors) {
  return std::any_of(tensors.begin(), tensors.end(),
                     [](const Tensor& each) { return each.defined() && has_nan(impl(each)); });
}

}  // namespace

/// Blames an op if its results have a NaN and its inputs had none. The inputs of a backward node
/// are gradients alone: 0 times a saved NaN that forward masked out is a fault of backward.
class NanFinder final : public Observer {
 public:
  void begin(std::string_view name, const Pass* pass) override {
    op_ = {.name = std::string(name), .pass = pass};
    if (pass == nullptr) return;
    std::vector<Tensor> gradients = pass->totals();
    for (std::size_t k = 0; k < pass->node().output_count; ++k) gradients.push_back(pass->grad(k));
    op_.was_given_nan = any_has_nan(gradients);
    for (const Slot& slot : pass->node().slots)
      op_.saved_nan = op_.saved_nan || (slot.saved && has_nan(slot.value));
  }

  void allocated(const Tensor& tensor) override {
    if (hold(tensor)) op_.allocated.insert(impl(tensor).storage.get());
  }
  void read(const View& input) override {
    if (in_forward() && !op_.was_given_nan && is_outside(input)) op_.was_given_nan = has_nan(input);
  }
  void wrote(const Tensor& output) override {
    if (hold(output)) op_.written.insert(impl(output).storage.get());
  }
  void returned(const Tensor& result) override {
    const View& view = impl(result);
    if (!is_outside(view)) wrote(result);
  }

  void list_held(Vector<const std::vector<Tensor>*>& lists) override {
    lists.push_back(&op_.tensors);
  }

  void end(bool failed) override {
    Op op = std::exchange(op_, {});
    if (failed || op.was_given_nan) return;
    if (op.pass != nullptr) {
      if (!any_has_nan(op.pass->totals())) return;
      fail(op.name, "backward made a NaN gradient",
           op.saved_nan ? ", and a tensor that forward saved has a NaN" : "");
    }
    for (const Tensor& result : op.take_results()) {
      if (has_nan(impl(result)))
        fail(op.name, "made a NaN, in a result of shape ", result.shape(), " and dtype ",
             result.dtype());
    }
  }

 private:
  struct Op {
    std::string name;
    const Pass* pass = nullptr;
    bool was_given_nan = false;
    bool saved_nan = false;
    std::vector<Tensor> tensors = {};  ///< What may be results, oldest first, each once.
    std::unordered_set<const TensorImpl*> held = {};
    std::unordered_set<const Storage*> allocated = {};
    std::unordered_set<const Storage*> written = {};

    /// The written tensors that someone else can still see, and that are no mere base of one.
    std::vector<Tensor> take_results() {
      std::vector<Tensor> results;
      std::unordered_set<const TensorImpl*> bases;
      for (; !tensors.empty(); tensors.pop_back()) {
        const TensorImpl& tensor = impl(tensors.back());
        const Storage* storage = tensor.storage.get();
        const bool is_seen =
            !tensor.unique() || !(allocated.contains(storage) || storage->unique());
        if (!is_seen || !written.contains(storage) || bases.contains(&tensor)) continue;
        bases.insert(tensor.base.get());
        results.push_back(tensors.back());
      }
      return results;
    }
  };

  bool in_forward() const { return in_op() && op_.pass == nullptr; }
  /// Whether these elements are as they were before the op.
  bool is_outside(const View& view) const {
    return !op_.allocated.contains(view.storage.get()) && !op_.written.contains(view.storage.get());
  }
  bool hold(const Tensor& tensor) {
    if (in_forward() && op_.held.insert(&impl(tensor)).second) op_.tensors.push_back(tensor);
    return in_forward();
  }

  Op op_;
};

}  // namespace detail

DetectAnomaly::DetectAnomaly() : finder_(std::make_unique<detail::NanFinder>()) {}
DetectAnomaly::~DetectAnomaly() = default;

}  // namespace spool
