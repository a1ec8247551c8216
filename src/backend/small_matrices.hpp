#pragma once

#include "backend/elements.hpp"
#include "backend/task.hpp"

#include <limits>

// Factorisations of one matrix in plain loops, with no workspace. For a small one a library's call
// would cost more than the work, and a GPU gives it one thread.

namespace spool::detail {

/// One matrix of a `task::Factorize`, or the first.
template <class T>
struct Factoring {
  explicit Factoring(const task::Factorize& task)
      : method(task.method),
        n(task.matrices.shape[1]),
        m(task.matrices.shape[2]),
        count(task.sides != nullptr  ? task.sides->shape[1]
              : task.left != nullptr ? task.left->shape[1]
                                     : 0),
        a(task.matrices.as<T>()),
        sides(address(task.sides)),
        values(address(task.values)),
        left(address(task.left)),
        right(address(task.right)),
        status(task.status.as<int>()) {}

  SPOOL_PRIM Factoring at(std::int64_t i) const {
    Factoring one = *this;
    one.a += i * n * m;
    one.status += i;
    if (sides != nullptr) one.sides += i * count * n;
    if (values != nullptr) one.values += i * n;
    if (left != nullptr) one.left += i * count * m;
    if (right != nullptr) one.right += i * n * n;
    return one;
  }

  static T* address(const View* view) { return view != nullptr ? view->as<T>() : nullptr; }

  Factors method;
  std::int64_t n, m;   ///< `a` is n runs of m elements.
  std::int64_t count;  ///< The rows of `sides` or `left`.
  T *a, *sides, *values, *left, *right;
  int* status;
};

/// One matrix of a `task::Substitute`, or the first.
template <class T>
struct Substitution {
  explicit Substitution(const task::Substitute& task)
      : form(task.form),
        n(task.triangles.shape[1]),
        count(task.sides.shape[form.left ? 2 : 1]),
        a(task.triangles.as<T>()),
        sides(task.sides.as<T>()) {}

  SPOOL_PRIM Substitution at(std::int64_t i) const {
    Substitution one = *this;
    one.a += i * n * n;
    one.sides += i * n * count;
    return one;
  }

  TriangleForm form;
  std::int64_t n, count;
  const T* a;
  T* sides;
};

namespace small {

using Index = std::int64_t;
using prelude::abs;
using prelude::copysign;
using prelude::sqrt;

template <class T>
SPOOL_PRIM void swap(T& a, T& b) {
  const T first = a;
  a = b;
  b = first;
}

template <class T>
SPOOL_PRIM void swap_runs(T* a, T* b, Index count, Index step = 1) {
  for (Index i = 0; i < count; ++i) swap(a[i * step], b[i * step]);
}

/// Solves for one right side.
template <class T>
SPOOL_PRIM void substitute(const Substitution<T>& job, Index side) {
  const Index n = job.n, step = job.form.left ? job.count : 1;
  T* const x = job.sides + (job.form.left ? side : side * n);
  const bool by_columns = job.form.transposed == job.form.left;
  const bool backwards = job.form.upper != by_columns;
  const Index down = by_columns ? 1 : n, across = by_columns ? n : 1;
  for (Index turn = 0; turn < n; ++turn) {
    const Index i = backwards ? n - 1 - turn : turn;
    T rest = x[i * step];
    for (Index k = backwards ? i + 1 : 0; k < (backwards ? n : i); ++k)
      rest -= job.a[i * down + k * across] * x[k * step];
    x[i * step] = job.form.unit ? rest : rest / job.a[i * (n + 1)];
  }
}

template <class T>
SPOOL_PRIM int cholesky(T* a, Index n) {
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j <= i; ++j) {
      T rest = a[i * n + j];
      for (Index k = 0; k < j; ++k) rest -= a[i * n + k] * a[j * n + k];
      if (j == i && !(rest > 0)) return static_cast<int>(i + 1);
      a[i * n + j] = j == i ? sqrt(rest) : rest / a[j * n + j];
    }
  }
  return 0;
}

/// Gaussian elimination with partial pivoting.
template <class T>
SPOOL_PRIM int eliminate(T* a, Index n, T* sides, Index count) {
  int status = 0;
  bool is_odd = false;
  for (Index k = 0; k < n; ++k) {
    Index pivot = k;
    for (Index i = k + 1; i < n; ++i) pivot = abs(a[i * n + k]) > abs(a[pivot * n + k]) ? i : pivot;
    is_odd = is_odd != (pivot != k);
    swap_runs(a + k * n + k, a + pivot * n + k, n - k);
    for (Index s = 0; s < count; ++s) swap(sides[s * n + k], sides[s * n + pivot]);
    if (a[k * n + k] == 0) {
      status = status != 0 ? status : static_cast<int>(k + 1);
      continue;
    }
    for (Index i = k + 1; i < n; ++i) {
      const T factor = a[i * n + k] / a[k * n + k];
      for (Index j = k + 1; j < n; ++j) a[i * n + j] -= factor * a[k * n + j];
      for (Index s = 0; s < count; ++s) sides[s * n + i] -= factor * sides[s * n + k];
    }
  }
  for (Index s = 0; s < count; ++s) {
    T* const x = sides + s * n;
    for (Index i = n - 1; i >= 0; --i) {
      for (Index k = i + 1; k < n; ++k) x[i] -= a[i * n + k] * x[k];
      x[i] /= a[i * n + i];
    }
  }
  if (is_odd) a[0] = -a[0];
  return status;
}

/// After LAPACK's LU: folds the sign of its row exchanges into the diagonal.
template <class T>
SPOOL_PRIM void note_exchanges(T* a, const int* pivots, Index n) {
  for (Index k = 0; k < n; ++k) a[0] = pivots[k] != k + 1 ? -a[0] : a[0];
}

/// After LAPACK's Cholesky, which may let NaN pass.
template <class T>
SPOOL_PRIM void check_diagonal(const T* a, Index n, int* status) {
  for (Index k = 0; k < n && *status == 0; ++k)
    *status = a[k * n + k] > 0 ? 0 : static_cast<int>(k + 1);
}

template <class T>
SPOOL_PRIM T largest(const T* x, Index count) {
  T most = 0;
  for (Index i = 0; i < count; ++i) most = prelude::max(most, abs(x[i]));
  return most;
}

template <class T>
SPOOL_PRIM void set_identity(T* x, Index rows, Index columns) {
  for (Index i = 0; i < rows * columns; ++i) x[i] = i / columns == i % columns ? 1 : 0;
}

/// Applies I - tau v v' to x, where v is 1 and then `tail`.
template <class T>
SPOOL_PRIM void reflect(const T* tail, Index length, T tau, T* x) {
  T along = x[0];
  for (Index i = 0; i < length; ++i) along += tail[i] * x[i + 1];
  along *= tau;
  x[0] -= along;
  for (Index i = 0; i < length; ++i) x[i + 1] -= along * tail[i];
}

/// Householder's QR, with the signs that LAPACK gives.
template <class T>
SPOOL_PRIM void triangulate(const Factoring<T>& job) {
  const Index n = job.n, m = job.m;
  for (Index k = 0; k < n; ++k) {
    T* const head = job.a + k * m + k;
    const Index length = m - k - 1;
    job.values[k] = 0;
    if (largest(head + 1, length) == 0) continue;
    const T unit = largest(head, length + 1);  // So that no square is out of range.
    T squares = 0;
    for (Index i = 0; i <= length; ++i) {
      head[i] /= unit;
      squares += head[i] * head[i];
    }
    const T beta = -copysign(sqrt(squares), head[0]);
    job.values[k] = (beta - head[0]) / beta;
    for (Index i = 1; i <= length; ++i) head[i] /= head[0] - beta;
    head[0] = beta * unit;
    for (Index j = k + 1; j < n; ++j) reflect(head + 1, length, job.values[k], job.a + j * m + k);
  }
  set_identity(job.left, job.count, m);
  for (Index k = n - 1; k >= 0; --k) {
    for (Index j = k; j < job.count; ++j)
      reflect(job.a + k * m + k + 1, m - k - 1, job.values[k], job.left + j * m + k);
  }
}

/// A plane rotation.
template <class T>
struct Turn {
  T cosine, sine;

  SPOOL_PRIM void apply(T* x, T* y, Index count, Index step) const {
    for (Index i = 0; i < count * step; i += step) {
      const T first = x[i];
      x[i] = cosine * first - sine * y[i];
      y[i] = sine * first + cosine * y[i];
    }
  }
};

/// Jacobi's method from both sides, on the square at the start of `a`. It turns the rows of `left`
/// with the matrix's rows, and the columns of `right`, if there is one, with its columns.
template <class T>
SPOOL_PRIM int diagonalize(const Factoring<T>& job) {
  constexpr T epsilon = std::numeric_limits<T>::epsilon();
  const Index n = job.n, m = job.m;
  T* const a = job.a;  // Element (i, j) is at j * m + i.
  const T most = largest(a, n * m), unit = most > 0 ? most : 1;
  for (Index i = 0; i < n * m; ++i) a[i] /= unit;
  const auto turn_rows = [&](Turn<T> turn, Index p, Index q) {
    turn.apply(a + p, a + q, n, m);
    turn.apply(job.left + p * m, job.left + q * m, m, 1);
  };
  bool is_diagonal = false;
  for (int sweep = 0; sweep < 100 && !is_diagonal; ++sweep) {
    is_diagonal = true;
    for (Index q = 1; q < n; ++q) {
      for (Index p = 0; p < q; ++p) {
        T &first = a[p * m + p], &last = a[q * m + q], &above = a[q * m + p], &below = a[p * m + q];
        const T negligible = epsilon * (sqrt(abs(first * last)) + epsilon * epsilon);
        if (abs(above) <= negligible && abs(below) <= negligible) continue;
        is_diagonal = false;
        if (job.right != nullptr && above != below) {
          const T radius = prelude::hypot(first + last, above - below);
          turn_rows({(first + last) / radius, (above - below) / radius}, p, q);
        }
        if (above != 0) {
          const T cotangent = (last - first) / (2 * above);
          const T tangent =
              copysign(T{1}, cotangent) / (abs(cotangent) + sqrt(1 + cotangent * cotangent));
          const T cosine = 1 / sqrt(1 + tangent * tangent);
          const T new_first = first - tangent * above, new_last = last + tangent * above;
          const Turn<T> turn{cosine, tangent * cosine};
          turn_rows(turn, p, q);
          turn.apply(a + p * m, a + q * m, n, 1);
          if (job.right != nullptr) turn.apply(job.right + p, job.right + q, n, n);
          first = new_first;
          last = new_last;
        }
        above = below = 0;
      }
    }
  }
  for (Index k = 0; k < n; ++k) job.values[k] = a[k * m + k] * unit;
  return is_diagonal ? 0 : 1;
}

/// Eigenvalues, or if there is a `right` singular values, in their order and with their vectors.
template <class T>
SPOOL_PRIM int find_spectrum(const Factoring<T>& job) {
  const Index n = job.n, m = job.m;
  const bool is_singular = job.right != nullptr;
  if (is_singular) triangulate(job);
  set_identity(is_singular ? job.right : job.left, n, n);
  for (Index j = 0; j < n; ++j) {
    for (Index i = j + 1; i < m; ++i) job.a[j * m + i] = is_singular ? 0 : job.a[i * m + j];
  }
  const int status = diagonalize(job);
  T* const values = job.values;
  for (Index k = 0; is_singular && k < n; ++k) {
    for (Index i = 0; values[k] < 0 && i < m; ++i) job.left[k * m + i] = -job.left[k * m + i];
    values[k] = abs(values[k]);
  }
  for (Index k = 0; k < n; ++k) {
    Index next = k;
    for (Index i = k + 1; i < n; ++i)
      next = (is_singular ? values[i] > values[next] : values[i] < values[next]) ? i : next;
    swap(values[k], values[next]);
    swap_runs(job.left + k * m, job.left + next * m, m);
    if (is_singular) swap_runs(job.right + k, job.right + next, n, n);
  }
  return status;
}

template <class T>
SPOOL_PRIM void factorize(const Factoring<T>& job) {
  int status = 0;
  if (job.method == Factors::cholesky) {
    status = cholesky(job.a, job.n);
  } else if (job.method == Factors::lu) {
    status = eliminate(job.a, job.n, job.sides, job.count);
  } else if (job.method == Factors::qr) {
    triangulate(job);
  } else {
    status = find_spectrum(job);
  }
  *job.status = status;
}

}  // namespace small
}  // namespace spool::detail
