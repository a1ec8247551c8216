#include "backend/cpu/jit/ir.hpp"

#include "core/dtype.hpp"
#include "core/pool.hpp"

#include <bit>

namespace spool::detail::host::jit {
namespace {

SPOOL_THREAD_LOCAL Listing* current = nullptr;

std::string vector_of(int lanes, const std::function<std::string(int)>& element) {
  std::string text;
  for (int lane = 0; lane < lanes; ++lane)
    text.append(lane == 0 ? "<" : ", ").append(element(lane));
  return text + '>';
}

}  // namespace

Type Type::of(DType dtype, int lanes) {
  return {8 * element_size(real_type(dtype)), is_differentiable(dtype) && !is_narrow(dtype),
          is_complex(dtype) ? 2 * lanes : lanes};
}

std::string Type::text() const {
  if (lanes != 0) return fmt::format("<{} x {}>", lanes, with_lanes(0).text());
  if (!is_float) return fmt::format("i{}", bits);
  return bits == 16 ? "half" : bits == 32 ? "float" : "double";
}

std::string Type::suffix() const {
  return fmt::format("{}{}{}", lanes != 0 ? fmt::format("v{}", lanes) : "", is_float ? 'f' : 'i',
                     bits);
}

Listing::Listing() { current = this; }
Listing::~Listing() { current = nullptr; }
Listing& listing() { return *current; }

Value define(Type type, const std::string& instruction) {
  Value value{type, fmt::format("%v{}", listing().values++)};
  line("{} = {}", value.name, instruction);
  return value;
}

Value constant(Type type, std::uint64_t bits) {
  if (type.is_float)
    return {type, fmt::format("bitcast ({} to {})",
                              constant(type.as_integer(type.bits), bits).typed(), type.text())};
  const int unused = 64 - type.bits;
  if (type.lanes == 0)
    return {type, std::to_string(static_cast<std::int64_t>(bits << unused) >> unused)};
  const std::string element = constant(type.with_lanes(0), bits).typed();
  return {type, vector_of(type.lanes, [&](int /*lane*/) -> const std::string& { return element; })};
}

Value number(Type type, double value) {
  return constant(type, type.bits == 32 ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                                        : std::bit_cast<std::uint64_t>(value));
}

Value binary(std::string_view op, const Value& a, const Value& b) {
  const bool is_bitwise = op == "and" || op == "or" || op == "xor";
  if (!a.type.is_float || !is_bitwise)
    return define(a.type,
                  fmt::format("{}{} {}, {}", a.type.is_float ? "f" : "", op, a.typed(), b.name));
  const Type words = a.type.as_integer(a.type.bits);
  return convert("bitcast", binary(op, convert("bitcast", a, words), convert("bitcast", b, words)),
                 a.type);
}

Value compare(std::string_view predicate, const Value& a, const Value& b) {
  return define(a.type.as_integer(1), fmt::format("{}cmp {} {}, {}", a.type.is_float ? 'f' : 'i',
                                                  predicate, a.typed(), b.name));
}

Value select(const Value& condition, const Value& a, const Value& b) {
  return define(a.type, fmt::format("select {}, {}, {}", condition.typed(), a.typed(), b.typed()));
}

Value convert(std::string_view op, const Value& value, Type type) {
  if (value.type.bits == type.bits && value.type.is_float == type.is_float) return value;
  return define(type, fmt::format("{} {} to {}", op, value.typed(), type.text()));
}

Value intrinsic(std::string_view name, std::initializer_list<Value> operands) {
  const Type type = operands.begin()->type;
  std::string parameters, arguments;
  for (const Value& operand : operands) {
    parameters.append(parameters.empty() ? "" : ", ").append(type.text());
    arguments.append(arguments.empty() ? "" : ", ").append(operand.typed());
  }
  const std::string function = fmt::format("{} @llvm.{}.{}", type.text(), name, type.suffix());
  listing().declarations.insert(fmt::format("declare {}({})", function, parameters));
  return define(type, fmt::format("call {}({})", function, arguments));
}

Value shuffle(const Value& a, const Value& b, int lanes, const std::function<int(int)>& source) {
  const std::string mask =
      vector_of(lanes, [&](int lane) { return fmt::format("i32 {}", source(lane)); });
  return define(a.type.with_lanes(lanes), fmt::format("shufflevector {}, {}, <{} x i32> {}",
                                                      a.typed(), b.typed(), lanes, mask));
}

Value insert_lane(const Value& vector, const Value& element, int lane) {
  return define(vector.type,
                fmt::format("insertelement {}, {}, i32 {}", vector.typed(), element.typed(), lane));
}

Value extract_lane(const Value& vector, int lane) {
  return define(vector.type.with_lanes(0),
                fmt::format("extractelement {}, i32 {}", vector.typed(), lane));
}

std::string advanced(const std::string& address, const Value& bytes) {
  return define({64}, fmt::format("getelementptr i8, i8* {}, {}", address, bytes.typed())).name;
}

std::string pointer_to(Type type, const std::string& address) {
  return fmt::format("{}* {}", type.text(),
                     define({64}, fmt::format("bitcast i8* {} to {}*", address, type.text())).name);
}

Value load(Type type, const std::string& address) {
  return define(type, fmt::format("load {}, {}, align 1", type.text(), pointer_to(type, address)));
}

void store(const Value& value, const std::string& address) {
  line("store {}, {}, align 1", value.typed(), pointer_to(value.type, address));
}

}  // namespace spool::detail::host::jit
