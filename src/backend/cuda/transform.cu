#include "backend/cuda/launch.cuh"

#include <cub/device/device_transform.cuh>

namespace spool::detail::gpu {
namespace {

template <class T, Prim... prims>
bool transform_as(const Stream& stream, Prim prim, const View& a, const View& b, const View& out) {
  const auto run = [&](auto functor) {
    check(cub::DeviceTransform::Transform(::cuda::std::make_tuple(a.as<const T>(), b.as<const T>()),
                                          out.as<T>(), out.numel, functor, stream.handle),
          "running CUB");
    return true;
  };
  return ((prim == prims && run(Binary<prims, T>())) || ...);
}

}  // namespace

bool transform(const Stream& stream, const task::Map& launch) {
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
  const auto run = [&](auto element) {
    const auto operand = [&](int i) -> const View& {
      return *launch.operands[1 + program.code[last.args[i]].payload];
    };
    return transform_as<decltype(element), Prim::add, Prim::sub, Prim::mul, Prim::div, Prim::max,
                        Prim::min>(stream, last.prim, operand(0), operand(1), *launch.operands[0]);
  };
  return (last.dtype == DType::float32 && run(0.0F)) || (last.dtype == DType::float64 && run(0.0));
}

}  // namespace spool::detail::gpu
