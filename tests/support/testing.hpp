#pragma once

#include <spool/spool.hpp>

#include <complex>
#include <filesystem>
#include <functional>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

namespace testing {

using namespace spool;
using Complex = std::complex<double>;
using Values = std::vector<double>;
using Tensors = std::vector<Tensor>;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr std::array every_dtype{boolean, uint8,    int8,    int16,   int32,     int64,
                                        float16, bfloat16, float32, float64, complex64, complex128};

/// The device under test.
inline Device device;

inline TensorOptions on(DType dtype, bool requires_grad = false) {
  return {dtype, device, requires_grad};
}
inline Tensor make(const detail::Literal& values, DType dtype = float64) {
  return tensor(values, on(dtype));
}
inline Tensor leaf(const detail::Literal& values, DType dtype = float64) {
  return tensor(values, on(dtype, true));
}
inline Values values(const Tensor& x) { return x.to_vector<double>(); }

/// The parts as a stream prints them, with every digit.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.precision(17);
  (out << ... << parts);
  return out.str();
}

/// What the checks below give when all is well. Comparing with it makes Catch2 print the problem.
inline const std::string no_problem;

/// Empty if the shapes match and each element is within `tolerance`, relative to its size; NaN
/// matches NaN. Otherwise the first difference, in words. As sums may cancel, an element counts as
/// no smaller than the mean size of those that are not zero, or than 1 if that is less.
/// Where a whole result may cancel, `terms` is the least size to count.
std::string difference(const Tensor& actual, const Tensor& expected, double tolerance = 0,
                       double terms = 0);
/// As above, for the elements in row-major order. Against zeros alone, the tolerance is absolute.
std::string difference(const Tensor& actual, const Values& expected, double tolerance = 0,
                       double terms = 0);
/// As above with no tolerance, where the dtypes and the signs of zeros must match too.
std::string bitwise_difference(const Tensor& actual, const Tensor& expected);

/// Empty if `action`, then a synchronisation, throws an Error whose message has all of `words`.
std::string error_mismatch(const std::function<void()>& action,
                           const std::vector<std::string>& words);

using Function = std::function<Tensor(const Tensors&)>;
/// Empty if the first and, for `order` 2, second derivatives of `function` match finite
/// differences. Inputs that are float64 or complex128 are varied.
std::string gradient_mismatch(const Function& function, const Tensors& inputs, int order = 2);

/// The most that tensors held at once while `action` ran, beyond what they held before.
inline std::int64_t peak_bytes_of(const std::function<void()>& action) {
  reset_peak_memory_stats(device);
  const std::int64_t before = memory_stats(device).live_bytes;
  action();
  return memory_stats(device).peak_bytes - before;
}

/// Sets the default dtype for a scope.
struct DefaultDtype {
  explicit DefaultDtype(DType dtype) { set_default_dtype(dtype); }
  DefaultDtype(const DefaultDtype&) = delete;
  DefaultDtype& operator=(const DefaultDtype&) = delete;
  ~DefaultDtype() { set_default_dtype(float32); }
};

/// Ways to hold the same values in memory.
enum class Layout { packed, reversed_dims, every_other, unaligned };
inline constexpr std::array every_layout{Layout::packed, Layout::reversed_dims, Layout::every_other,
                                         Layout::unaligned};
Tensor laid_out(const Tensor& x, Layout layout);

/// A folder that is removed with its content.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(const std::string& name) const { return path_ / name; }
  /// Makes a file, and returns its path.
  std::string write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::string& path);

}  // namespace testing

#define CHECK_CLOSE(...) CHECK(testing::difference(__VA_ARGS__) == no_problem)
#define CHECK_SAME_BITS(...) CHECK(testing::bitwise_difference(__VA_ARGS__) == no_problem)
#define CHECK_GRADIENTS(...) CHECK(testing::gradient_mismatch(__VA_ARGS__) == no_problem)
/// The statement throws a spool::Error that has each of the following words.
#define CHECK_FAILS(statement, ...) \
  CHECK(testing::error_mismatch([&] { statement; }, {__VA_ARGS__}) == no_problem)
