#pragma once

#include "core/scoped.hpp"

#include <spool/dtype.hpp>

#include <spdlog/fmt/fmt.h>

#include <functional>
#include <set>
#include <string>

// Writes LLVM's IR as text. Pointers have types, which LLVM 14 needs and later releases ignore.

namespace spool::detail::host::jit {

struct Type {
  int bits;
  bool is_float = false;
  int lanes = 0;  ///< 0 for a scalar.

  /// Narrow floats are held as their bits, and complex numbers as twice the lanes.
  static Type of(DType dtype, int lanes);
  Type with_lanes(int count) const { return {bits, is_float, count}; }
  Type as_integer(int width) const { return {width, false, lanes}; }
  std::string text() const;
  /// As it stands in the name of an intrinsic.
  std::string suffix() const;
};

struct Value {
  Type type;
  std::string name;

  std::string typed() const { return type.text() + ' ' + name; }
};

/// While it lives, the functions below append to it.
class Listing : Pinned {
 public:
  Listing();
  ~Listing();

  std::string body;
  std::set<std::string> declarations;
  int values = 0;
};

Listing& listing();

template <class... Args>
void line(fmt::format_string<Args...> format, Args&&... args) {
  listing().body.append(fmt::format(format, std::forward<Args>(args)...)).push_back('\n');
}

/// Names the result of an instruction.
Value define(Type type, const std::string& instruction);
/// These bits in every lane.
Value constant(Type type, std::uint64_t bits);
/// This number in every lane of a floating-point type.
Value number(Type type, double value);
Value binary(std::string_view op, const Value& a, const Value& b);
Value compare(std::string_view predicate, const Value& a, const Value& b);
Value select(const Value& condition, const Value& a, const Value& b);
Value convert(std::string_view op, const Value& value, Type type);
/// `llvm.<name>`, whose operands and result have one type.
Value intrinsic(std::string_view name, std::initializer_list<Value> operands);
/// Lane i of the result is lane `source(i)` of a and b, end to end.
Value shuffle(const Value& a, const Value& b, int lanes, const std::function<int(int)>& source);
Value insert_lane(const Value& vector, const Value& element, int lane);
Value extract_lane(const Value& vector, int lane);

/// @name An address is the name of an `i8*`. Nothing need be aligned.
/// @{
std::string advanced(const std::string& address, const Value& bytes);
/// With its type, as an operand.
std::string pointer_to(Type type, const std::string& address);
Value load(Type type, const std::string& address);
void store(const Value& value, const std::string& address);
/// @}

inline Value index(std::int64_t value) { return constant({64}, value); }

}  // namespace spool::detail::host::jit
