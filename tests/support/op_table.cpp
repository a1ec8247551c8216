#include "support/op_table.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <sstream>

namespace testing {
namespace {

constexpr std::int64_t side = 24;

struct Format {
  int digits;
  int least_exponent;  ///< Of a normal number.
  int most_exponent;
};

Format format_of(DType dtype) {
  if (dtype == float16) return {11, -14, 15};
  if (dtype == bfloat16) return {8, -126, 127};
  return dtype == float32 || dtype == complex64 ? Format{24, -126, 127} : Format{53, -1022, 1023};
}

Real ulp(Real size, Format format) {
  return std::ldexp(1.0L, std::clamp(size == 0 ? format.least_exponent : std::ilogb(size),
                                     format.least_exponent, format.most_exponent) -
                              format.digits + 1);
}

Real rounded(Real value, Format format) {
  if (!std::isfinite(value)) return value;
  const Real result = std::nearbyint(value / ulp(value, format)) * ulp(value, format);
  return std::fabs(result) >= std::ldexp(2.0L, format.most_exponent)
             ? std::copysign(Real(inf), value)
             : result;
}

/// In units in the last place. An approximation may flush a subnormal result.
double error_of(Real actual, std::array<Real, 3> in, DType dtype, const OpRow& row) {
  const Format format = format_of(dtype);
  const Real exact = row.real(in[0], in[1], in[2]);
  const Real nearest = rounded(exact, format);
  const Real floor = row.floor ? row.floor(in[0], in[1], in[2]) : 0;
  if (std::isinf(rounded(2 * floor, format))) return 0;
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) && std::isnan(actual) ? 0 : inf;
  if (actual == nearest && row.ulps == 0 && std::signbit(actual) != std::signbit(nearest))
    return inf;
  if (std::isinf(nearest)) return actual == nearest ? 0 : inf;
  const Real distance = std::fabs(actual - exact);
  const Real least_normal =
      std::ldexp(1.0L, format_of(dtype == float16 ? float32 : dtype).least_exponent);
  if (row.ulps != 0 && std::fabs(exact) < least_normal && distance < least_normal) return 0;
  return static_cast<double>(distance / ulp(std::max(std::fabs(exact), floor), format));
}

double allowed_error(const OpRow& row, DType dtype) {
  // A narrow float rounds twice, and CUDA's own library allows itself more.
  if (format_of(dtype).digits < 24) return row.ulps != 0 ? 0.52 : 0.51;
  return std::max(0.501, row.ulps * (device.is_cuda() ? 4 : 1));
}

std::int64_t wrapped(std::int64_t value, DType dtype) {
  if (dtype == boolean) return value != 0 ? 1 : 0;
  if (dtype == uint8) return static_cast<std::uint8_t>(value);
  const int spare = 64 - 8 * element_size(dtype);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(value) << spare) >> spare;
}

std::vector<Wide> wide_values(const Tensor& x) {
  std::vector<Wide> result;
  if (x.dtype() <= int64) {
    for (const std::int64_t value : x.to_vector<std::int64_t>())
      result.emplace_back(static_cast<Real>(value));
  } else {
    for (const Complex value : x.to_vector<Complex>()) result.emplace_back(value);
  }
  return result;
}

DType result_dtype(const OpRow& row, DType dtype) {
  if (row.result == OpRow::boolean) return boolean;
  if (row.result == OpRow::complex_pair) return dtype == float32 ? complex64 : complex128;
  if (row.result == OpRow::real_part && is_complex(dtype))
    return dtype == complex64 ? float32 : float64;
  return row.floats_integers && dtype <= int64 ? float32 : dtype;
}

bool element_matches(const OpRow& row, DType dtype, std::array<Wide, 3> in, Wide actual) {
  const DType result = result_dtype(row, dtype);
  if (is_complex(dtype) || is_complex(result)) {
    const Wide exact = row.complex(in[0], in[1], in[2]);
    // A power magnifies the rounding of its logarithm.
    const Real gain =
        row.name == "pow" && in[0] != 0.0L ? 1 + std::abs(in[1] * std::log(in[0])) : 1;
    return actual == exact || !std::isfinite(rounded(std::abs(exact), format_of(result))) ||
           std::abs(actual - exact) <= 4 * gain * ulp(std::abs(exact), format_of(result));
  }
  if (dtype <= int64 && result == float32) {
    for (Wide& operand : in) operand = rounded(operand.real(), format_of(float32));
  }
  const auto [x, y, z] = std::array{in[0].real(), in[1].real(), in[2].real()};
  if (result > int64)
    return error_of(actual.real(), {x, y, z}, result, row) <= allowed_error(row, result);
  const int bits = dtype == boolean ? 1 : 8 * element_size(dtype);
  const auto exact =
      row.integer ? row.integer(static_cast<std::int64_t>(x), static_cast<std::int64_t>(y), bits)
                  : static_cast<std::int64_t>(row.real(x, y, z));
  return actual.real() == static_cast<Real>(wrapped(exact, result));
}

/// `side` values: the awkward ones of the dtype, then random ones.
Tensor distinct_values(DType dtype, bool nonzero, std::mt19937& engine) {
  std::normal_distribution<double> normal(0, 3);
  if (dtype <= int64) {
    const std::int64_t top = dtype == boolean ? 1
                                              : std::numeric_limits<std::int64_t>::max() >>
                                                    (64 - 8 * element_size(dtype));
    std::vector<std::int64_t> list{0,  1,  -1, 2,   -2,      3,    7,        -7,
                                   -8, 63, 64, top, top - 1, -top, -top - 1, top / 3};
    while (list.size() < side) list.push_back(std::lround(normal(engine) * 9));
    for (std::int64_t& value : list)
      value = nonzero && wrapped(value, dtype) == 0 ? 5 : wrapped(value, dtype);
    return from_vector(list).to(dtype);
  }
  if (is_complex(dtype)) {
    std::vector<Complex> list{{0, 0}, {1, 0}, {0, -1}, {-2, 2}, {1e-3, 40}};
    while (list.size() < side) list.emplace_back(normal(engine), normal(engine));
    return from_vector(list).to(dtype);
  }
  const Format format = format_of(dtype);
  const double largest = std::ldexp(2 - std::ldexp(1.0, 1 - format.digits), format.most_exponent);
  Values list{0.0,
              -0.0,
              1,
              -1,
              0.5,
              -2.5,
              2,
              25,
              -25,
              1000,
              -1000,
              inf,
              -inf,
              not_a_number,
              largest,
              -largest,
              std::ldexp(1.0, format.least_exponent - 2),
              1e-5};
  while (list.size() < side) list.push_back(normal(engine));
  return from_vector(list).to(dtype);
}

}  // namespace

Tensors samples(const OpRow& row, DType dtype, Device where) {
  std::mt19937 engine(static_cast<unsigned>(dtype));
  const std::size_t arity = ops::find(row.name)->inputs.size();
  // One more column than rows, so that the element count is no multiple of a vector.
  const Shape shape{side - 1, side + 1};
  const Tensor position = arange(shape[0] * shape[1]);
  Tensors inputs;
  for (std::size_t i = 0; i < arity; ++i) {
    const bool is_condition = row.name == "where" && i == 0;
    const Tensor order =
        i == 1 ? floor_divide(position, side) : (position + position * i / 7).to(int64) % side;
    const Tensor list =
        distinct_values(is_condition ? boolean : dtype, row.divides && i == 1, engine);
    inputs.push_back(
        list.index_select(0, i == 0 ? position % side : order).reshape(shape).to(where));
  }
  return inputs;
}

std::string oracle_mismatch(const OpRow& row, const Tensors& inputs, const Tensor& actual) {
  const DType dtype = inputs.back().dtype();
  std::ostringstream problem;
  problem.precision(20);
  if (actual.dtype() != result_dtype(row, dtype)) {
    problem << "dtype " << actual.dtype() << ", expected " << result_dtype(row, dtype);
    return problem.str();
  }
  std::vector<std::vector<Wide>> operands;
  for (const Tensor& input : inputs)
    operands.push_back(wide_values(input.to(cpu).expand(actual.shape())));
  const std::vector<Wide> results = wide_values(actual.to(cpu));
  for (std::size_t i = 0; i < results.size(); ++i) {
    std::array<Wide, 3> in;
    for (std::size_t k = 0; k < operands.size(); ++k) in[k] = operands[k][i];
    if (element_matches(row, dtype, in, results[i])) continue;
    problem << row.name << " of " << in[0] << ' ' << in[1] << ' ' << in[2] << " in " << dtype
            << " gave " << results[i];
    break;
  }
  return problem.str();
}

double worst_error(const OpRow& row, const Tensors& inputs, const Tensor& actual) {
  std::array<Values, 3> in;
  for (std::size_t k = 0; k < in.size(); ++k)
    in[k] = values(inputs[std::min(k, inputs.size() - 1)]);
  const Values results = values(actual);
  double worst = 0;
  for (std::size_t i = 0; i < results.size(); ++i)
    worst =
        std::max(worst, error_of(results[i], {in[0][i], in[1][i], in[2][i]}, actual.dtype(), row));
  return worst;
}

}  // namespace testing
