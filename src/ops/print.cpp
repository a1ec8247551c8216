#include "core/check.hpp"

#include <spool/tensor.hpp>

#include <algorithm>
#include <cmath>
#include <iomanip>

namespace spool {
namespace {

constexpr std::int64_t most_in_full = 1000;
constexpr std::int64_t edge_items = 3;

class Printer {
 public:
  Printer(const Tensor& tensor, std::streamsize precision)
      : elides_(tensor.numel() > most_in_full), precision_(precision) {
    visit(tensor, 0);
  }

  /// The text, with each element padded to the width of the widest.
  void write(std::ostream& out) const {
    std::size_t width = 0;
    for (const std::string& element : elements_) width = std::max(width, element.size());
    for (std::size_t i = 0; i < elements_.size(); ++i)
      out << gaps_[i] << std::string(width - elements_[i].size(), ' ') << elements_[i];
    out << gaps_.back();
  }

 private:
  void visit(const Tensor& tensor, std::int64_t depth) {
    if (tensor.dim() == 0) {
      elements_.push_back(format(tensor));
      gaps_.emplace_back();
      return;
    }
    const std::int64_t size = tensor.numel() == 0 ? 0 : tensor.size(0);
    const std::string new_line = std::string(tensor.dim() > 2 ? ",\n\n" : ",\n") +
                                 std::string(std::string_view("tensor([").size() + depth, ' ');
    const std::string separator = tensor.dim() == 1 ? ", " : new_line;
    gaps_.back() += '[';
    for (std::int64_t i = 0; i < size; ++i) {
      constexpr std::int64_t per_line = 10;
      if (i != 0) gaps_.back() += !elides_ && i % per_line == 0 ? new_line : separator;
      if (elides_ && i == edge_items && size > 2 * edge_items) {
        gaps_.back() += "..." + separator;
        i = size - edge_items;
      }
      visit(tensor[i], depth + 1);
    }
    gaps_.back() += ']';
  }

  std::string format(const Tensor& element) const {
    if (element.dtype() == boolean) return element.item<bool>() ? "true" : "false";
    if (is_integer(element.dtype())) return std::to_string(element.item<std::int64_t>());
    const auto value = element.item<std::complex<double>>();
    const auto unsigned_nan = [](double part) { return std::isnan(part) ? std::abs(part) : part; };
    detail::TextStream text;
    text << std::setprecision(static_cast<int>(precision_)) << unsigned_nan(value.real());
    if (is_complex(element.dtype())) text << std::showpos << unsigned_nan(value.imag()) << 'i';
    return text.str();
  }

  bool elides_;
  std::streamsize precision_;
  std::vector<std::string> elements_;
  std::vector<std::string> gaps_{""};  ///< What stands before each element, and after the last.
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "tensor(undefined)";
  const Printer printer(tensor.numel() > most_in_full ? tensor.detach() : tensor.detach().to(cpu),
                        out.precision());
  out << "tensor(";
  printer.write(out);
  return out << ", shape=" << tensor.shape() << ", dtype=" << tensor.dtype()
             << ", device=" << tensor.device()
             << (tensor.requires_grad() ? ", requires_grad)" : ")");
}

}  // namespace spool
