// The products of tensor cores, with the layouts that the PTX manual gives for their fragments.
#include "ptx/real.hpp"
#include "ptx/warp.hpp"
#include "runtime/api.hpp"

namespace emulator {
namespace {

/// The operands are four registers of d, four of a, two of b and four of c. A register of a or b
/// holds `PerRegister` neighbours along the depth.
template <int PerRegister>
void multiply(Warp& warp, const Instruction& instruction, Mask active) {
  if (active != ~Mask{0})
    fail(cudaErrorIllegalInstruction, "an mma that a whole warp does not reach");
  constexpr int depth = 8 * PerRegister;
  const auto& arg = instruction.arg;
  std::array<std::array<float, depth>, 16> a;
  std::array<std::array<float, 8>, depth> b;
  for (int lane = 0; lane < warp_size; ++lane) {
    for (int part = 0; part < PerRegister; ++part) {
      const auto element = [&](Slot slot) {
        const Word word = warp[slot][lane];
        return real_of<float>(PerRegister == 1 ? word & ~Word{0x1FFF} : word >> 16 * part << 16);
      };
      const int group = lane / 4, k = lane % 4 * PerRegister + part;
      for (int i = 0; i < 4; ++i) a[group + i % 2 * 8][k + i / 2 * depth / 2] = element(arg[4 + i]);
      for (int i = 0; i < 2; ++i) b[k + i * depth / 2][group] = element(arg[8 + i]);
    }
  }
  std::array<Row, 4> d;
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < warp_size; ++lane) {
      double sum = real_of<float>(warp[arg[10 + i]][lane]);
      for (int k = 0; k < depth; ++k)
        sum += double{a[lane / 4 + i / 2 * 8][k]} * b[k][lane % 4 * 2 + i % 2];
      d[i][lane] = word_of(static_cast<float>(sum));
    }
  }
  for (int i = 0; i < 4; ++i) warp.write(arg[i], d[i], active);
  count("tensor core instructions");
}

}  // namespace

Handler decode_matrix(Statement& statement) {
  if (statement.opcode != "mma" || statement.widths != std::vector{4, 4, 2, 4} ||
      !std::ranges::all_of(std::array{"sync", "aligned", "row", "col"},
                           [&](const char* each) { return statement.take(each); }))
    return nullptr;
  const std::string_view text = statement.instruction.source;
  if (text.find(".f32.tf32.tf32.f32") != text.npos && statement.take("m16n8k8") &&
      statement.take("tf32"))
    return multiply<1>;
  return text.find(".f32.bf16.bf16.f32") != text.npos && statement.take("m16n8k16") ? multiply<2>
                                                                                    : nullptr;
}

}  // namespace emulator
