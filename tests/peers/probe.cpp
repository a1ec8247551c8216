// Answers probe.py. A request is "name attributes (key value)... inputs tensor...", and a tensor is
// "dtype rank sizes... values...", each value a real and an imaginary part. An answer is one line:
// the result and the inputs' gradients, parted by ";", or "error" and the message.
#include <spool/paddle.hpp>

#include <iostream>
#include <map>

namespace {

using spool::Tensor;

template <class T = std::string>
T next() {
  T value{};
  std::cin >> value;
  return value;
}

double next_real() { return std::strtod(next().c_str(), nullptr); }

Tensor read_tensor() {
  const std::string name = next();
  auto dtype = spool::boolean;
  while (to_string(dtype) != name) dtype = static_cast<spool::DType>(static_cast<int>(dtype) + 1);
  std::vector<std::int64_t> shape(next<std::size_t>());
  std::size_t count = 1;
  for (std::int64_t& size : shape) count *= size = next<std::int64_t>();
  std::vector<std::complex<double>> values(count);
  for (auto& value : values) value = {next_real(), next_real()};
  return spool::from_vector(values, shape,
                            {.dtype = dtype, .requires_grad = dtype >= spool::float16});
}

void write_tensor(const Tensor& x) {
  std::cout << x.dtype() << ' ' << x.dim();
  for (const std::int64_t size : x.shape()) std::cout << ' ' << size;
  for (const auto value : x.to_vector<std::complex<double>>())
    std::cout << ' ' << value.real() << ' ' << value.imag();
}

Tensor apply(const std::string& name, const std::vector<Tensor>& x,
             const spool::ops::Attributes& attributes) {
  namespace paddle = spool::paddle;
  static const std::map<std::string, Tensor (*)(const Tensor&, const Tensor&, int)> comparisons{
      {"paddle.less_than", paddle::less_than},
      {"paddle.less_equal", paddle::less_equal},
      {"paddle.greater_than", paddle::greater_than},
      {"paddle.greater_equal", paddle::greater_equal},
      {"paddle.equal", paddle::equal},
      {"paddle.not_equal", paddle::not_equal}};
  return comparisons.contains(name) ? comparisons.at(name)(x.at(0), x.at(1), -1)
                                    : spool::ops::call(name, x, attributes);
}

void answer(const std::string& name) {
  spool::ops::Attributes attributes;
  for (auto count = next<int>(); count > 0; --count) {
    const std::string key = next();
    attributes[key] = next_real();
  }
  std::vector<Tensor> inputs(next<std::size_t>());
  for (Tensor& input : inputs) input = read_tensor();
  const Tensor out = apply(name, inputs, attributes);
  // The result's gradient is 1, 2, 3, 1, 2, 3 and so on.
  if (out.requires_grad()) out.backward((spool::arange(out.numel()) % 3 + 1).reshape(out.shape()));
  write_tensor(out);
  for (const Tensor& input : inputs) {
    if (out.requires_grad() && input.requires_grad())
      write_tensor((std::cout << ';', input.grad().defined() ? input.grad() : zeros_like(input)));
  }
}

}  // namespace

int main() {
  std::cout.precision(17);
  for (const auto& op : spool::ops::all()) std::cout << op.name << ' ';
  for (std::string name; std::cout << std::endl, std::cin >> name;) {
    try {
      answer(name);
    } catch (const spool::Error& error) {
      std::cout << "error " << error.what();
    }
  }
}
