// The part of cuBLASLt's API that the benchmark uses. A test holds these declarations to NVIDIA's header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "heddle/gemm.hpp"

namespace heddle::harness::cublaslt {

using Status = int;
using Handle = struct OpaqueHandle*;
using Operation = struct OpaqueOperation*;
using Layout = struct OpaqueLayout*;
using Preference = struct OpaquePreference*;

inline constexpr Status status_not_supported = 15;

inline constexpr int compute_f32 = 68;
inline constexpr int compute_f64 = 70;
inline constexpr int compute_s32 = 72;
inline constexpr int compute_tf32 = 77;

inline constexpr int attribute_transpose_a = 3;
inline constexpr int attribute_transpose_b = 4;
inline constexpr int attribute_epilogue = 7;
inline constexpr int attribute_bias = 8;
inline constexpr int preference_workspace_bytes = 1;

inline constexpr int epilogue_relu_bias = 6;
inline constexpr int epilogue_gelu_bias = 36;

/// The cudaDataType.
constexpr int data_type(Type type) {
  switch (type) {
    case Type::f64: return 1;
    case Type::f16: return 2;
    case Type::s8: return 3;
    case Type::u8: return 8;
    case Type::s32: return 10;
    case Type::bf16: return 14;
    case Type::e4m3: return 28;
    case Type::e5m2: return 29;
    default: return 0;
  }
}

struct Algorithm {
  std::uint64_t data[8];
};

struct Choice {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  Status status;
  float waves;
  int reserved[4];
};

// Each is X(symbol, parameters...), and returns a Status, which is 0 for success.
#define HEDDLE_CUBLASLT_FUNCTIONS(X)                                                                                   \
  X(cublasLtCreate, Handle*)                                                                                           \
  X(cublasLtDestroy, Handle)                                                                                           \
  X(cublasLtMatmulDescCreate, Operation*, int, int)                                                                    \
  X(cublasLtMatmulDescDestroy, Operation)                                                                              \
  X(cublasLtMatmulDescSetAttribute, Operation, int, const void*, std::size_t)                                          \
  X(cublasLtMatrixLayoutCreate, Layout*, int, std::uint64_t, std::uint64_t, std::int64_t)                              \
  X(cublasLtMatrixLayoutDestroy, Layout)                                                                               \
  X(cublasLtMatmulPreferenceCreate, Preference*)                                                                       \
  X(cublasLtMatmulPreferenceDestroy, Preference)                                                                       \
  X(cublasLtMatmulPreferenceSetAttribute, Preference, int, const void*, std::size_t)                                   \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Operation, Layout, Layout, Layout, Layout, Preference, int, Choice*, int*) \
  X(cublasLtMatmul, Handle, Operation, const void*, const void*, Layout, const void*, Layout, const void*,             \
    const void*, Layout, void*, Layout, const Algorithm*, void*, std::size_t, Stream)

struct Functions {
#define HEDDLE_DECLARE(symbol, ...) Status (*symbol)(__VA_ARGS__) = nullptr;
  HEDDLE_CUBLASLT_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
  const char* (*cublasLtGetStatusString)(Status) = nullptr;
  std::size_t (*cublasLtGetVersion)() = nullptr;
};

}  // namespace heddle::harness::cublaslt
