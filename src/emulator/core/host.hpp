// The choice, at run time, of the vector instructions that the host has.
#pragma once

// Lets a loop be compiled a second time for AVX2 and FMA, to be chosen when the host has them.
#if defined(__x86_64__)
#define HEDDLE_WIDE_VECTORS __attribute__((target("avx2,fma"), flatten))
#else
#define HEDDLE_WIDE_VECTORS __attribute__((flatten))
#endif

namespace heddle::emulator::detail {

inline bool host_has_wide_vectors() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return true;
#endif
}

}  // namespace heddle::emulator::detail
