// Streams and graphs for tests, on a GPU or the mock driver.
#pragma once

#include <memory>

#include "runtime/device.hpp"
#include "runtime/driver.hpp"

namespace heddle::test {

namespace cuda = runtime::cuda;

template <class Object>
using Owned = std::unique_ptr<Object, cuda::Result (*)(Object*)>;

inline Owned<CUstream_st> new_stream() {
  runtime::current_gpu();  // It gives a new thread a context.
  Stream stream = nullptr;
  cuda::check(cuda::driver().cuStreamCreate(&stream, cuda::stream_non_blocking), "make a stream");
  return {stream, cuda::driver().cuStreamDestroy_v2};
}

/// The default mode is the strictest, in which even another thread's allocation spoils the capture.
template <class Work>
Owned<cuda::OpaqueGraphExec> capture(Stream stream, const Work& work, int mode = 0) {
  const cuda::Driver& driver = cuda::driver();
  cuda::check(driver.cuStreamBeginCapture_v2(stream, mode), "begin a graph");
  cuda::Graph graph = nullptr;
  try {
    work();
  } catch (...) {
    if (driver.cuStreamEndCapture(stream, &graph) == cuda::success) driver.cuGraphDestroy(graph);
    throw;
  }
  cuda::check(driver.cuStreamEndCapture(stream, &graph), "capture a graph");
  const Owned<cuda::OpaqueGraph> owner(graph, driver.cuGraphDestroy);
  cuda::GraphExec executable = nullptr;
  cuda::check(driver.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return {executable, driver.cuGraphExecDestroy};
}

}  // namespace heddle::test
