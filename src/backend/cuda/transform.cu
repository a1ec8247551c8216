#include "backend/cuda/launch.cuh"

#include <cub/device/device_transform.cuh>

namespace spool::detail::gpu {
namespace {

template <Prim... prims>
struct Primitives {
  static bool has(Prim prim) { return ((prim == prims) || ...); }

  template <class T>
  static void run(const Stream& stream, Prim prim, const View& a, const View& b, const View& out) {
    const auto run_as = [&](auto functor) {
      check(
          cub::DeviceTransform::Transform(::cuda::std::make_tuple(a.as<const T>(), b.as<const T>()),
                                          out.as<T>(), out.numel, functor, stream.handle),
          "running CUB");
    };
    ((prim == prims ? run_as(Binary<prims, T>()) : void()), ...);
  }
};
using Common = Primitives<Prim::add, Prim::sub, Prim::mul, Prim::div, Prim::max, Prim::min>;

}  // namespace

bool is_transform(const task::Map& launch) {
  // CUB keeps the tile size of its first call for good, and a small call would pick a poor one.
  if (launch.numel <= 8192) return false;
  const Program& program = launch.kernel.program;
  if (program.code.size() != 3 || program.inputs.size() != 2 || program.outputs.size() != 1 ||
      program.outputs[0].reduce != Reduce::none || program.is_staged)
    return false;
  for (const View* view : launch.operands) {
    if (!view->contiguous || view->numel != launch.numel) return false;
  }
  const Instruction& last = program.code.back();
  return Common::has(last.prim) && (last.dtype == DType::float32 || last.dtype == DType::float64);
}

void transform(const Stream& stream, const task::Map& launch) {
  const std::vector<Instruction>& code = launch.kernel.program.code;
  const Instruction& last = code.back();
  const auto operand = [&](int i) -> const View& {
    return *launch.operands[1 + code[last.args[i]].payload];
  };
  (last.dtype == DType::float32 ? Common::run<float> : Common::run<double>)(stream, last.prim,
                                                                            operand(0), operand(1),
                                                                            *launch.operands[0]);
}

}  // namespace spool::detail::gpu
