#include "backend/cuda/launch.cuh"
#include "backend/small_matrices.hpp"

namespace spool::detail::gpu {
namespace {

template <class T>
void factorize_as(const Stream& stream, const task::Factorize& task) {
  const Factoring<T> first(task);
  for_each(stream, task.matrices.shape[0],
           [=] __device__(std::int64_t i) { small::factorize(first.at(i)); });
}

template <class T>
void substitute_as(const Stream& stream, const task::Substitute& task) {
  const Substitution<T> first(task);
  for_each(stream, task.sides.shape[0] * first.count, [=] __device__(std::int64_t i) {
    small::substitute(first.at(i / first.count), i % first.count);
  });
}

template <class T>
void conclude_as(const Stream& stream, const task::Factorize& task, const int* pivots) {
  const Factoring<T> first(task);
  for_each(stream, task.matrices.shape[0], [=] __device__(std::int64_t i) {
    const Factoring<T> job = first.at(i);
    if (job.method == Factors::cholesky) return small::check_diagonal(job.a, job.n, job.status);
    small::note_exchanges(job.a, pivots + i * job.n, job.n);
  });
}

}  // namespace

void run(const Stream& stream, const task::Factorize& task) {
  (task.matrices.dtype == DType::float32 ? factorize_as<float> : factorize_as<double>)(stream,
                                                                                       task);
}

void run(const Stream& stream, const task::Substitute& task) {
  (task.sides.dtype == DType::float32 ? substitute_as<float> : substitute_as<double>)(stream, task);
}

void conclude(const Stream& stream, const task::Factorize& task, const int* pivots) {
  (task.matrices.dtype == DType::float32 ? conclude_as<float> : conclude_as<double>)(stream, task,
                                                                                     pivots);
}

}  // namespace spool::detail::gpu
