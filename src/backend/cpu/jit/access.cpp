#include "backend/cpu/jit/access.hpp"

#include "core/dtype.hpp"

namespace spool::detail::host::jit {
namespace {

Value splat(const Value& element, int lanes) {
  const Value one = insert_lane({element.type.with_lanes(1), "undef"}, element, 0);
  return shuffle(one, one, lanes, [](int /*lane*/) { return 0; });
}

/// The real numbers that one vector takes: a complex element is two.
struct Run {
  Run(const RowAccess& access, const Columns& columns)
      : type(Type::of(access.dtype, access.target->lanes)),
        start(advanced(access.row, binary("mul", columns.first, access.step))),
        step(is_complex(access.dtype) ? index(type.bits / 8) : access.step),
        count(columns.count),
        is_dense(access.form != Form::strided && !access.reads_gaps()),
        has_masks(is_dense && type.bits / 8 >= access.target->least_masked_size) {
    if (count && is_complex(access.dtype)) count = binary("add", *count, *count);
  }

  /// Lanes beyond the count have the address of the last within it.
  std::string address_of(int lane) const {
    Value place = index(lane);
    if (count && lane != 0)
      place = select(compare("slt", place, *count), place, binary("sub", *count, index(1)));
    return advanced(start, binary("mul", place, step));
  }

  std::string masked(std::string_view op) const {
    return fmt::format("@llvm.masked.{0}.{1}.p0{1}", op, type.suffix());
  }

  Type type;
  std::string start;
  Value step;
  std::optional<Value> count;
  bool is_dense;
  bool has_masks;
};

}  // namespace

Value first_lanes(const Value& count, int lanes) {
  Value numbers{{32, false, lanes}, "<i32 0"};
  for (int lane = 1; lane < lanes; ++lane) numbers.name += fmt::format(", i32 {}", lane);
  numbers.name += '>';
  return compare("slt", numbers, splat(convert("trunc", count, {32}), lanes));
}

Value RowAccess::spread() const {
  const Value element = load(Type::of(dtype, 1), row);
  const int parts = element.type.lanes;
  return from_memory(dtype, shuffle(element, element, parts * target->lanes,
                                    [&](int lane) { return lane % parts; }));
}

Value RowAccess::read(const Columns& columns) const {
  const Run run(*this, columns);
  const int lanes = run.type.lanes;
  Value values{run.type, "undef"};
  if (!run.count && run.is_dense) {
    values = load(run.type, run.start);
  } else if (!run.count && reads_gaps()) {
    const int apart = static_cast<int>(form) - static_cast<int>(Form::adjacent) + 1;
    const Value all = load(run.type.with_lanes(apart * lanes), run.start);
    values = shuffle(all, all, lanes, [&](int lane) { return apart * lane; });
  } else if (run.has_masks) {
    const Value mask = first_lanes(*run.count, lanes);
    listing().declarations.insert(fmt::format("declare {0} {1}({0}*, i32, {2}, {0})",
                                              run.type.text(), run.masked("load"),
                                              mask.type.text()));
    values = define(
        run.type, fmt::format("call {0} {1}({2}, i32 1, {3}, {0} zeroinitializer)", run.type.text(),
                              run.masked("load"), pointer_to(run.type, run.start), mask.typed()));
  } else {
    for (int lane = 0; lane < lanes; ++lane)
      values = insert_lane(values, load(run.type.with_lanes(0), run.address_of(lane)), lane);
  }
  return from_memory(dtype, values);
}

void RowAccess::write(const Value& values, const Columns& columns) const {
  const Run run(*this, columns);
  const Value stored = to_memory(dtype, values);
  if (!run.count && run.is_dense) return store(stored, run.start);
  if (run.has_masks) {
    const Value mask = first_lanes(*run.count, run.type.lanes);
    listing().declarations.insert(fmt::format("declare void {1}({0}, {0}*, i32, {2})",
                                              run.type.text(), run.masked("store"),
                                              mask.type.text()));
    return line("call void {}({}, {}, i32 1, {})", run.masked("store"), stored.typed(),
                pointer_to(run.type, run.start), mask.typed());
  }
  // Downwards, so that the last element ends with its own lane's value.
  for (int lane = run.type.lanes; lane-- > 0;)
    store(extract_lane(stored, lane), run.address_of(lane));
}

Value from_memory(DType dtype, const Value& stored) {
  return dtype == boolean ? compare("ne", stored, constant(stored.type, 0)) : stored;
}

Value to_memory(DType dtype, const Value& value) {
  return dtype == boolean ? convert("zext", value, value.type.as_integer(8)) : value;
}

}  // namespace spool::detail::host::jit
