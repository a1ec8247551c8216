// Streams. Work runs as late as CUDA allows: when something waits for it, or a queue is full.
#pragma once

#include "runtime/api.hpp"

#include <deque>
#include <functional>
#include <thread>
#include <vector>

namespace emulator {

struct Work {
  std::string name;
  std::function<void()> run;  ///< An Error from it is a fault on the device, and ends the process.
  std::function<bool()> is_stuck{};  ///< If set, whether it waits for something that never comes.
};

struct Stream;

/// The point in a stream after its first `position` pieces of work.
struct Mark {
  std::shared_ptr<Stream> stream;
  Word position = 0;

  bool is_reached() const;
  void reach() const;
};

/// How many nodes of each stream in a capture come before some point.
using Progress = std::map<const Stream*, Word>;

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::vector<Stream*> streams;  ///< The first began it, and the others joined through events.
  std::vector<Work> nodes;
  bool is_invalid = false;
};

struct Stream : std::enable_shared_from_this<Stream> {
  enum Kind { legacy, blocking, non_blocking };

  Stream(int device, Kind kind) : device(device), kind(kind) {}

  /// Queues or captures work. `kind` is its line in the counts.
  void enqueue(const char* kind, Work work);
  void wait_for(const Mark& mark);
  /// The point after all work so far, with that of the streams that this one implicitly follows.
  Mark end();
  void run_next();
  /// For a call that cannot be captured: fails if the stream is capturing, and spoils the capture.
  void forbid_capture(const char* what);

  int device;
  Kind kind;
  std::deque<Work> pending;
  Word done = 0;
  std::shared_ptr<Capture> capture;
  Progress progress;
};

cudaStream_t create_stream(Stream::Kind kind);
void destroy_stream(cudaStream_t handle);
Stream& stream_of(cudaStream_t handle);
/// For a kernel, whose stream must be of the current device.
Stream& stream_for_kernel(cudaStream_t handle);

void run_work(const Work& work);
/// Runs what is pending on one device, or on all.
void run_all_streams(int device = host);
void forbid_capture_on_device(const char* what);

/// For what CUDA calls potentially unsafe, such as cudaMalloc: only relaxed captures allow it.
void check_unsafe_call();

}  // namespace emulator
