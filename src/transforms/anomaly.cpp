#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "tape/pass.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/debug.hpp>
#include <spool/operators.hpp>

#include <algorithm>
#include <unordered_set>

namespace spool {
namespace detail {
namespace {

bool has_nan(const View& view) {
  if (!is_differentiable(view.dtype) || view.numel == 0) return false;
  const Unobserved unobserved;
  const Tensor values = make_tensor(all_samples(view, axes_of(view)));
  return (values != values).any().item<bool>();  // NOLINT(misc-redundant-expression)
}

bool any_has_nan(std::span<const Tensor> tensors) {
  return std::ranges::any_of(
      tensors, [](const Tensor& each) { return each.defined() && has_nan(impl(each)); });
}

}  // namespace

/// Blames an op if its results have a NaN and its inputs had none. The inputs of a backward node
/// are gradients alone: 0 times a saved NaN that forward masked out is a fault of backward.
class NanFinder final : public Observer {
 public:
  void begin(std::string_view name, const Pass* pass) override {
    op_ = {.name = std::string(name), .pass = pass};
    if (pass == nullptr) return;
    op_.was_given_nan = any_has_nan(pass->totals()) || any_has_nan(pass->grads());
    for (const Slot& slot : pass->node().slots)
      op_.saved_nan = op_.saved_nan || (slot.saved && has_nan(slot.value));
  }

  void allocated(const View& tensor) override { wrote(tensor); }
  void wrote(const View& output) override {
    if (suspects_forward()) op_.own.insert(output.storage.get());
  }
  void read(const View& input) override {
    if (suspects_forward() && !op_.own.contains(input.storage.get()))
      op_.was_given_nan = has_nan(input);
  }

  void returned(const Tensor& result) override {
    const View& view = impl(result);
    if (depth() == 1 && suspects_forward() && op_.own.contains(view.storage.get()) && has_nan(view))
      fail(op_.name, "made a NaN, in a result of shape ", view.shape, " and dtype ", view.dtype);
  }

  void end() override {
    if (op_.pass != nullptr && !op_.was_given_nan && any_has_nan(op_.pass->totals()))
      fail(op_.name, "backward made a NaN gradient",
           op_.saved_nan ? ", and a tensor that forward saved has a NaN" : "");
  }

 private:
  struct Op {
    std::string name;
    const Pass* pass = nullptr;
    bool was_given_nan = false;
    bool saved_nan = false;
    std::unordered_set<const Storage*> own = {};  ///< What it allocated or wrote.
  };

  bool suspects_forward() const {
    return depth() != 0 && op_.pass == nullptr && !op_.was_given_nan;
  }

  Op op_;
};

}  // namespace detail

DetectAnomaly::DetectAnomaly() : finder_(std::make_unique<detail::NanFinder>()) {}
DetectAnomaly::~DetectAnomaly() = default;

}  // namespace spool
