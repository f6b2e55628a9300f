// Allocation, copies and fills. Every kind of memory is host memory that the emulator knows about.
#include <fmt/core.h>

#include <cstring>

#include "emulator/cudart/session.hpp"

namespace heddle::cudart {
namespace {

cudaError_t allocate(void** address, size_t bytes, cudaMemoryType type) {
  return call([&](Session& state) {
    pointee(address) = nullptr;
    if (bytes == 0) return;
    try {
      *address = state.machine.allocate(bytes);
    } catch (const emulator::Error&) {
      throw Refusal{cudaErrorMemoryAllocation};
    }
    state.memory[*address] = {type};
  });
}

void release(const char* caller, void* address, bool host) {
  if (address == nullptr) return;
  Session& state = session();
  const auto found = state.memory.find(address);
  if (found == state.memory.end() || found->second.registered || (found->second.type == cudaMemoryTypeHost) != host) {
    throw Refusal{cudaErrorInvalidValue,
                  fmt::format("{} was given an address that is not the start of a live {} allocation", caller,
                              host ? "pinned" : "device")};
  }
  state.memory.erase(found);
  state.machine.free(address);
}

// Rows of bytes, a pitch apart.
struct Rows {
  size_t width;
  size_t height = 1;
};

// Pageable host memory cannot be checked, so an address that the device does not know passes unless it has to.
void require_inside(const char* role, const void* address, size_t pitch, Rows rows, bool on_device) {
  require(rows.height == 1 || rows.width <= pitch, cudaErrorInvalidPitchValue);
  const auto allocation = session().machine.find(address);
  const auto refuse = [&](const std::string& problem) {
    throw Refusal{cudaErrorInvalidValue, fmt::format("the {} {}", role, problem), emulator::FaultKind::out_of_bounds};
  };
  if (address == nullptr) refuse("is a null pointer");
  if (!allocation) {
    if (on_device) refuse("is in no live device allocation");
    return;
  }
  const size_t offset = static_cast<const char*>(address) - static_cast<const char*>(allocation->address);
  const size_t room = allocation->size - offset;
  if (rows.width > room || (rows.height > 1 && (room - rows.width) / pitch < rows.height - 1)) {
    refuse(fmt::format("covers {} bytes from offset {} of an allocation of {}", pitch * (rows.height - 1) + rows.width,
                       offset, allocation->size));
  }
}

Work copy_work(void* to, size_t to_pitch, const void* from, size_t from_pitch, Rows rows, cudaMemcpyKind kind) {
  require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  return [=] {
    if (rows.width == 0 || rows.height == 0) return;
    const bool both = kind == cudaMemcpyDeviceToDevice;
    require_inside("destination of a copy", to, to_pitch, rows, both || kind == cudaMemcpyHostToDevice);
    require_inside("source of a copy", from, from_pitch, rows, both || kind == cudaMemcpyDeviceToHost);
    for (size_t row = 0; row < rows.height; ++row) {
      std::memmove(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch,
                   rows.width);
    }
  };
}

char* inside_symbol(const void* variable, size_t bytes, size_t offset) {
  const emulator::Symbol symbol = symbol_of(variable);
  if (offset > symbol.size || bytes > symbol.size - offset) {
    throw Refusal{cudaErrorInvalidValue,
                  fmt::format("a copy covers {} bytes from offset {} of a variable of {}", bytes, offset, symbol.size),
                  emulator::FaultKind::out_of_bounds};
  }
  return static_cast<char*>(symbol.address) + offset;
}

char* inside_block(const cudaPitchedPtr& block, cudaPos corner, size_t slice) {
  return static_cast<char*>(block.ptr) + ((corner.z + slice) * block.ysize + corner.y) * block.pitch + corner.x;
}

cudaError_t then_synchronize(cudaError_t status) { return status != cudaSuccess ? status : cudaDeviceSynchronize(); }

}  // namespace
}  // namespace heddle::cudart

using namespace heddle::cudart;

cudaError_t cudaMalloc(void** address, size_t bytes) { return allocate(address, bytes, cudaMemoryTypeDevice); }
cudaError_t cudaMallocHost(void** address, size_t bytes) { return allocate(address, bytes, cudaMemoryTypeHost); }
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) { return cudaMallocHost(address, bytes); }
cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(address, bytes);
}

cudaError_t cudaMallocManaged(void** address, size_t bytes, unsigned /*flags*/) {
  return allocate(address, bytes, cudaMemoryTypeManaged);
}

cudaError_t cudaMallocPitch(void** address, size_t* pitch, size_t width, size_t height) {
  if (pitch == nullptr) return refuse_null();
  *pitch = (width + 511) / 512 * 512;
  size_t bytes = 0;
  return cudaMalloc(address, __builtin_mul_overflow(*pitch, height, &bytes) ? SIZE_MAX : bytes);
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* block, cudaExtent extent) {
  if (block == nullptr) return refuse_null();
  *block = {nullptr, 0, extent.width, extent.height};
  size_t rows = 0;
  if (__builtin_mul_overflow(extent.height, extent.depth, &rows)) rows = SIZE_MAX;
  return cudaMallocPitch(&block->ptr, &block->pitch, extent.width, rows);
}

cudaError_t cudaFree(void* address) {
  return then_synchronize(call([&](Session&) { release("cudaFree", address, false); }));
}

cudaError_t cudaFreeHost(void* address) {
  return call([&](Session&) { release("cudaFreeHost", address, true); });
}

// A graph may be replayed, so memory that one frees stays.
cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t error = cudaStreamIsCapturing(stream, &status);
  if (error != cudaSuccess || status != cudaStreamCaptureStatusNone) return error;
  return call([&](Session&) { release("cudaFreeAsync", address, false); });
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  return call([&](Session& state) {
    require(address != nullptr && bytes != 0);
    require(!state.machine.find(address), cudaErrorHostMemoryAlreadyRegistered);
    state.machine.attach(address, bytes);
    state.memory[address] = {.type = cudaMemoryTypeHost, .registered = true};
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return call([&](Session& state) {
    const auto found = state.memory.find(address);
    require(found != state.memory.end() && found->second.registered && found->second.type == cudaMemoryTypeHost,
            cudaErrorHostMemoryNotRegistered);
    state.memory.erase(found);
    state.machine.detach(address);
  });
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned /*flags*/) {
  return call([&](Session& state) {
    require(state.machine.find(host).has_value());
    pointee(device) = host;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return call([&](Session& state) {
    pointee(attributes) = {};
    if (const auto allocation = state.machine.find(address)) {
      const auto found = state.memory.find(allocation->address);
      attributes->type = found == state.memory.end() ? cudaMemoryTypeDevice : found->second.type;
      attributes->devicePointer = const_cast<void*>(address);
    }
    if (attributes->type != cudaMemoryTypeDevice) attributes->hostPointer = const_cast<void*>(address);
  });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return call([&](Session&) { submit(stream, copy_work(to, to_pitch, from, from_pitch, {width, height}, kind)); });
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind kind) {
  return then_synchronize(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, bytes, from, bytes, bytes, 1, kind);
}

cudaError_t cudaMemcpyToSymbolAsync(const void* variable, const void* from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  return call(
      [&](Session&) { submit(stream, copy_work(inside_symbol(variable, bytes, offset), 0, from, 0, {bytes}, kind)); });
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* variable, size_t bytes, size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  return call(
      [&](Session&) { submit(stream, copy_work(to, 0, inside_symbol(variable, bytes, offset), 0, {bytes}, kind)); });
}

cudaError_t cudaMemcpyToSymbol(const void* variable, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return then_synchronize(cudaMemcpyToSymbolAsync(variable, from, bytes, offset, kind, nullptr));
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* variable, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return then_synchronize(cudaMemcpyFromSymbolAsync(to, variable, bytes, offset, kind, nullptr));
}

cudaError_t cudaGetSymbolAddress(void** address, const void* variable) {
  return call([&](Session&) { pointee(address) = symbol_of(variable).address; });
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* variable) {
  return call([&](Session&) { pointee(bytes) = symbol_of(variable).size; });
}

cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
  return call([&](Session&) {
    submit(stream, [=] {
      if (width == 0 || height == 0) return;
      require_inside("destination of a fill", to, pitch, {width, height}, true);
      for (size_t row = 0; row < height; ++row) std::memset(static_cast<char*>(to) + row * pitch, value, width);
    });
  });
}

cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  return cudaMemset2DAsync(to, pitch, value, width, height, nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(to, bytes, value, bytes, 1, stream);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes, nullptr); }

cudaError_t cudaMemset3D(cudaPitchedPtr block, int value, cudaExtent extent) {
  cudaError_t status = cudaSuccess;
  for (size_t z = 0; z < extent.depth && status == cudaSuccess; ++z) {
    status = cudaMemset2D(inside_block(block, {}, z), block.pitch, value, extent.width, extent.height);
  }
  return status;
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) {
  if (copy == nullptr) return refuse_null();
  cudaError_t status = cudaSuccess;
  for (size_t z = 0; z < copy->extent.depth && status == cudaSuccess; ++z) {
    status = cudaMemcpy2D(inside_block(copy->dstPtr, copy->dstPos, z), copy->dstPtr.pitch,
                          inside_block(copy->srcPtr, copy->srcPos, z), copy->srcPtr.pitch, copy->extent.width,
                          copy->extent.height, copy->kind);
  }
  return status;
}

// Hints about where managed memory should live.
cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, cudaMemLocation) { return cudaSuccess; }
cudaError_t cudaStreamAttachMemAsync(cudaStream_t, void*, size_t, unsigned) { return cudaSuccess; }
