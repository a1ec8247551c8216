// Streams, events and waiting.
#include "runtime/stream.hpp"

#include <algorithm>
#include <chrono>

using namespace emulator;

namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  int device;
  bool is_timed;
  Mark mark{};
  std::shared_ptr<Clock::time_point> time{};
  std::shared_ptr<Capture> capture{};  ///< If it was last recorded in one.
  Progress progress{};
};

Handles<cudaEvent_t, Event, cudaErrorInvalidResourceHandle> events("event");

Mark mark_of(cudaEvent_t handle) {
  const Event& event = *events[handle];
  if (event.capture) {
    event.capture->is_invalid = true;
    fail(cudaErrorCapturedEvent, "the event was recorded in a capture");
  }
  check_unsafe_call();
  return event.mark;
}

Mark end_of(cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  stream.forbid_capture("waiting for it or asking after it");
  check_unsafe_call();
  return stream.end();
}

/// Each query lets one piece of work run, so a program that polls gets there.
void poll(const Mark& mark) {
  if (mark.is_reached()) return;
  const Work& next = mark.stream->pending.front();
  if (!next.is_stuck || !next.is_stuck()) mark.stream->run_next();
  fail(cudaErrorNotReady);
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return call(__func__, [&] {
    if (flags > cudaStreamNonBlocking) fail(cudaErrorInvalidValue, "unknown flags");
    *stream = create_stream(flags == cudaStreamDefault ? Stream::blocking : Stream::non_blocking);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithPriority(stream, cudaStreamDefault, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call(__func__, [&] { destroy_stream(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] {
    end_of(stream).reach();
    count("synchronisations", "a stream");
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call(__func__, [&] { poll(end_of(stream)); });
}

cudaError_t cudaDeviceSynchronize() {
  return call(__func__, [&] {
    forbid_capture_on_device("waiting for the device");
    run_all_streams(use_device());
    count("synchronisations", "the device");
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call(__func__, [&] {
    *event = events.add({use_device(), (flags & cudaEventDisableTiming) == 0});
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call(__func__, [&] { events.remove(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  return call(__func__, [&] {
    Event& event = *events[handle];
    Stream& stream = stream_of(stream_handle);
    if (event.device != stream.device)
      fail(cudaErrorInvalidResourceHandle, "the event and the stream are of different devices");
    event.capture = stream.capture;
    event.progress = stream.progress;
    if (stream.capture) return;
    event.time = std::make_shared<Clock::time_point>();
    stream.enqueue("events recorded", {"an event", [time = event.time] { *time = Clock::now(); }});
    event.mark = stream.end();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags) {
  return call(__func__, [&] {
    if (flags != 0) unsupported("cudaStreamWaitEvent with flags");
    const Event& event = *events[handle];
    Stream& stream = stream_of(stream_handle);
    if (!event.capture && !stream.capture) return stream.wait_for(event.mark);
    if (!event.capture && event.mark.stream == nullptr) return;
    if (stream.capture && stream.capture != event.capture) {
      stream.capture->is_invalid = true;
      fail(event.capture ? cudaErrorStreamCaptureMerge : cudaErrorStreamCaptureIsolation,
           "a capturing stream cannot wait for an event from outside its capture");
    }
    if (event.capture->streams.empty() || stream.kind == Stream::legacy)
      fail(cudaErrorCapturedEvent, "the event was recorded in a capture that this cannot join");
    if (!stream.capture) (stream.capture = event.capture)->streams.push_back(&stream);
    for (const auto& [other, nodes] : event.progress)
      stream.progress[other] = std::max(stream.progress[other], nodes);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call(__func__, [&] {
    mark_of(event).reach();
    count("synchronisations", "an event");
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call(__func__, [&] { poll(mark_of(event)); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call(__func__, [&] {
    for (cudaEvent_t each : {start, end}) {
      if (!events[each]->is_timed || !events[each]->time)
        fail(cudaErrorInvalidResourceHandle, "an event is untimed, or was never recorded");
      if (!mark_of(each).is_reached()) fail(cudaErrorNotReady);
    }
    *milliseconds =
        std::chrono::duration<float, std::milli>(*events[end]->time - *events[start]->time).count();
  });
}
}
