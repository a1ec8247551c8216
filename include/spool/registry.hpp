#pragma once

#include <spool/tensor.hpp>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace spool::ops {

/// One tensor that an op takes.
struct Input {
  std::string_view name;
  std::string_view doc;
};

/// One number that configures an op.
struct Attribute {
  std::string_view name;
  double default_value = 0;
  std::string_view doc;
};

/// A change to an op's definition.
struct Checkpoint {
  int version = 0;  ///< The version that the change made.
  std::string_view note;
};

/// What the registry knows of an op.
struct Entry {
  std::string_view name;
  std::string_view equation;
  std::vector<Input> inputs;
  std::vector<DType> dtypes;  ///< Those that it accepts.
  std::vector<Attribute> attributes;
  bool has_gradient = false;
  int version = 0;  ///< 0 until its first checkpoint.
  std::vector<Checkpoint> checkpoints;
};

/// Attribute values by name.
using Attributes = std::map<std::string, Scalar>;

/// Every registered op, sorted by name.
SPOOL_API const std::vector<Entry>& all();
/// The op of that name, or null.
SPOOL_API const Entry* find(std::string_view name);
/// Runs an op by name, on the tape as usual. An attribute that is left out takes its default.
SPOOL_API Tensor call(std::string_view name, const std::vector<Tensor>& inputs,
                      const Attributes& attributes = {});

}  // namespace spool::ops
