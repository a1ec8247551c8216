// The wrapper: its start, its weighted backward, and its checkpoints.
#include "backend/fusion/deferral.hpp"
#include "core/philox.hpp"
#include "distributed/averager.hpp"
#include "io/checkpoint.hpp"
#include "ops/factories.hpp"

namespace spool::distributed {

using namespace detail;

namespace {

constexpr std::string_view op = "DistributedDataParallel";

/// Among a checkpoint's extra tensors: a row of `get_rng_state` for each rank that saved it.
const char* const random_key = "spool.random_states";

/// A line for each thing on which the ranks must agree.
std::string describe(const nn::Module& model, const DataParallelOptions& options) {
  TextStream text;
  const auto add = [&](std::string_view role, const auto& named) {
    for (const auto& [name, tensor] : named) {
      text << role << ' ' << name << ", " << tensor.dtype() << ' ' << tensor.shape()
           << (tensor.device().is_cuda() ? " on a GPU" : "")
           << (role == "parameter" && !tensor.requires_grad() ? ", frozen\n" : "\n");
    }
  };
  text << "bucket_cap_mb = " << options.bucket_cap_mb << '\n';
  add("parameter", model.named_parameters());
  add("buffer", model.named_buffers());
  text << "nothing more\n";
  return text.str();
}

void check_same_model(const std::string& description) {
  const std::vector<std::string> all = gather_text(op, description);
  for (std::size_t other = 1; other < all.size(); ++other) {
    if (all[other] == all[0]) continue;
    std::istringstream first(all[0]);
    std::istringstream second(all[other]);
    std::string expected;
    std::string found;
    while (expected == found && std::getline(first, expected)) std::getline(second, found);
    fail(op, "the ranks' models differ: rank 0 has ", expected, ", where rank ", other, " has ",
         found);
  }
}

/// Rank 0 keeps the stream that one process would have. Each other rank draws a seed of its own.
void branch_random_stream() {
  if (rank() == 0) return;
  const RandomPosition state = random_position();
  constexpr std::uint64_t spread = 0x9e3779b97f4a7c15;
  manual_seed(random_word(state[0] ^ spread * rank(), state[1]));
}

/// Runs `action`, and throws on every rank if it threw on any.
void succeed_together(std::string_view name, const std::function<void()>& action) {
  if (world_size() == 1) return action();
  std::string problem;
  try {
    action();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  const std::vector<std::string> problems = gather_text(name, problem);
  for (std::size_t other = 0; other < problems.size(); ++other) {
    if (!problems[other].empty()) fail("rank " + std::to_string(other), problems[other]);
  }
}

void save_on_first_rank(TensorMap extra, const std::function<void(const TensorMap&)>& save) {
  extra[random_key] = all_gather(get_rng_state());
  succeed_together("save_checkpoint", [&] {
    if (rank() == 0) save(extra);
  });
}

/// Hosts that do not share a file system may each have another file under one path.
void check_same_weights(const std::string& path, const TensorMap& weights) {
  std::size_t hash = 0;
  for (const auto& entry : weights) {
    const Tensor packed = entry.second.to(cpu).contiguous();
    fusion::settled(impl(packed), "load_checkpoint");
    hash =
        31 * hash + std::hash<std::string_view>()({impl(packed).as<char>(), impl(packed).bytes()});
  }
  const std::vector<std::string> hashes = gather_text("load_checkpoint", std::to_string(hash));
  for (std::size_t other = 1; other < hashes.size(); ++other) {
    if (hashes[other] != hashes[0])
      fail("load_checkpoint", "ranks 0 and ", other, " read different weights from ", path,
           "; every rank must see the same file");
  }
}

TensorMap load_on_every_rank(const std::string& path, const nn::Module& model,
                             optim::Optimizer& optimizer, optim::LRScheduler* schedule) {
  std::optional<CheckedCheckpoint> checkpoint;
  succeed_together("load_checkpoint",
                   [&] { checkpoint = read_checkpoint(path, model, optimizer, schedule); });
  if (world_size() > 1) check_same_weights(path, checkpoint->weights);
  TensorMap extra = std::move(checkpoint->extra);
  const auto saved = extra.extract(random_key);
  const Tensor states = saved.empty() ? empty({0, 2}, {int64}) : saved.mapped();
  if (states.dtype() != int64 || states.dim() != 2 || states.size(1) != 2)
    fail("load_checkpoint", path, " is damaged: it needs ", random_key, " as pairs of int64");
  checkpoint->restoration.commit();
  if (rank() < states.size(0)) {
    set_rng_state(states[rank()]);
  } else {
    branch_random_stream();
  }
  return extra;
}

}  // namespace

DistributedDataParallel::DistributedDataParallel(const nn::Module& model,
                                                 const DataParallelOptions& options)
    : model_(model) {
  if (!(options.bucket_cap_mb >= 0))
    fail(op, "bucket_cap_mb must be 0 or more, not ", options.bucket_cap_mb);
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (!parameter.is_leaf()) fail(op, "parameter ", name, " is no longer a leaf");
    // A tensor that was assigned to a layer may never have required a gradient.
    if (!impl(parameter).leaf) parameter.requires_grad_().requires_grad_(false);
    if (has_listener(parameter))
      fail(op, "parameter ", name, " already belongs to another wrapper");
  }
  if (world_size() > 1) {
    check_same_model(describe(model, options));
    for (const Tensor& parameter : model.parameters()) broadcast(parameter);
    for (const Tensor& buffer : model.buffers()) broadcast(buffer);
    branch_random_stream();
  }
  averager_ =
      std::make_shared<GradientAverager>(model.parameters(), options.bucket_cap_mb * (1 << 20));
}

void DistributedDataParallel::backward(const Tensor& loss, std::int64_t rows,
                                       std::int64_t global_rows) const {
  if (rows < 0 || rows > global_rows || global_rows == 0)
    fail("backward", "a rank cannot have ", rows, " rows of a batch of ", global_rows);
  const std::int64_t rounds = averager_->rounds();
  if (rows > 0) {
    if (impl(loss, "backward").numel != 1 || !is_floating_point(loss.dtype()))
      fail("backward", "the loss is ", loss.dtype(), " of shape ", loss.shape(),
           ", not one real number");
    // The average divides by the number of ranks.
    const double weight = static_cast<double>(rows) / static_cast<double>(global_rows);
    loss.backward(full_like(loss, weight * world_size()));
  }
  if (averager_->is_syncing && averager_->rounds() == rounds) sync_gradients();
}

void DistributedDataParallel::sync_gradients() const { averager_->average_now(); }

DistributedDataParallel::NoSync DistributedDataParallel::no_sync() const {
  return NoSync(averager_);
}

DistributedDataParallel::NoSync::NoSync(std::shared_ptr<GradientAverager> averager)
    : averager_(std::move(averager)), was_syncing_(std::exchange(averager_->is_syncing, false)) {}

DistributedDataParallel::NoSync::~NoSync() { averager_->is_syncing = was_syncing_; }

void DistributedDataParallel::save_checkpoint(const std::string& path,
                                              const optim::Optimizer& optimizer,
                                              const TensorMap& extra) const {
  save_on_first_rank(
      extra, [&](const TensorMap& all) { spool::save_checkpoint(path, model_, optimizer, all); });
}

void DistributedDataParallel::save_checkpoint(const std::string& path,
                                              const optim::Optimizer& optimizer,
                                              const optim::LRScheduler& schedule,
                                              const TensorMap& extra) const {
  save_on_first_rank(extra, [&](const TensorMap& all) {
    spool::save_checkpoint(path, model_, optimizer, schedule, all);
  });
}

TensorMap DistributedDataParallel::load_checkpoint(const std::string& path,
                                                   optim::Optimizer& optimizer) const {
  return load_on_every_rank(path, model_, optimizer, nullptr);
}

TensorMap DistributedDataParallel::load_checkpoint(const std::string& path,
                                                   optim::Optimizer& optimizer,
                                                   optim::LRScheduler& schedule) const {
  return load_on_every_rank(path, model_, optimizer, &schedule);
}

}  // namespace spool::distributed
