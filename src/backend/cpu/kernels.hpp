#pragma once

#include "backend/backend.hpp"

// The CPU's kernels; backend.hpp says what each does.

namespace spool::detail::host {

void map(const Launch& launch);
void reduce(Fold fold, const View& in, Lanes lanes, const View& out);
void reduce_segments(Fold fold, const View& in, const View& offsets, const View& out);
void moments(const View& in, const View* weights, Lanes lanes, const View& centres,
             const View& sums);
void scan(const View& in, Lanes lanes, const View& out);
void find_extreme(Fold fold, const View& in, Lanes lanes, const View& out);
void argsort(const View& in, bool descending, const View& out);
void find_true(const View& mask, const View& out);
void sum_exp(const View& in, std::int64_t rows, const View& peaks, const View& sums,
             const View* exps);
void gather(const View& in, Lanes lanes, const Picks& picks, const View& out);
void scatter_add(const View& in, Lanes lanes, const Picks& picks, const View& out);
void matmul(const View& a, const View& b, const View& out, bool accumulate);
/// Every further buffer that oneDNN is handed comes from `scratch`.
void convolve(const Convolution& convolution, Convolution::Part part, const View& input,
              const View& weight, const View& output, Allocator& scratch);
/// Slow, but it needs no library.
void convolve_plainly(const Convolution& convolution, Convolution::Part part, const View& input,
                      const View& weight, const View& output);
void max_pool(const Window& window, const View& in, const View& out, const View& pixels);
void attend(const Attention& task);

}  // namespace spool::detail::host
