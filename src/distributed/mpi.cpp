// The transport of CPU tensors, and MPI's start and end.
#include "backend/fusion/deferral.hpp"
#include "core/log.hpp"
#include "distributed/transport.hpp"
#include "tape/tensor_impl.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <future>
#include <iostream>
#include <mutex>
#include <thread>

namespace spool::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view op = "distributed";

/// The most that one MPI call carries. Counts are ints, and MPI allocates as much again to reduce.
constexpr std::int64_t piece_bytes = 64 << 20;

void check(int status, std::string_view what) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(op, what, " failed in MPI: ", text.data());
}

MPI_Datatype mpi_type(DType dtype) {
  if (is_floating_point(dtype)) return dtype == float32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == int32 ? MPI_INT32_T : MPI_INT64_T;
}

MPI_Op mpi_op(ReduceOp reduction) {
  if (reduction == ReduceOp::sum) return MPI_SUM;
  if (reduction == ReduceOp::product) return MPI_PROD;
  return reduction == ReduceOp::min ? MPI_MIN : MPI_MAX;
}

/// What a rank is about to do. The hash stands for the text that does not fit.
struct Announcement {
  std::size_t hash = 0;
  std::array<char, 120> text{};
};

/// Runs non-blocking MPI calls one after another, each once the last has finished.
class MpiTransport final : public HostTransport {
 public:
  MpiTransport(MPI_Comm ranks, const World& world, bool may_use_thread)
      : ranks_(ranks), rank_(world.rank), heard_(world.size) {
    if (may_use_thread) helper_ = std::thread([this] { advance_in_background(); });
  }

  void announce(const std::string& call) override {
    Announcement own{std::hash<std::string>()(call)};
    call.copy(own.text.data(), own.text.size() - 1);
    enqueue({.name = "meeting the other ranks", .is_announcement = true, .start = [=, this] {
               said_ = own;
               return MPI_Iallgather(&said_, sizeof said_, MPI_BYTE, heard_.data(), sizeof said_,
                                     MPI_BYTE, ranks_, &request_);
             }});
  }

  // Open MPI keeps its algorithms that scale for reductions that are not in place.
  void all_reduce(const Tensor& in, const Tensor& out, ReduceOp reduction) override {
    const View from = as_real(impl(in));
    fusion::settled(from, "all_reduce");
    std::byte* const to = fusion::settled(impl(out), "all_reduce");
    const auto bytes = static_cast<std::int64_t>(from.bytes());
    for (std::int64_t at = 0; at < bytes; at += piece_bytes) {
      const auto size = static_cast<int>(std::min(piece_bytes, bytes - at));
      enqueue({.name = "all_reduce", .held = {in, out}, .reduces = size, .start = [=, this] {
                 return MPI_Iallreduce(from.data + at, to + at, size / element_size(from.dtype),
                                       mpi_type(from.dtype), mpi_op(reduction), ranks_, &request_);
               }});
    }
  }

  void broadcast(const Tensor& tensor, int source) override {
    std::byte* const data = fusion::settled(impl(tensor), "broadcast");
    const auto bytes = static_cast<std::int64_t>(impl(tensor).bytes());
    for (std::int64_t at = 0; at < bytes; at += piece_bytes) {
      const auto size = static_cast<int>(std::min(piece_bytes, bytes - at));
      enqueue({.name = "broadcast", .held = {tensor}, .start = [=, this] {
                 return MPI_Ibcast(data + at, size, MPI_BYTE, source, ranks_, &request_);
               }});
    }
  }

  void all_gather(const Tensor& in, const Tensor& out) override {
    if (impl(out).bytes() > piece_bytes) {
      out[rank_].copy_(in);
      for (int source = 0; source < out.size(0); ++source) broadcast(out[source], source);
    } else if (const auto size = static_cast<int>(impl(in).bytes()); size != 0) {
      std::byte* const from = fusion::settled(impl(in), "all_gather");
      std::byte* const to = fusion::settled(impl(out), "all_gather");
      enqueue({.name = "all_gather", .held = {in, out}, .start = [=, this] {
                 return MPI_Iallgather(from, size, MPI_BYTE, to, size, MPI_BYTE, ranks_, &request_);
               }});
    }
  }

  void then(std::function<void()> action) override {
    enqueue({.name = "starting a collective", .start = [action = std::move(action)] {
               action();
               return MPI_SUCCESS;
             }});
  }

  void poll() override {
    const std::lock_guard lock(mutex_);
    advance();
  }

  void wait() override {
    const std::lock_guard lock(mutex_);
    const auto patience = std::chrono::steady_clock::now() + 10ms;
    while (advance()) {
      // A rank that is this late has other work, and may need the core.
      if (steps_[next_].is_announcement && std::chrono::steady_clock::now() > patience) {
        std::this_thread::sleep_for(pause);
      } else {
        std::this_thread::yield();
      }
    }
    throw_failure();
    forget_steps();
  }

  std::int64_t reduced_bytes() const override { return reduced_bytes_; }

  /// Waits for every rank to end too, and throws if one does something else.
  void leave() {
    announce("the end of the program");
    wait();
    {
      const std::lock_guard lock(mutex_);
      failure_ = "distributed: MPI has been finalized";
      is_broken_ = has_left_ = true;
    }
    has_work_.notify_one();
    if (helper_.joinable()) helper_.join();
    MPI_Comm_free(&ranks_);
    log_event(LogLevel::info, "rank ", rank_, ": reduced ", reduced_bytes(), " bytes through MPI");
  }

 private:
  static constexpr auto pause = 200us;

  struct Step {
    std::string_view name;
    bool is_announcement = false;
    std::vector<Tensor> held = {};
    std::int64_t reduces = 0;
    std::function<int()> start;
  };

  void enqueue(Step step) {
    const std::lock_guard lock(mutex_);
    throw_failure();
    steps_.push_back(std::move(step));
    if (advance()) has_work_.notify_one();
  }

  void forget_steps() {
    steps_.clear();
    next_ = 0;
  }

  /// Ranks that disagreed have all dropped the same call, and may go on. MPI's errors are final.
  void throw_failure() {
    if (failure_.empty()) return;
    if (is_broken_) throw Error(failure_);
    forget_steps();
    throw Error(std::exchange(failure_, {}));
  }

  /// Gives whether work remains.
  bool advance() {
    try {
      while (has_work()) {
        const Step& step = steps_[next_];
        if (request_ == MPI_REQUEST_NULL) check(step.start(), step.name);
        int finished = 0;
        check(MPI_Test(&request_, &finished, MPI_STATUS_IGNORE), step.name);
        if (finished == 0) return true;
        if (step.is_announcement) failure_ = disagreement();
        reduced_bytes_ += step.reduces;
        ++next_;
      }
    } catch (const std::exception& error) {
      failure_ = error.what();
      is_broken_ = true;
    }
    return false;
  }

  bool has_work() const { return next_ < steps_.size() && failure_.empty(); }

  std::string disagreement() const {
    for (std::size_t rank = 1; rank < heard_.size(); ++rank) {
      if (heard_[rank].hash == heard_[0].hash) continue;
      return std::string("distributed: the ranks are out of step: rank 0 is at ") +
             heard_[0].text.data() + ", and rank " + std::to_string(rank) + " at " +
             heard_[rank].text.data();
    }
    return {};
  }

  /// MPI moves data only inside its calls. This thread makes them while the program computes, and
  /// sleeps in between, as it has no core of its own.
  void advance_in_background() {
    std::unique_lock lock(mutex_);
    while (!has_left_) {
      has_work_.wait(lock, [&] { return has_work() || has_left_; });
      // Each waking interrupts a kernel, so it is rarer while the others have yet to arrive.
      const bool is_moving_data = has_work() && !steps_[next_].is_announcement;
      lock.unlock();
      std::this_thread::sleep_for(is_moving_data ? pause : 5 * pause);
      lock.lock();
      advance();
    }
  }

  MPI_Comm ranks_;
  int rank_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<Step> steps_;
  std::size_t next_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
  Announcement said_;
  std::vector<Announcement> heard_;
  std::string failure_;
  bool is_broken_ = false;
  bool has_left_ = false;
  std::atomic<std::int64_t> reduced_bytes_ = 0;
  std::thread helper_;
};

void end_job(int status) {
  std::cout.flush();
  std::fflush(nullptr);
  MPI_Abort(MPI_COMM_WORLD, status);
}

/// MPI_Finalize calls this first, whoever calls that. It would wait forever for a rank that is in
/// a collective.
int before_finalize(MPI_Comm /*self*/, int /*key*/, void* transport, void* /*extra*/) {
  try {
    static_cast<MpiTransport*>(transport)->leave();
#ifdef SPOOL_WITH_NCCL
    stop_nccl();
#endif
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    end_job(EXIT_FAILURE);
  }
  return MPI_SUCCESS;
}

/// MPI must end on the thread that started it. Any thread of the program may be the first to need
/// it, and any may call exit, so both happen on a thread that does nothing else.
class MainThread {
 public:
  MainThread() {
    std::promise<int> started;
    std::future<int> status = started.get_future();
    thread_ = std::thread([started = std::move(started), end = end_.get_future()]() mutable {
      int provided = 0;
      started.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided));
      end.wait();
      MPI_Finalize();
    });
    status_ = status.get();
  }

  int status() const { return status_; }

  /// A rank that fails must not wait for the others.
  void at_exit(int exit_status) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0 || getpid() != owner_) return;
    if (exit_status != 0) end_job(exit_status);
    end_.set_value();
    thread_.join();
  }

 private:
  pid_t owner_ = getpid();
  int status_ = MPI_SUCCESS;
  std::promise<void> end_;
  std::thread thread_;
};

void start_mpi() {
  auto* main_thread = new MainThread;
  check(main_thread->status(), "starting");
  // Unlike atexit, this is told the status.
  on_exit([](int status, void* thread) { static_cast<MainThread*>(thread)->at_exit(status); },
          main_thread);
}

/// Divides this host's cores between its ranks, and gives this one's place among them.
int share_host(MPI_Comm ranks) {
  MPI_Comm host = MPI_COMM_NULL;
  check(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host),
        "finding this host's ranks");
  int position = 0;
  int count = 0;
  MPI_Comm_rank(host, &position);
  MPI_Comm_size(host, &count);
  const Cores own = allowed_cores();
  std::vector<Cores> all(count);
  check(MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, host),
        "sharing the cores");
  MPI_Comm_free(&host);
  limit_default_threads(fair_threads(own, all));
  return position;
}

}  // namespace

World join_mpi(int launched) {
  int started = 0;
  int finalized = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finalized);
  if (finalized != 0) fail(op, "MPI has been finalized");
  if (started == 0 && launched == 0) return {};
  if (started == 0) start_mpi();

  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  if (world.size == 1 && launched > 1)
    fail(op, "a launcher started ", launched,
         " ranks, but MPI sees one; use the mpirun of the MPI that Spool was built with, or srun "
         "--mpi=pmix");
  if (world.size == 1) return world;

  // A communicator of our own keeps our messages and our error handler from the host program's.
  MPI_Comm ranks = MPI_COMM_NULL;
  check(MPI_Comm_dup(MPI_COMM_WORLD, &ranks), "joining the other ranks");
  MPI_Comm_set_errhandler(ranks, MPI_ERRORS_RETURN);
  world.local_rank = share_host(ranks);
  int threading = 0;
  MPI_Query_thread(&threading);
  // Never destroyed: it serves until MPI_Finalize, which may come after every static's end.
  auto* transport = new MpiTransport(ranks, world, threading == MPI_THREAD_MULTIPLE);
  world.host = transport;
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_finalize, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, transport);
  log_event(LogLevel::info, "rank ", world.rank, " of ", world.size, ": ", get_num_threads(),
            " threads");
  return world;
}

}  // namespace spool::detail
