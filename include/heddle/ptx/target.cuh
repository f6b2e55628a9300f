// The architecture that is being compiled for.
#pragma once

#include "heddle/layout/portable.hpp"

namespace heddle::ptx {

/// 80 for sm_80, and so on. nvcc's host pass checks device code too, and takes it as written for Hopper.
#ifdef __CUDA_ARCH__
inline constexpr int arch = __CUDA_ARCH__ / 10;
#else
inline constexpr int arch = 90;
#endif

#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
inline constexpr bool is_sm_90a = false;
#else
inline constexpr bool is_sm_90a = true;
#endif

#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL) && !defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
inline constexpr bool has_tensor_map_edits = false;
#else
inline constexpr bool has_tensor_map_edits = true;
#endif

#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ / 100 != 12 || !defined(__CUDA_ARCH_FAMILY_SPECIFIC__))
inline constexpr bool has_microscaled_mma = false;
#else
inline constexpr bool has_microscaled_mma = true;
#endif

/// A class is instantiated once, so a whole file gets one error however many such instructions it has.
template <bool Present>
struct NeedsSm90a {
  static_assert(Present, "heddle: wgmma and setmaxnreg need the flag -gencode arch=compute_90a,code=sm_90a");
  static constexpr bool met = Present;
};

/// Whether the target is sm_90a. The argument makes the check depend on a template parameter, so that it fails only
/// where the instruction is used.
template <int Delay>
inline constexpr bool on_sm_90a = NeedsSm90a<is_sm_90a && Delay == Delay>::met;

template <bool Present>
struct NeedsBlackwellsOwnTarget {
  static_assert(Present, "heddle: on Blackwell, setmaxnreg needs a target such as sm_120a, and CUDA 12.9 or later");
  static constexpr bool met = Present;
};

/// Blackwell's own targets have setmaxnreg too, as they have the edits of tensor maps.
template <int Delay>
inline constexpr bool has_setmaxnreg =
    heddle::detail::Either<(arch >= 100), NeedsBlackwellsOwnTarget<has_tensor_map_edits && Delay == Delay>,
                           NeedsSm90a<has_tensor_map_edits && Delay == Delay>>::met;

}  // namespace heddle::ptx
