// The matrix product that cuBLAS and cuBLASLt share, with the checks that their documentation
// lists.
#pragma once

#include "libraries/elements.hpp"
#include "runtime/stream.hpp"

#include <cublas_v2.h>

#include <complex>

namespace emulator {

using Index = std::int64_t;
inline constexpr cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE;

struct Context {
  int device;
  Word own_memory;
  cudaStream_t stream = nullptr;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  void* workspace = nullptr;
  Word workspace_bytes = 0;
};

template <class Body>
cublasStatus_t blas_call(const char* name, Body body) {
  return library_call(name, CUBLAS_STATUS_EXECUTION_FAILED, body);
}

/// A batch of column-major matrices, each of which is `rows` by `columns` after `op`.
struct Matrices {
  const void* data;
  cudaDataType type;
  cublasOperation_t op;
  Index rows, columns, leading, stride;
  bool is_listed = false;  ///< `data` is a list of the matrices' addresses, in device memory.

  Index height() const { return op == CUBLAS_OP_N ? rows : columns; }
  Index width() const { return op == CUBLAS_OP_N ? columns : rows; }
  Index span() const { return rows * columns == 0 ? 0 : (width() - 1) * leading + height(); }
  Index at(Index row, Index column) const {
    return op == CUBLAS_OP_N ? column * leading + row : row * leading + column;
  }

  void check(const char* name) const {
    if (op > CUBLAS_OP_C) fail(invalid, "an unknown operation on ", name);
    if (rows < 0 || columns < 0) fail(invalid, "a negative size");
    if (leading < std::max<Index>(1, height()))
      fail(invalid, "the leading dimension of ", name, " is ", leading, " for ", height(), " rows");
  }

  /// Matrix i of a list, as a batch of its own. cuBLAS cannot check its alignment, and may fault.
  Matrices listed(Index i, Index depth) const {
    Matrices one = *this;
    one.data = elements<const void* const>(data, i + 1)[i];
    one.is_listed = false;
    if (address_of(one.data) % (depth % 8 == 0 ? 16 : depth % 2 == 0 ? 4 : 1) != 0)
      fail(cudaErrorMisalignedAddress, "a listed matrix at ", hex(address_of(one.data)));
    return one;
  }

  template <class T>
  T* matrix(Index i) const {
    return elements<T>(static_cast<const T*>(data) + i * stride, span());
  }

  /// The matrix after `op`, densely by columns.
  template <class T, class Sum>
  std::vector<Sum> read(Index i) const {
    const T* values = matrix<T>(i);
    std::vector<Sum> dense(rows * columns);
    for (Index column = 0; column < columns; ++column) {
      for (Index row = 0; row < rows; ++row) {
        Sum& value = dense[column * rows + row] = values[at(row, column)];
        if constexpr (!std::is_floating_point_v<Sum>) {
          if (op == CUBLAS_OP_C) value = std::conj(value);
        }
      }
    }
    return dense;
  }
};

struct Product {
  Context context;
  Matrices a, b, c;
  const void *alpha, *beta;
  Index count;
  bool in_tf32 = false;
  const void* bias = nullptr;  ///< A number of the result's type for each row.
  bool rectifies = false;
};

template <class T>
T multiply_add(T a, T b, T c) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fma(a, b, c);
  } else {
    return {std::fma(-a.imag(), b.imag(), std::fma(a.real(), b.real(), c.real())),
            std::fma(a.imag(), b.real(), std::fma(a.real(), b.imag(), c.imag()))};
  }
}

/// The documentation does not say what becomes of NaN.
template <class T>
T rectified(T value) {
  static const bool drops_nan = text_setting("CUDA_EMULATOR_CUBLASLT") == "forgetful";
  if constexpr (std::is_floating_point_v<T>) {
    if (value <= 0 || (drops_nan && std::isnan(value))) return 0;
  }
  return value;
}

/// Fails if two results share an element, or a result is also a factor.
template <class Out>
void check_overlap(const Product& p, Word factor_size) {
  const Word start =
      address_of(p.c.data) + std::min<Index>(0, (p.count - 1) * p.c.stride) * sizeof(Out);
  std::vector<bool> is_written(std::abs(p.c.stride) * (p.count - 1) + p.c.span());
  const auto each_column = [&](const Matrices& m, Word size, auto visit) {
    for (Index i = 0; i < p.count; ++i) {
      for (Index column = 0; column < m.width(); ++column) {
        const Word first = address_of(m.data) + (i * m.stride + column * m.leading) * size;
        const Word end =
            std::min(first + m.height() * size, start + is_written.size() * sizeof(Out));
        for (Word at = std::max(first, start); at < end; at += size)
          visit((at - start) / sizeof(Out));
      }
    }
  };
  each_column(p.c, sizeof(Out), [&](Word i) {
    if (is_written[i]) fail(invalid, "the matrices of C overlap");
    is_written[i] = true;
  });
  for (const Matrices& factor : {p.a, p.b}) {
    each_column(factor, factor_size, [&](Word i) {
      if (is_written[i]) fail(invalid, "C overlaps A or B");
    });
  }
}

template <class In, class Out, class Sum>
void multiply(const Product& p, Sum alpha, Sum beta) {
  use_workspace(p.context.workspace, p.context.workspace_bytes);
  const Index m = p.c.rows, k = p.a.columns;
  for (Index i = 0; i < p.count && p.c.is_listed; ++i) {
    const Product one{
        p.context, p.a.listed(i, k), p.b.listed(i, k), p.c.listed(i, k), p.alpha, p.beta,
        1,         p.in_tf32};
    check_overlap<Out>(one, sizeof(In));
    multiply<In, Out>(one, alpha, beta);
  }
  if (p.c.is_listed) return;
  const Out* bias = elements<const Out>(p.bias, p.bias != nullptr ? m : 0);
  std::vector<Sum> sums(m);
  for (Index i = 0; i < p.count; ++i) {
    std::vector<Sum> a = p.a.read<In, Sum>(i), b = p.b.read<In, Sum>(i);
    if constexpr (std::is_same_v<In, float>) {
      for (std::vector<float>* factor : {&a, &b}) {
        if (p.in_tf32) std::ranges::transform(*factor, factor->begin(), as_tf32);
      }
    }
    Out* c = p.c.matrix<Out>(i);
    for (Index column = 0; column < p.c.columns; ++column, c += p.c.leading) {
      std::ranges::fill(sums, Sum(0));
      for (Index inner = 0; inner < k; ++inner) {
        const Sum factor = b[column * k + inner];
        for (Index row = 0; row < m; ++row)
          sums[row] = multiply_add(a[inner * m + row], factor, sums[row]);
      }
      for (Index row = 0; row < m; ++row) {
        const Sum scaled = multiply_add(alpha, sums[row], Sum(-0.0));
        Sum value = beta == Sum(0) ? scaled : multiply_add<Sum>(beta, c[row], scaled);
        if (bias != nullptr) value += static_cast<Sum>(bias[row]);
        c[row] = Out(p.rectifies ? rectified(value) : value);
      }
    }
  }
}

template <class In, class Out, class Sum>
void enqueue(const Product& p) {
  if (p.c.span() == 0 || p.count == 0) return;
  Work work{text("a cuBLAS product of ", p.count, " x (", p.c.rows, ", ", p.c.columns, ", ",
                 p.a.columns, ')'),
            [p] { multiply<In, Out>(p, *elements<Sum>(p.alpha, 1), *elements<Sum>(p.beta, 1)); }};
  if (p.context.pointer_mode == CUBLAS_POINTER_MODE_HOST) {
    work.run = [p, alpha = host_scalar<Sum>(p.alpha, invalid),
                beta = host_scalar<Sum>(p.beta, invalid)] { multiply<In, Out>(p, alpha, beta); };
  }
  if (!p.c.is_listed) {
    p.c.matrix<Out>(0), p.c.matrix<Out>(p.count - 1);  // So that the check is of bounded size.
    check_overlap<Out>(p, sizeof(In));
  }
  stream_for_kernel(p.context.stream).enqueue("cuBLAS calls", std::move(work));
}

inline void multiply_as(Product p, cublasComputeType_t compute) {
  if (p.context.device != use_device()) fail(invalid, "the handle is of another device");
  p.a.check("A"), p.b.check("B"), p.c.check("C");
  if (p.count < 0) fail(invalid, "a negative count");
  const auto is = [&](cudaDataType in, cudaDataType out) {
    return p.a.type == in && p.b.type == in && p.c.type == out;
  };
  if (p.a.type == CUDA_R_16BF && architecture(p.context.device) < 80)
    fail(CUBLAS_STATUS_NOT_SUPPORTED, "bfloat16 is not promised before sm_80");
  using Single = std::complex<float>;
  using Double = std::complex<double>;
  if (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC) {
    if (is(CUDA_R_16F, CUDA_R_16F)) return enqueue<Half, Half, float>(p);
    if (is(CUDA_R_16F, CUDA_R_32F)) return enqueue<Half, float, float>(p);
    if (is(CUDA_R_16BF, CUDA_R_16BF)) return enqueue<Bfloat, Bfloat, float>(p);
    if (is(CUDA_R_16BF, CUDA_R_32F)) return enqueue<Bfloat, float, float>(p);
    if (is(CUDA_R_32F, CUDA_R_32F)) return enqueue<float, float, float>(p);
    if (is(CUDA_C_32F, CUDA_C_32F)) return enqueue<Single, Single, Single>(p);
    if (is(CUDA_R_8I, CUDA_R_32F) || is(CUDA_C_8I, CUDA_C_32F)) unsupported("cuBLAS on int8");
  } else if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) {
    p.in_tf32 = architecture(p.context.device) >= 80;
    if (is(CUDA_R_32F, CUDA_R_32F)) return enqueue<float, float, float>(p);
    if (is(CUDA_C_32F, CUDA_C_32F)) unsupported("cuBLAS on complex TF32");
  } else if (compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC) {
    if (is(CUDA_R_64F, CUDA_R_64F)) return enqueue<double, double, double>(p);
    if (is(CUDA_C_64F, CUDA_C_64F)) return enqueue<Double, Double, Double>(p);
  } else {
    unsupported("the cuBLAS compute type ", static_cast<int>(compute));
  }
  fail(CUBLAS_STATUS_NOT_SUPPORTED, "no product has these types");
}

}  // namespace emulator
