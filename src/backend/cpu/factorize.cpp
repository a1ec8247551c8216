// Factorisations and triangular systems: by LAPACK, or in plain loops if they are small.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/open_blas.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/small_matrices.hpp"

#include <cmath>
#include <mutex>

namespace spool::detail::host {
namespace {

/// Calls LAPACK, whose routines are Fortran's: they take addresses, and at the end the length of
/// each string.
template <class T>
class Lapack {
 public:
  explicit Lapack(const OpenBlas& blas) : blas_(blas) {}

  /// Gives the routine's `info`, which it appends to the arguments.
  template <class... Args>
  int operator()(std::string_view routine, Args... args) const {
    const std::string name = (std::is_same_v<T, float> ? 's' : 'd') + std::string(routine) + '_';
    const auto function =
        reinterpret_cast<void (*)(decltype(address(args))..., int*, std::size_t, std::size_t)>(
            blas_.find(name.c_str()));
    int info = 0;
    function(address(args)..., &info, 1, 1);
    return info;
  }

 private:
  template <class Arg>
  static auto address(Arg& arg) {
    if constexpr (std::is_pointer_v<Arg>) {
      return arg;
    } else {
      return &arg;
    }
  }

  const OpenBlas& blas_;
};

template <class T>
class Buffer {
 public:
  explicit Buffer(std::int64_t count)
      : storage_(Storage::allocate(cpu_backend().allocator(), count * sizeof(T))) {}
  T* get() const { return reinterpret_cast<T*>(storage_->data()); }

 private:
  Ref<Storage> storage_;
};

/// Runs `call(work, length)` to learn the length that it wants, and then with that.
template <class T>
int with_workspace(const auto& call) {
  T wanted = 0;
  call(&wanted, -1);
  const double length = wanted * (1 + 1e-6) + 1;  // A float may have rounded it down.
  if (length > INT32_MAX) fail("linalg", "the matrix is too large for LAPACK's 32-bit sizes");
  return call(Buffer<T>(std::llround(length)).get(), static_cast<int>(length));
}

/// LAPACK goes by columns, so a matrix that lies by rows is its transpose.
template <class T>
void factorize_with(const Lapack<T>& lapack, const Factoring<T>& job) {
  const auto n = static_cast<int>(job.n), m = static_cast<int>(job.m),
             count = static_cast<int>(job.count);
  int& status = *job.status;
  if (job.method == Factors::cholesky) {
    status = lapack("potrf", 'U', n, job.a, n);
    small::check_diagonal(job.a, n, &status);
  } else if (job.method == Factors::lu) {
    const Buffer<int> pivots(n);
    status = lapack("getrf", n, n, job.a, n, pivots.get());
    if (count != 0) lapack("getrs", 'T', n, count, job.a, n, pivots.get(), job.sides, n);
    small::note_exchanges(job.a, pivots.get(), n);
  } else if (job.method == Factors::qr) {
    with_workspace<T>([&](T* work, int length) {
      return lapack("geqrf", m, n, job.a, m, job.values, work, length);
    });
    std::copy_n(job.a, job.n * m, job.left);
    status = with_workspace<T>([&](T* work, int length) {
      return lapack("orgqr", m, count, n, job.left, m, job.values, work, length);
    });
  } else if (job.method == Factors::eigen) {
    std::copy_n(job.a, job.n * n, job.left);
    const int integers = 3 + 5 * n;
    status = with_workspace<T>([&](T* work, int length) {
      return lapack("syevd", 'V', 'U', n, job.left, n, job.values, work, length,
                    Buffer<int>(integers).get(), integers);
    });
  } else {
    status = with_workspace<T>([&](T* work, int length) {
      return lapack("gesdd", count == n ? 'S' : 'A', m, n, job.a, m, job.values, job.left, m,
                    job.right, n, work, length, Buffer<int>(8 * job.n).get());
    });
  }
}

/// Calls `solve(blas, i)` for each matrix of a batch. False if OpenBLAS cannot run now.
bool each_with_library(std::int64_t batch, std::int64_t cost, const auto& solve) {
  const int threads = library_threads(batch * cost);
  std::exception_ptr thrown;
  std::once_flag first;
  const auto run = [&](const OpenBlas& blas, bool shared) {
    const auto some = [&](std::int64_t begin, std::int64_t end) {
      try {
        for (std::int64_t i = begin; i < end; ++i) solve(blas, i);
      } catch (...) {
        std::call_once(first, [&] { thrown = std::current_exception(); });
      }
    };
    if (!shared) return some(0, batch);
    parallel_for(batch, cost, [&](std::int64_t begin, std::int64_t end) {
      const ExactThreads alone(1);
      some(begin, end);
    });
  };
  const bool has_run = with_open_blas(threads, threads > 1 && batch >= threads, std::cref(run));
  if (thrown) std::rethrow_exception(thrown);
  return has_run;
}

template <class T>
void factorize_as(const task::Factorize& task) {
  const Factoring<T> first(task);
  const bool is_spectral = first.method >= Factors::eigen;
  const std::int64_t batch = task.matrices.shape[0];
  const std::int64_t cost = first.n * first.m * (first.n + first.count) * (is_spectral ? 16 : 1);
  if (first.method <= Factors::lu && batch >= 4 &&
      first.n * std::max(first.n, first.count) <= small_matrix) {
    constexpr std::int64_t run = 16;  // Whole vectors on every target.
    return parallel_for(
        ceil_div(batch, run), run * cost, [&](std::int64_t begin, std::int64_t end) {
          loops().small_factors[task.matrices.dtype](task, begin * run, std::min(end * run, batch));
        });
  }
  const bool is_small = first.n <= (is_spectral ? 6 : 16) && cost <= 16 << 10;
  if (!is_small && each_with_library(batch, cost, [&](const OpenBlas& blas, std::int64_t i) {
        factorize_with(Lapack<T>(blas), first.at(i));
      }))
    return;
  parallel_for(batch, 4 * cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) small::factorize(first.at(i));
  });
}

template <class T>
void substitute_as(const task::Substitute& task, auto OpenBlas::*trsm) {
  const Substitution<T> first(task);
  const std::int64_t batch = task.sides.shape[0], cost = first.n * first.n * first.count;
  const auto solve = [&](const OpenBlas& blas, std::int64_t i) {
    const Substitution<T> job = first.at(i);
    const auto rows = static_cast<int>(task.sides.shape[1]),
               columns = static_cast<int>(task.sides.shape[2]);
    (blas.*trsm)(CblasRowMajor, job.form.left ? CblasLeft : CblasRight,
                 job.form.upper ? CblasUpper : CblasLower,
                 job.form.transposed ? CblasTrans : CblasNoTrans,
                 job.form.unit ? CblasUnit : CblasNonUnit, rows, columns, 1, job.a,
                 static_cast<int>(job.n), job.sides, columns);
  };
  if (cost > 1024 && each_with_library(batch, cost, solve)) return;
  parallel_for(batch * first.count, 4 * first.n * first.n,
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i)
                   small::substitute(first.at(i / first.count), i % first.count);
               });
}

}  // namespace

void run(const task::Factorize& task) {
  (task.matrices.dtype == float32 ? factorize_as<float> : factorize_as<double>)(task);
}

void run(const task::Substitute& task) {
  if (task.sides.dtype == float32) return substitute_as<float>(task, &OpenBlas::cblas_strsm);
  substitute_as<double>(task, &OpenBlas::cblas_dtrsm);
}

}  // namespace spool::detail::host
