#include "runtime/stream.hpp"

#include <cfenv>
#include <utility>

namespace emulator {
namespace {

/// A GPU's queue holds about as many, and then makes the host wait.
constexpr std::size_t queue_limit = 1024;

Handles<cudaStream_t, Stream, cudaErrorInvalidResourceHandle> streams("stream");
/// With those that are destroyed and still have work.
auto& all_streams = *new std::vector<std::shared_ptr<Stream>>;

Stream& legacy_stream(int device) {
  for (const auto& each : all_streams) {
    if (each->kind == Stream::legacy && each->device == device) return *each;
  }
  return *all_streams.emplace_back(std::make_shared<Stream>(device, Stream::legacy));
}

[[noreturn]] void spoil(Capture& capture, cudaError_t code, const std::string& why) {
  capture.is_invalid = true;
  fail(code, why);
}

Mark tail(Stream& stream) {
  return {stream.shared_from_this(), stream.done + stream.pending.size()};
}

/// The legacy stream and the blocking streams of a device take turns.
void follow_implicit_streams(Stream& stream) {
  if (stream.kind == Stream::non_blocking) return;
  for (const auto& other : all_streams) {
    if (other->device != stream.device || other->kind == Stream::non_blocking ||
        other->kind == stream.kind)
      continue;
    if (other->capture)
      spoil(*other->capture, cudaErrorStreamCaptureImplicit,
            "the default stream would wait for a stream that is capturing");
    stream.wait_for(tail(*other));
  }
}

}  // namespace

bool Mark::is_reached() const { return stream == nullptr || stream->done >= position; }

void Mark::reach() const {
  while (!is_reached()) stream->run_next();
}

void Stream::enqueue(const char* kind, Work work) {
  static const bool runs_at_once = setting("CUDA_LAUNCH_BLOCKING", 0) != 0;
  if (capture) {
    if (capture->is_invalid)
      fail(cudaErrorStreamCaptureInvalidated, "an earlier error has spoilt the capture");
    count("graph nodes captured", work.name);
    capture->nodes.push_back(std::move(work));
    ++progress[this];
    return;
  }
  follow_implicit_streams(*this);
  count(kind, work.name);
  explain_crashes();
  pending.push_back(std::move(work));
  while (pending.size() > (runs_at_once ? 0 : queue_limit)) run_next();
}

void Stream::wait_for(const Mark& mark) {
  if (!mark.is_reached()) pending.push_back({"a wait", [mark] { mark.reach(); }});
}

Mark Stream::end() {
  follow_implicit_streams(*this);
  return tail(*this);
}

void Stream::run_next() {
  const Work work = std::move(pending.front());
  pending.pop_front();
  std::fenv_t environment;  // The program may have chosen to flush subnormals, or to trap.
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  const int previous = std::exchange(running_device, device);
  run_work(work);
  running_device = previous;
  std::fesetenv(&environment);
  ++done;
}

void Stream::forbid_capture(const char* what) {
  if (capture)
    spoil(*capture, cudaErrorStreamCaptureUnsupported, text(what, " while a stream is capturing"));
}

cudaStream_t create_stream(Stream::Kind kind) {
  std::erase_if(all_streams, [](const auto& each) {
    return each->kind != Stream::legacy && each.use_count() == 1 && each->pending.empty();
  });
  cudaStream_t handle = streams.add({use_device(), kind});
  all_streams.push_back(streams[handle]);
  return handle;
}

void destroy_stream(cudaStream_t handle) {
  streams[handle]->forbid_capture("destroying it");
  streams.remove(handle);
}

Stream& stream_of(cudaStream_t handle) {
  if (handle == cudaStreamPerThread) unsupported("cudaStreamPerThread");
  const int device = use_device();
  return handle == nullptr || handle == cudaStreamLegacy ? legacy_stream(device) : *streams[handle];
}

Stream& stream_for_kernel(cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  if (stream.device != use_device())
    fail(cudaErrorInvalidResourceHandle, "the stream is of device ", stream.device,
         ", and the current device is ", use_device());
  return stream;
}

void run_work(const Work& work) {
  try {
    if (work.is_stuck && work.is_stuck()) fail(cudaErrorLaunchTimeout, "a wait that never ends");
    work.run();
  } catch (const Error& error) {
    report("FAULT: ", error.message, "\n  in ", work.name);
    std::abort();
  }
}

void run_all_streams(int device) {
  for (const auto& each : all_streams) {
    if (device == host || each->device == device) tail(*each).reach();
  }
}

void forbid_capture_on_device(const char* what) {
  for (const auto& each : all_streams) {
    if (each->device == use_device()) each->forbid_capture(what);
  }
}

void check_unsafe_call() {
  const cudaStreamCaptureMode own = this_thread().capture_mode;
  for (const auto& each : all_streams) {
    Capture* capture = each->capture.get();
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed ||
        own == cudaStreamCaptureModeRelaxed)
      continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == cudaStreamCaptureModeGlobal && own == cudaStreamCaptureModeGlobal))
      spoil(*capture, cudaErrorStreamCaptureUnsupported,
            "this call is illegal during a capture that is not relaxed");
  }
}

}  // namespace emulator
