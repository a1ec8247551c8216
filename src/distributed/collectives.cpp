// The collectives for every dtype and layout, on top of a transport.
#include "core/dtype.hpp"
#include "distributed/transport.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/elementwise.hpp>
#include <spool/factories.hpp>

#include <algorithm>
#include <cstring>

namespace spool {

using namespace detail;

namespace {

/// How many elements `all_reduce` widens and sends at a time, which bounds its scratch memory.
constexpr std::int64_t piece_size = 1 << 22;

std::string describe(const Tensor& tensor) {
  TextStream text;
  text << tensor.dtype() << ' ' << tensor.shape();
  return text.str();
}

/// The tensor's memory, off the tape.
Tensor writable(std::string_view op, const Tensor& tensor) {
  if (impl(tensor, op).repeats())
    fail(op, "the tensor is an expanded view, which cannot be written; clone it");
  return tensor.detach();
}

DTypeSet accepted_by(ReduceOp op) {
  if (op == ReduceOp::avg) return inexact_types;
  return op == ReduceOp::sum ? ordered_types | dtypes::complex : ordered_types;
}

Tensor reduced(const Route& route, const Tensor& piece, ReduceOp op) {
  if (op == ReduceOp::avg) return reduced(route, piece, ReduceOp::sum).div_(world().size);
  const Tensor own = piece.to(route.device, wire_type(piece.dtype()));
  const Tensor result = empty_like(own);
  route.transport.all_reduce(own, result, op);
  route.transport.wait();
  // Neither MPI nor NCCL says what its minimum and maximum make of NaN.
  if (is_floating_point(own.dtype()) && (op == ReduceOp::min || op == ReduceOp::max))
    result.masked_fill_(reduced(route, isnan(own), ReduceOp::max).to(boolean),
                        std::numeric_limits<double>::quiet_NaN());
  return result;
}

Tensor gathered(std::string_view op, const Tensor& tensor) {
  const Shape shape = inserted(impl(tensor, op).shape, 0, world().size);
  if (world().size == 1) return tensor.detach().clone().reshape(shape);
  const Tensor packed = tensor.detach().contiguous();
  const Route route = begin_collective(op, describe(tensor), tensor.device());
  const Tensor all = allocate(shape, tensor.dtype(), route.device);
  route.transport.all_gather(packed.to(route.device), all);
  route.transport.wait();
  return all.to(tensor.device());
}

}  // namespace

void distributed::all_reduce(const Tensor& tensor, ReduceOp op) {
  constexpr std::array names{"sum", "avg", "product", "min", "max"};
  const auto number = static_cast<std::size_t>(op);
  if (number >= names.size()) fail("all_reduce", number, " is not a ReduceOp");
  const Tensor target = writable("all_reduce", tensor);
  check_dtype(std::string("all_reduce with ") + names[number], target.dtype(), accepted_by(op));
  if (world_size() == 1) return;
  const Tensor packed = target.contiguous();
  const Route route =
      begin_collective("all_reduce", describe(target) + ", " + names[number], target.device());
  for (std::int64_t start = 0; start < packed.numel(); start += piece_size) {
    const Tensor piece = packed.reshape({-1}).slice(0, start, start + piece_size);
    piece.copy_(reduced(route, piece, op));
  }
  world().host->wait();  // An empty tensor is announced too.
  if (!same_tensor(packed, target)) target.copy_(packed);
}

void distributed::broadcast(const Tensor& tensor, int src) {
  const Tensor target = writable("broadcast", tensor);
  if (src < 0 || src >= world_size())
    fail("broadcast", "rank ", src, " is not in [0, world_size = ", world_size(), ")");
  if (world_size() == 1) return;
  const Route route = begin_collective(
      "broadcast", describe(target) + ", from " + std::to_string(src), target.device());
  const Tensor packed = target.contiguous().to(route.device);
  route.transport.broadcast(packed, src);
  route.transport.wait();
  if (!same_tensor(packed, target) && rank() != src) target.copy_(packed);
  // On the source too, so that all ranks' tapes accept and refuse alike.
  impl(target).storage->bump_version();
}

Tensor distributed::all_gather(const Tensor& tensor) { return gathered("all_gather", tensor); }

void distributed::barrier() {
  if (world_size() > 1) begin_collective("barrier", "", cpu).transport.wait();
}

std::vector<std::string> detail::gather_text(std::string_view op, const std::string& text) {
  const auto sizes =
      gathered(op, tensor(static_cast<std::int64_t>(text.size()))).to_vector<std::int64_t>();
  const Tensor padded = zeros({std::ranges::max(sizes) + 1}, {.dtype = uint8});
  std::memcpy(padded.data_ptr(), text.data(), text.size());
  const Tensor all = gathered(op, padded);
  std::vector<std::string> texts;
  for (std::int64_t rank = 0; rank < world().size; ++rank)
    texts.emplace_back(static_cast<const char*>(all[rank].data_ptr()), sizes[rank]);
  return texts;
}

}  // namespace spool
