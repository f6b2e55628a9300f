// Streams, events and graphs. Work is done in the order in which it was submitted, which every dependency allows.
#include <fmt/core.h>

#include <chrono>
#include <memory>
#include <utility>

#include "emulator/cudart/session.hpp"

// CUDA's handles point to these structs, and leave their contents to the runtime.
// NOLINTBEGIN(readability-identifier-naming)
struct CUgraph_st {
  std::vector<heddle::cudart::Work> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  unsigned flags = 0;
  int priority = 0;
  std::shared_ptr<CUgraph_st> capture{};  // set in the stream that began a capture
  std::weak_ptr<CUgraph_st> joined{};     // set in every stream that takes part
};

struct CUevent_st {
  unsigned flags = 0;
  std::optional<std::chrono::steady_clock::time_point> time{};
  std::weak_ptr<CUgraph_st> capture{};
};
// NOLINTEND(readability-identifier-naming)

namespace heddle::cudart {
namespace {

// Owns the objects behind one type of handle, so that a stale handle is an error and not a crash.
template <class T>
class Handles {
 public:
  static T* add(T value) {
    auto owned = std::make_unique<T>(std::move(value));
    T* handle = owned.get();
    live().emplace(handle, std::move(owned));
    return handle;
  }
  static T& at(T* handle) {
    require(live().contains(handle), cudaErrorInvalidResourceHandle);
    return *handle;
  }
  static cudaError_t destroy(T* handle) {
    return call([&](Session&) { live().erase(&at(handle)); });
  }

 private:
  static auto& live() {
    static auto* const instance = new std::map<T*, std::unique_ptr<T>>;
    return *instance;
  }
};
using Streams = Handles<CUstream_st>;
using Events = Handles<CUevent_st>;
using Graphs = Handles<CUgraph_st>;
using Executables = Handles<CUgraphExec_st>;

bool is_legacy(cudaStream_t stream) { return stream == nullptr || stream == cudaStreamLegacy; }

CUstream_st& stream_at(cudaStream_t stream) {
  static CUstream_st* const legacy = Streams::add({});
  thread_local CUstream_st* const per_thread = Streams::add({});
  if (is_legacy(stream)) return *legacy;
  return stream == cudaStreamPerThread ? *per_thread : Streams::at(stream);
}

// A node can depend only on nodes that exist already, so the order of adding is an order for running.
cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const std::function<Work()>& make) {
  return call([&](Session&) {
    require(node != nullptr);
    Graphs::at(graph).nodes.push_back(make());
    *node = reinterpret_cast<cudaGraphNode_t>(graph->nodes.size());  // NOLINT(performance-no-int-to-ptr): never read
  });
}

}  // namespace

void submit(cudaStream_t stream, Work work) {
  if (const auto graph = stream_at(stream).joined.lock()) {
    graph->nodes.push_back(std::move(work));
  } else {
    work();
  }
}

}  // namespace heddle::cudart

using namespace heddle::cudart;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return call([&](Session&) {
    require(stream != nullptr);
    *stream = Streams::add({flags, priority});
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return Streams::destroy(stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return call([&](Session&) { pointee(flags) = stream_at(stream).flags; });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return call([&](Session&) { pointee(priority) = stream_at(stream).priority; });
}

cudaError_t cudaStreamGetDevice(cudaStream_t /*stream*/, int* device) { return cudaGetDevice(device); }

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return call([&](Session&) { pointee(id) = reinterpret_cast<std::uintptr_t>(&stream_at(stream)); });
}

// Stream attributes are cache and scheduling hints.
cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID /*id*/, const cudaStreamAttrValue* /*value*/) {
  return call([&](Session&) { stream_at(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&](Session&) {
    require(stream_at(stream).joined.expired(), cudaErrorStreamCaptureUnsupported);
    synchronize();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call([&](Session&) {
    if (!Events::at(event).capture.expired()) stream_at(stream).joined = event->capture;
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return call([&](Session&) {
    require(function != nullptr);
    submit(stream, [=] { function(data); });
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned /*flags*/) {
  return call([&](Session&) {
    require(callback != nullptr);
    submit(stream, [=] { callback(stream, session().pending, data); });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call([&](Session&) {
    require(event != nullptr);
    *event = Events::add({flags});
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return Events::destroy(event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&](Session&) {
    Events::at(event).capture = stream_at(stream).joined;
    event->time = std::chrono::steady_clock::now();
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call([&](Session&) {
    Events::at(event);
    synchronize();
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&](Session&) {
    const auto& from = Events::at(start).time;
    const auto& to = Events::at(end).time;
    if (!from || !to || ((start->flags | end->flags) & cudaEventDisableTiming) != 0) {
      throw Refusal{cudaErrorInvalidResourceHandle};
    }
    pointee(milliseconds) = std::chrono::duration<float, std::milli>(*to - *from).count();
    static bool said = false;
    if (!std::exchange(said, true))
      fmt::print(stderr, "heddle: this program's timings are the emulator's, not a GPU's\n");
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return call([&](Session&) {
    require(!is_legacy(stream), cudaErrorStreamCaptureUnsupported);
    CUstream_st& origin = stream_at(stream);
    require(origin.joined.expired(), cudaErrorIllegalState);
    origin.joined = origin.capture = std::make_shared<CUgraph_st>();
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call([&](Session&) {
    require(graph != nullptr);
    const auto captured = std::exchange(stream_at(stream).capture, nullptr);
    require(captured != nullptr, cudaErrorIllegalState);
    *graph = Graphs::add(std::move(*captured));
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call([&](Session&) {
    pointee(status) = stream_at(stream).joined.expired() ? cudaStreamCaptureStatusNone : cudaStreamCaptureStatusActive;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  return call([&](Session&) { std::swap(current, pointee(mode)); });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned /*flags*/) {
  return call([&](Session&) {
    require(graph != nullptr);
    *graph = Graphs::add({});
  });
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* /*dependencies*/,
                                   size_t /*count*/, const cudaKernelNodeParams* launch) {
  return add_node(node, graph, [&] {
    const dim3 grid = pointee(launch).gridDim;
    const dim3 block = launch->blockDim;
    return launch_work(launch->func,
                       {.grid = {grid.x, grid.y, grid.z},
                        .block = {block.x, block.y, block.z},
                        .shared_bytes = launch->sharedMemBytes},
                       launch->kernelParams);
  });
}

cudaError_t cudaGraphAddHostNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* /*dependencies*/,
                                 size_t /*count*/, const cudaHostNodeParams* host) {
  return add_node(node, graph, [&] {
    require(pointee(host).fn != nullptr);
    return [copy = *host] { copy.fn(copy.userData); };
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  return call([&](Session&) {
    require(executable != nullptr);
    *executable = Executables::add({Graphs::at(graph)});
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* result) {
  return call([&](Session&) {
    const bool alike = Executables::at(executable).nodes.size() == Graphs::at(graph).nodes.size();
    pointee(result) = {alike ? cudaGraphExecUpdateSuccess : cudaGraphExecUpdateErrorTopologyChanged, nullptr, nullptr};
    require(alike, cudaErrorGraphExecUpdateFailure);
    executable->nodes = graph->nodes;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call([&](Session&) {
    for (const Work& node : Executables::at(executable).nodes) submit(stream, node);
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  return call([&](Session&) { Executables::at(executable); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Graphs::destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return Executables::destroy(executable); }
