#include "backend/cpu/jit/tile_function.hpp"

#include "backend/cpu/jit/access.hpp"
#include "backend/cpu/jit/primitives.hpp"
#include "backend/cpu/loops.hpp"
#include "core/check.hpp"

#include <cmath>

namespace spool::detail::host::jit {
namespace {

Value fold(Reduce reduce, DType dtype, const Value& a, const Value& b) {
  const Prim prim = reduce == Reduce::max   ? Prim::max
                    : reduce == Reduce::min ? Prim::min
                                            : Prim::add;
  return *write_primitive(prim, dtype, dtype, std::array{a, b});
}

Value as_totals(const Value& terms) {
  return convert("fpext", terms, {64, terms.type.is_float, terms.type.lanes});
}

/// The fold of a row, in the order of `sum_rows` in fold_loops.cpp: each lane has an accumulator,
/// and at the end the lanes are halved until one is left.
struct RowFold {
  RowFold(const Program& program, std::size_t k, int lanes)
      : output(k),
        reduce(program.outputs[k].reduce),
        terms(program.outputs[k].value),
        dtype(program.code[terms].dtype) {
    identity = constant(Type::of(total_type(dtype), lanes), identity_of(reduce, dtype));
    if (!is_sum() && dtype == float32)
      identity = number(Type::of(dtype, lanes), reduce == Reduce::max ? -HUGE_VAL : HUGE_VAL);
  }

  bool is_sum() const { return reduce == Reduce::sum || reduce == Reduce::mean; }
  /// The accumulators as they are at some point of the function.
  Value at(std::string_view point) const {
    return {identity.type, fmt::format("%{}.{}", point, output)};
  }
  void join(std::string_view point, const Value& a, std::string_view from_a, const Value& b,
            std::string_view from_b) const {
    line("{} = phi {} [{}, %{}], [{}, %{}]", at(point).name, identity.type.text(), a.name, from_a,
         b.name, from_b);
  }

  void take(const Value& values, const Columns& columns, std::string_view before,
            std::string_view after) const {
    Value taken = is_sum() ? as_totals(values) : values;
    if (columns.count)
      taken = select(first_lanes(*columns.count, taken.type.lanes), taken, identity);
    // A phi has named it already.
    line("{} = bitcast {} to {}", at(after).name, fold(reduce, dtype, at(before), taken).typed(),
         taken.type.text());
  }

  void finish(std::string_view point, const std::string& address, const Value& errors) const {
    Value folded = at(point);
    for (int half = folded.type.lanes / 2; half >= 1; half /= 2) {
      folded = fold(reduce, dtype, shuffle(folded, folded, half, [](int lane) { return lane; }),
                    shuffle(folded, folded, half, [&](int lane) { return half + lane; }));
    }
    const Value term = as_totals(extract_lane(folded, 0)), total = load(term.type, address);
    const Value sum = fold(reduce, dtype, total, term);
    if (is_sum() && dtype == float64) {
      // With no room for errors this lands on the total, which is then written over.
      const std::string place = advanced(address, errors);
      const Value taken = binary("sub", sum, total);
      const Value lost = binary("add", binary("sub", total, binary("sub", sum, taken)),
                                binary("sub", term, taken));
      store(binary("add", load(term.type, place), lost), place);
    }
    store(sum, address);
  }

  std::size_t output;
  Reduce reduce;
  ValueId terms;
  DType dtype;
  Value identity;
};

/// A loop over rows, round a loop over whole vectors and a last, partial one. Each value is
/// computed in the outermost place that it can be.
class Writer {
 public:
  Writer(const Program& program, const Forms& forms, const Target& target)
      : program_(program), forms_(forms), target_(target), values_(program.code.size()) {
    for (const Instruction& instruction : program.code) {
      Level level = Level::uniform;
      if (instruction.prim == Prim::input) {
        const Form form = forms[program.outputs.size() + instruction.payload];
        level = form == Form::uniform    ? Level::uniform
                : form == Form::repeated ? Level::row
                                         : Level::element;
      }
      for (const ValueId arg : instruction.args) {
        if (arg != no_value) level = std::max(level, levels_[arg]);
      }
      levels_.push_back(level);
    }
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      if (forms[k] == Form::row_totals) folds_.emplace_back(program, k, target.lanes);
    }
  }

  std::string write() {
    const Listing listing;
    line(
        "define i32 @tile(i8* %operands, i8* %strides, i8* %scalars, i64 %rows, i64 %columns) #0 "
        "{{");
    write_entry();
    write_row();
    line("exit:");
    line("ret {}\n}}", load({32}, "%fault").typed());
    line(
        R"(attributes #0 = {{ nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }})");
    for (const std::string& declaration : listing.declarations) line("{}", declaration);
    return fmt::format("target triple = \"{}\"\n{}", target_.triple, listing.body);
  }

 private:
  struct Operand {
    RowAccess access;
    std::string start;
    Value row_bytes;
    Value bytes_ahead;
  };

  void add_operand(std::size_t i, DType dtype) {
    const Form form = forms_[i];
    if (form >= Form::row_totals) dtype = total_type(dtype);
    const Value size = index(element_size(dtype));
    const auto stride = [&](std::size_t offset) {
      return binary("mul", load({64}, advanced("%strides", index(i * sizeof(Strides) + offset))),
                    size);
    };
    const std::string start =
        define({64},
               fmt::format("inttoptr {} to i8*",
                           load({64}, advanced("%operands", index(i * sizeof(void*)))).typed()))
            .name;
    RowAccess access{&target_, form, dtype, start, size};
    if (form == Form::strided || form == Form::row_totals || access.reads_gaps())
      access.step = stride(offsetof(Strides, column));
    operands_.push_back(
        {access, start,
         form == Form::tile ? binary("mul", columns_, size) : stride(offsetof(Strides, row)),
         stride(offsetof(Strides, ahead))});
  }

  void write_entry() {
    line("entry:\n%fault = alloca i8, i32 4, align 4\n%spill = alloca i8, i32 {}, align 64",
         4 * spill_bytes);
    store(constant({32}, 0), "%fault");
    for (const ProgramOutput& output : program_.outputs)
      add_operand(operands_.size(), program_.code[output.value].dtype);
    std::vector<DType> inputs(program_.inputs.size());
    for (const Instruction& instruction : program_.code) {
      if (instruction.prim == Prim::input) inputs[instruction.payload] = instruction.dtype;
    }
    for (const DType dtype : inputs) add_operand(operands_.size(), dtype);
    const bool reads_gaps = std::ranges::any_of(
        operands_, [](const Operand& each) { return each.access.reads_gaps(); });
    whole_ =
        binary("and", binary("sub", columns_, index(reads_gaps ? 1 : 0)), index(-target_.lanes));
    write_values(Level::uniform, {index(0)});
    line("br label %row");
  }

  void write_row() {
    line("row:\n%r = phi i64 [0, %entry], [%next_r, %row_end]");
    for (Operand& operand : operands_)
      operand.access.row = advanced(operand.start, binary("mul", {{64}, "%r"}, operand.row_bytes));
    write_values(Level::row, {index(0)});
    line("br {}, label %vectors, label %rest", compare("ne", whole_, index(0)).typed());

    line("vectors:\n%c = phi i64 [0, %row], [%next_c, %vectors]");
    for (const RowFold& fold : folds_)
      fold.join("vectors", fold.identity, "row", fold.at("looped"), "vectors");
    write_vector({{{64}, "%c"}}, "vectors", "looped");
    if (!folds_.empty()) write_prefetches({{64}, "%c"});
    line("%next_c = add nuw nsw i64 %c, {}", target_.lanes);
    line("br {}, label %vectors, label %rest", compare("ult", {{64}, "%next_c"}, whole_).typed());

    line("rest:");
    for (const RowFold& fold : folds_)
      fold.join("rest", fold.identity, "row", fold.at("looped"), "vectors");
    line("br {}, label %tail, label %row_end\ntail:", compare("ne", whole_, columns_).typed());
    write_vector({whole_, binary("sub", columns_, whole_)}, "rest", "tail");

    line("br label %row_end\nrow_end:");
    for (const RowFold& fold : folds_)
      fold.join("end", fold.at("rest"), "rest", fold.at("tail"), "tail");
    for (const RowFold& fold : folds_) {
      const RowAccess& totals = operands_[fold.output].access;
      fold.finish("end", totals.row, totals.step);
    }
    line("%next_r = add nuw nsw i64 %r, 1");
    line("br {}, label %row, label %exit",
         compare("ult", {{64}, "%next_r"}, {{64}, "%rows"}).typed());
  }

  void write_prefetches(const Value& column) const {
    listing().declarations.insert("declare void @llvm.prefetch.p0i8(i8*, i32, i32, i32)");
    for (const Operand& input : std::span(operands_).subspan(program_.outputs.size())) {
      const RowAccess& access = input.access;
      const int bytes =
          access.form == Form::adjacent ? target_.lanes * element_size(access.dtype) : 0;
      for (int offset = 0; offset < bytes; offset += 64) {
        const Value distance = binary("add", binary("mul", column, access.step),
                                      binary("add", input.bytes_ahead, index(offset)));
        line("call void @llvm.prefetch.p0i8(i8* {}, i32 0, i32 2, i32 1)",
             advanced(access.row, distance));
      }
    }
  }

  /// An output may be an input too, so all loads come before any store.
  void write_vector(const Columns& columns, std::string_view before, std::string_view after) {
    write_values(Level::element, columns);
    for (const RowFold& fold : folds_) fold.take(values_[fold.terms], columns, before, after);
    for (std::size_t k = 0; k < program_.outputs.size(); ++k) {
      const ProgramOutput& output = program_.outputs[k];
      const RowAccess& access = operands_[k].access;
      Value value = values_[output.value];
      if (access.form == Form::column_totals)
        value = fold(output.reduce, access.dtype, access.read(columns), as_totals(value));
      if (access.form != Form::row_totals) access.write(value, columns);
    }
  }

  void write_values(Level level, const Columns& columns) {
    for (std::size_t id = 0; id < values_.size(); ++id) {
      if (levels_[id] == level) values_[id] = value_of(program_.code[id], level, columns);
    }
  }

  Value value_of(const Instruction& instruction, Level level, const Columns& columns) {
    const DType dtype = instruction.dtype;
    if (instruction.prim == Prim::constant) {
      const Type type = Type::of(dtype, target_.lanes);
      return constant(dtype == boolean ? type.as_integer(1) : type, instruction.payload);
    }
    if (instruction.prim == Prim::scalar)
      return RowAccess{&target_, Form::uniform, dtype, advanced("%scalars", index(8 * scalars_++)),
                       index(0)}
          .spread();
    if (instruction.prim == Prim::input) {
      const RowAccess& access = operands_[program_.outputs.size() + instruction.payload].access;
      return level == Level::element ? access.read(columns) : access.spread();
    }
    std::vector<Value> operands;
    DType from = dtype;
    for (const ValueId arg : instruction.args) {
      if (arg == no_value) break;
      operands.push_back(values_[arg]);
      from = program_.code[arg].dtype;
    }
    if (auto value = write_primitive(instruction.prim, from, dtype, operands))
      return std::move(*value);
    const Loop loop = instruction.prim == Prim::narrow ? loops().narrow[dtype]
                                                       : loops().primitive[instruction.prim][from];
    if (loop == nullptr) fail(name_of(instruction.prim), "the CPU has no loop for dtype ", from);
    return call(loop, from, dtype, operands, columns.count.value_or(index(target_.lanes)));
  }

  /// The tiles' own loop, on a vector that is spilled. Lanes beyond the count cannot fault.
  Value call(Loop loop, DType from, DType to, std::span<const Value> operands,
             const Value& count) const {
    const auto slot = [](std::size_t i) {
      return advanced("%spill", index(static_cast<std::int64_t>(i) * spill_bytes));
    };
    for (std::size_t i = 0; i < operands.size(); ++i)
      store(to_memory(from, operands[i]), slot(i + 1));
    const Value function =
        define({64}, fmt::format("inttoptr i64 {} to i32 (i8*, i8*, i8*, i8*, i8*, i64)*",
                                 reinterpret_cast<std::intptr_t>(loop)));
    const Value fault = define(
        {32}, fmt::format("call i32 {0}(i8* %spill, i8* {1}, i8* {2}, i8* {1}, i8* {1}, {3})",
                          function.name, slot(1), slot(operands.size()), count.typed()));
    store(binary("or", load({32}, "%fault"), fault), "%fault");
    return from_memory(to, load(Type::of(to, target_.lanes), "%spill"));
  }

  static constexpr std::int64_t spill_bytes = 256;  ///< The most lanes, of the widest real dtype.

  const Program& program_;
  const Forms& forms_;
  const Target& target_;
  std::vector<Level> levels_;
  std::vector<Value> values_;
  std::vector<RowFold> folds_;
  std::vector<Operand> operands_;
  const Value columns_{{64}, "%columns"};
  Value whole_;  ///< The columns that whole vectors take.
  std::int64_t scalars_ = 0;
};

}  // namespace

std::string write_tile_function(const Program& program, const Forms& forms, const Target& target) {
  return Writer(program, forms, target).write();
}

}  // namespace spool::detail::host::jit
