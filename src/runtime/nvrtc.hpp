// The part of NVRTC's API that heddle uses. A test holds these declarations to NVIDIA's header.
#pragma once

#include <cstddef>

namespace heddle::runtime::nvrtc {

using Result = int;
using Program = struct OpaqueProgram*;

inline constexpr Result error_out_of_memory = 1;
inline constexpr Result error_compilation = 6;

// Each is X(symbol, parameters...), and returns a Result, which is 0 for success.
#define HEDDLE_NVRTC_FUNCTIONS(X)                                                                        \
  X(nvrtcVersion, int*, int*)                                                                            \
  X(nvrtcGetNumSupportedArchs, int*)                                                                     \
  X(nvrtcGetSupportedArchs, int*)                                                                        \
  X(nvrtcCreateProgram, Program*, const char*, const char*, int, const char* const*, const char* const*) \
  X(nvrtcDestroyProgram, Program*)                                                                       \
  X(nvrtcCompileProgram, Program, int, const char* const*)                                               \
  X(nvrtcGetProgramLogSize, Program, std::size_t*)                                                       \
  X(nvrtcGetProgramLog, Program, char*)                                                                  \
  X(nvrtcGetCUBINSize, Program, std::size_t*)                                                            \
  X(nvrtcGetCUBIN, Program, char*)                                                                       \
  X(nvrtcGetPTXSize, Program, std::size_t*)                                                              \
  X(nvrtcGetPTX, Program, char*)

struct Functions {
#define HEDDLE_DECLARE(symbol, ...) Result (*symbol)(__VA_ARGS__) = nullptr;
  HEDDLE_NVRTC_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
  const char* (*nvrtcGetErrorString)(Result) = nullptr;
};

}  // namespace heddle::runtime::nvrtc
