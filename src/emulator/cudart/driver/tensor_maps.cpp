// The driver's calls that make tensor maps.
#include <fmt/core.h>

#include <cstring>

#include "emulator/cudart/driver/driver.hpp"

namespace heddle::cudart {
namespace {

// A driver call leaves the runtime's last error alone, and a program may try a map to learn whether it is legal.
CUresult encode(const char* caller, CUtensorMap* result, const std::function<emulator::TensorMap(int arch)>& make) {
  CUresult status = CUDA_SUCCESS;
  call([&](Session& state) {
    try {
      if (result == nullptr || reinterpret_cast<std::uintptr_t>(result) % 64 != 0) {
        throw emulator::Error("the CUtensorMap must be aligned to 64 bytes");
      }
      const emulator::TensorMap map = make(state.machine.limits().arch);
      std::memcpy(result, map.bytes.data(), sizeof *result);
    } catch (const emulator::Error& error) {
      state.findings.add(state.machine, {.kind = emulator::FaultKind::illegal,
                                         .message = fmt::format("{} refused: {}", caller, error.what()),
                                         .is_warning = true});
      status = CUDA_ERROR_INVALID_VALUE;
    }
  });
  return status;
}

template <class T>
std::vector<T> array_of(const T* values, int count) {
  if (count <= 0) return {};
  if (values == nullptr) throw emulator::Error("an array argument is null");
  return {values, values + count};
}

emulator::TensorDescription describe(int arch, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                     const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* steps,
                                     CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                     CUtensorMapFloatOOBfill fill) {
  if (rank < 1 || rank > 5) throw emulator::Error(fmt::format("the rank is {}, and must be from 1 to 5", rank));
  const auto last_type = arch >= 100 ? emulator::TensorType::u6_padded : emulator::TensorType::tf32_ftz;
  const auto last_swizzle = arch >= 100 ? emulator::Swizzle::b128_atom64 : emulator::Swizzle::b128;
  if (type > static_cast<unsigned>(last_type) || swizzle > static_cast<unsigned>(last_swizzle) ||
      interleave > CU_TENSOR_MAP_INTERLEAVE_32B) {
    throw emulator::Error(fmt::format("sm_{} has no such element type, swizzle or interleave", arch));
  }
  const auto count = static_cast<int>(rank);
  return {.type = static_cast<emulator::TensorType>(type),
          .address = address,
          .extents = array_of(extents, count),
          .strides = array_of(strides, count - 1),
          .steps = array_of(steps, count),
          .interleave = static_cast<emulator::Interleave>(interleave),
          .swizzle = static_cast<emulator::Swizzle>(swizzle),
          .fill_with_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE};
}

}  // namespace
}  // namespace heddle::cudart

using namespace heddle::cudart;

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill fill) {
  return encode("cuTensorMapEncodeTiled", map, [&](int arch) {
    const auto tensor = describe(arch, type, rank, address, extents, strides, steps, interleave, swizzle, fill);
    return heddle::emulator::encode_tiled(tensor, array_of(box, static_cast<int>(rank)));
  });
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                 const cuuint64_t* extents, const cuuint64_t* strides, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill fill) {
  return encode("cuTensorMapEncodeIm2col", map, [&](int arch) {
    const auto tensor = describe(arch, type, rank, address, extents, strides, steps, interleave, swizzle, fill);
    const int spatial = static_cast<int>(rank) - 2;
    return heddle::emulator::encode_im2col(tensor,
                                           {array_of(lower, spatial), array_of(upper, spatial), channels, pixels});
  });
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  return encode("cuTensorMapReplaceAddress", map, [&](int /*arch*/) {
    heddle::emulator::TensorMap changed;
    std::memcpy(changed.bytes.data(), map, sizeof *map);
    heddle::emulator::replace_address(changed, address);
    return changed;
  });
}
