#include "distributed/averager.hpp"

#include "backend/fusion/deferral.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/factories.hpp>

#include <algorithm>
#include <atomic>

namespace spool::detail {
namespace {

constexpr std::string_view op = "DistributedDataParallel";

/// The first bucket is small so that sending starts early. Each next one is four times as large.
constexpr double first_bucket_bytes = 256 << 10;

std::atomic<int> averagers_made = 0;

/// The part of a bucket's vector from `offset` on that belongs to `parameter`. Moves `offset` on.
Tensor take_part(const Tensor& vector, std::int64_t& offset, const Tensor& parameter) {
  const std::int64_t start = std::exchange(offset, offset + parameter.numel());
  return vector.slice(0, start, offset).reshape(parameter.shape()).detach();
}

/// The same memory with a version of its own, so that a write to another part does not count.
Tensor separated(const Tensor& part) {
  const Tensor result = part.detach();
  auto owner = std::make_unique<Tensor>(part);
  const auto give_back = [](void* held) noexcept { delete static_cast<Tensor*>(held); };
  impl(result).storage =
      Storage::borrow(fusion::exposed(impl(part), "all_reduce"), {give_back, owner.get()});
  std::ignore = owner.release();
  return result;
}

}  // namespace

GradientAverager::GradientAverager(std::vector<Tensor> parameters, double bucket_bytes)
    : parameters_(std::move(parameters)), bucket_bytes_(bucket_bytes), number_(averagers_made++) {
  if (world().size == 1) return;
  for (std::size_t i = 0; i < parameters_.size(); ++i)
    listen_for_gradient(parameters_[i], [this, i](Reports& reports) { on_gradient(i, reports); });
}

GradientAverager::~GradientAverager() {
  if (world().size == 1) return;
  for (const Tensor& parameter : parameters_) impl(parameter).leaf->extend().plugin = {};
}

void GradientAverager::average_now() {
  if (world().size == 1) return;
  if (!pass_.expired()) fail("sync_gradients", "a backward pass is averaging the gradients");
  begin_round();
  finish_round();
}

void GradientAverager::on_gradient(std::size_t parameter, Reports& reports) {
  if (!is_syncing) return;
  if (pass_.expired()) {
    begin_round();
    const auto holder = std::make_shared<std::shared_ptr<GradientAverager>>(shared_from_this());
    reports.at_end([holder] { (*holder)->finish_round(); });
    pass_ = holder;
  }
  is_complete_[parameter] = true;
  // Strictly in order, because gradients may arrive differently on each rank, or not at all.
  const auto is_complete = [&](std::size_t member) -> bool { return is_complete_[member]; };
  while (sent_ < buckets_.size() && std::ranges::all_of(buckets_[sent_].members, is_complete))
    send_next_bucket();
  world().host->poll();
}

// Planned afresh, as parameters may have been frozen, cast or moved since the last round.
void GradientAverager::begin_round() {
  buckets_.clear();
  sent_ = 0;
  is_complete_.assign(parameters_.size(), false);
  double limit = std::min(first_bucket_bytes, bucket_bytes_);
  bool is_full = true;
  // Backward tends to reach the last parameters first.
  for (std::size_t i = parameters_.size(); i-- > 0;) {
    const Tensor& parameter = parameters_[i];
    if (!parameter.requires_grad()) continue;
    const DType dtype = wire_type(parameter.dtype());
    if (is_full || buckets_.back().dtype != dtype || buckets_.back().device != parameter.device())
      buckets_.push_back({dtype, parameter.device()});
    Bucket& bucket = buckets_.back();
    bucket.members.push_back(i);
    bucket.numel += parameter.numel();
    is_full = static_cast<double>(bucket.numel * element_size(dtype)) >= limit;
    if (is_full) limit = std::min(4 * limit, bucket_bytes_);
  }
}

void GradientAverager::send_next_bucket() {
  Bucket& bucket = buckets_[sent_];
  std::string contents = "gradient bucket " + std::to_string(sent_) + " of model " +
                         std::to_string(number_) + ": " + std::to_string(bucket.numel) + " of " +
                         std::to_string(element_size(bucket.dtype)) + " bytes, from parameters";
  const Tensor packed = allocate({bucket.numel}, bucket.dtype, bucket.device);
  std::int64_t offset = 0;
  for (const std::size_t member : bucket.members) {
    const Tensor gradient = parameters_[member].grad();
    if (gradient.defined() && gradient.requires_grad())
      fail(op, "an average cannot keep the graph of create_graph; use grad(), or no_sync()");
    const Tensor part = take_part(packed, offset, parameters_[member]);
    gradient.defined() ? part.copy_(gradient) : part.zero_();
    contents += ' ' + std::to_string(member);
  }
  const Route route = begin_collective("backward", contents, bucket.device);
  bucket.transport = &route.transport;
  // NCCL divides as it sums, and needs no second buffer.
  const bool averages = route.device.is_cuda();
  bucket.reduced = averages ? packed : allocate({bucket.numel}, bucket.dtype, route.device);
  route.transport.all_reduce(packed.to(route.device), bucket.reduced,
                             averages ? ReduceOp::avg : ReduceOp::sum);
  ++sent_;
}

void GradientAverager::finish_round() {
  while (sent_ < buckets_.size()) send_next_bucket();
  const std::vector<Bucket> buckets = std::exchange(buckets_, {});

  // On the CPU, so that reading the answer does not wait for a GPU.
  std::vector<std::int32_t> has_gradient;
  for (const Tensor& parameter : parameters_) has_gradient.push_back(parameter.grad().defined());
  const Tensor own = from_vector(has_gradient);
  const Tensor anywhere = empty_like(own);
  Transport& host =
      begin_collective("backward", "end of model " + std::to_string(number_), cpu).transport;
  host.all_reduce(own, anywhere, ReduceOp::max);
  host.wait();
  has_gradient = anywhere.to_vector<std::int32_t>();

  for (const Bucket& bucket : buckets) {
    bucket.transport->wait();
    const Tensor average = bucket.reduced.device().is_cuda()
                               ? bucket.reduced
                               : bucket.reduced.to(bucket.device).div_(world().size);
    std::int64_t offset = 0;
    for (const std::size_t member : bucket.members) {
      const Tensor& parameter = parameters_[member];
      const Tensor part = separated(take_part(average, offset, parameter));
      // Not `set_grad`, which would copy.
      if (has_gradient[member] != 0)
        impl(parameter).leaf->exchange_grad(part.to(parameter.dtype()));
    }
  }
  ++rounds_;
}

}  // namespace spool::detail
