#include "tape/mapping.hpp"
#include "transforms/common.hpp"

#include <spool/indexing.hpp>
#include <spool/vmap.hpp>

namespace spool::detail {
namespace {

constexpr std::string_view op = "vmap";

template <class Dim>
std::vector<Dim> for_each_of(const ForEachTensor<Dim>& setting, std::size_t count,
                             std::string_view name, std::string_view what) {
  if (!setting.is_list) return std::vector<Dim>(count, setting.dims[0]);
  if (setting.dims.size() != count)
    fail(op, name, " has ", setting.dims.size(), " entries, but there are ", count, " ", what);
  return setting.dims;
}

/// The results with the samples first. Those of `arguments` that are `mapped` have them first too.
Tensors run_once(const OfTensors& function, Tensors arguments, const std::vector<bool>& mapped,
                 std::int64_t size, Randomness randomness) {
  const MappedCall call(size, randomness == Randomness::error
                                  ? std::nullopt
                                  : std::optional(randomness == Randomness::different));
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (mapped[i]) arguments[i] = split_samples(arguments[i], call.axis, true);
  }
  Tensors results = defined_outputs(op, function, arguments);
  for (Tensor& result : results) {
    // The stack is no view on the tape, so no other tensor that is in use may have its memory.
    const Storage& memory = memory_behind(impl(result));
    const bool is_seen = std::any_of(results.data(), &result, [&](const Tensor& earlier) {
      return &memory_behind(impl(earlier)) == &memory;
    });
    result = join_samples(result, call.axis);
    if (is_seen || memory.is_borrowed() || memory.birth() < call.axis.id || !impl(result).dense())
      result = result.clone();
  }
  return results;
}

}  // namespace

Tensors run_mapped(const OfTensors& function, const Tensors& arguments,
                   const VmapOptions& options) {
  const auto in_dims = for_each_of(options.in_dims, arguments.size(), "in_dims", "arguments");
  Tensors inputs = arguments;
  std::vector<bool> mapped(inputs.size());
  std::optional<std::int64_t> size;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!in_dims[i]) continue;
    const std::int64_t rank = std::ssize(impl(inputs[i], op).shape), dim = *in_dims[i];
    if (dim < -rank || dim >= rank)
      fail(op, "argument ", i, " has shape ", inputs[i].shape(), ", and so no dimension ", dim,
           " to map over; std::nullopt in in_dims passes it whole");
    inputs[i] = moved_dim(inputs[i], wrap_dim(op, dim, rank), 0);
    if (size && *size != inputs[i].size(0))
      fail(op, "argument ", i, " has ", inputs[i].size(0), " samples, and an earlier one ", *size);
    size = inputs[i].size(0);
    mapped[i] = true;
  }
  if (!size) fail(op, "there is no argument to map over");
  const std::int64_t chunk = options.chunk_size.value_or(INT64_MAX);
  if (chunk < 1) fail(op, "chunk_size must be positive, not ", chunk);
  if (chunk < *size && options.randomness == Randomness::same)
    fail(op, "chunks cannot share random numbers; draw them first, and pass them whole");

  Tensors results;
  if (chunk >= *size) {
    results = run_once(function, inputs, mapped, *size, options.randomness);
  } else {
    std::vector<Tensors> parts;
    for (std::int64_t start = 0; start < *size; start += chunk) {
      const std::int64_t count = std::min(chunk, *size - start);
      Tensors some = inputs;
      for (std::size_t i = 0; i < some.size(); ++i) {
        if (mapped[i]) some[i] = some[i].slice(0, start, start + count);
      }
      Tensors found;
      try {
        found = run_once(function, some, mapped, count, options.randomness);
      } catch (const Error& error) {
        if (start == 0) throw;
        fail(op, "counting from sample ", start, ", where its chunk starts: ", error.what());
      }
      if (start != 0 && found.size() != parts.size())
        fail(op, "the function gave another number of results for another chunk");
      parts.resize(found.size());
      for (std::size_t k = 0; k < found.size(); ++k) parts[k].push_back(found[k]);
    }
    for (const Tensors& each : parts) results.push_back(cat(each));
  }
  const auto out_dims = for_each_of(options.out_dims, results.size(), "out_dims", "results");
  for (std::size_t k = 0; k < results.size(); ++k) {
    results[k] = as_result(moved_dim(results[k], 0, wrap_dim(op, out_dims[k], results[k].dim())));
  }
  return results;
}

}  // namespace spool::detail
