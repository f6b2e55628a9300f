// The stand-in CUDA runtime: NVIDIA's entry points, served by one emulated device. This header holds what they share.
//
// Work runs to its end inside the call that submits it, so every stream is always idle.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "emulator/cudart/findings.hpp"
#include "emulator/emulator.hpp"

namespace heddle::cudart {

// Thrown inside an entry point to make it return `code`. With a message it is also a fault of the program.
struct Refusal : std::runtime_error {
  explicit Refusal(cudaError_t error, const std::string& message = {},
                   emulator::FaultKind fault = emulator::FaultKind::illegal)
      : std::runtime_error(message), code(error), kind(fault) {}

  cudaError_t code;
  emulator::FaultKind kind;
};

inline void require(bool condition, cudaError_t code = cudaErrorInvalidValue) {
  if (!condition) throw Refusal{code};
}

// What a program's pointer leads to. A null one is an error, and no crash.
template <class T>
T& pointee(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

using Work = std::function<void()>;

struct Session {
  Session();

  emulator::Machine machine;
  Findings findings;
  // What each block of memory that the program holds was allocated or registered as.
  struct Memory {
    cudaMemoryType type;
    bool registered = false;
  };
  std::map<void*, Memory> memory;
  // How the last stopped kernel ended, until a synchronising call has told the program.
  cudaError_t pending = cudaSuccess;
};

// Made at first use and never destroyed, since the program's static destructors may call CUDA.
Session& session();

// Runs an entry point's body, one thread at a time, and turns what it throws into an error code.
cudaError_t call(const std::function<void(Session&)>& body);

inline cudaError_t refuse_null() {
  return call([](Session&) { require(false); });
}

// Refuses with the pending error, if there is one.
void synchronize();

// Does the work now, or adds it to the graph that the stream is capturing.
void submit(cudaStream_t stream, Work work);

// Takes a kernel's host function or a cudaKernel_t.
emulator::Kernel& kernel_of(const void* function);
emulator::Symbol symbol_of(const void* variable);

// A launch with its own copy of the arguments.
Work launch_work(const void* function, const emulator::LaunchConfig& config, void** arguments);

}  // namespace heddle::cudart
