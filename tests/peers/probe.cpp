// Answers compare.py. Each line of input is "name dtype axis count" and then that many tensors, as
// "rank sizes... values...". Each line of output is the result and the gradients of its sum, in
// that form and parted by ";".
#include <spool/paddle.hpp>

#include <iostream>
#include <map>

namespace {

using spool::Tensor;

Tensor read_tensor(spool::DType dtype) {
  std::size_t count = 1;
  std::size_t rank = 0;
  std::cin >> rank;
  std::vector<std::int64_t> shape(rank);
  for (std::int64_t& size : shape) count *= (std::cin >> size, size);
  std::vector<double> values(count);
  std::string word;
  for (double& value : values) value = std::stod((std::cin >> word, word));
  return spool::from_vector(values, shape,
                            {.dtype = dtype, .requires_grad = is_floating_point(dtype)});
}

void write_tensor(const Tensor& x) {
  std::cout << x.dim();
  for (const std::int64_t size : x.shape()) std::cout << ' ' << size;
  for (const double value : x.to_vector<double>()) std::cout << ' ' << value;
}

Tensor apply(const std::string& name, const std::vector<Tensor>& x, int axis) {
  namespace paddle = spool::paddle;
  static const std::map<std::string, Tensor (*)(const Tensor&, const Tensor&, int)> comparisons{
      {"paddle.less_than", paddle::less_than},
      {"paddle.less_equal", paddle::less_equal},
      {"paddle.greater_than", paddle::greater_than},
      {"paddle.greater_equal", paddle::greater_equal},
      {"paddle.equal", paddle::equal},
      {"paddle.not_equal", paddle::not_equal}};
  if (comparisons.contains(name)) return comparisons.at(name)(x.at(0), x.at(1), axis);
  return axis == -1 ? spool::ops::call(name, x) : spool::ops::call(name, x, {{"axis", axis}});
}

}  // namespace

int main() {
  const std::map<std::string, spool::DType> dtypes{{"int32", spool::int32},
                                                   {"int64", spool::int64},
                                                   {"float32", spool::float32},
                                                   {"float64", spool::float64}};
  std::cout.precision(17);
  std::string name;
  std::string dtype;
  for (int axis = 0, count = 0; std::cin >> name >> dtype >> axis >> count;
       std::cout << std::endl) {
    std::vector<Tensor> inputs(count);
    for (Tensor& input : inputs) input = read_tensor(dtypes.at(dtype));
    const Tensor out = apply(name, inputs, axis);
    write_tensor(out);
    if (!out.requires_grad()) continue;
    for (const Tensor& gradient : spool::grad({out.sum()}, inputs))
      write_tensor((std::cout << ';', gradient));
  }
}
