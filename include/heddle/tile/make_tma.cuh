// Encodes a tensor for TMA on the host. The driver is reached through the CUDA runtime, so there is nothing to link.
#pragma once

#include "heddle/tile/ragged_tma.cuh"

#ifndef __CUDACC_RTC__
#include "heddle/atom/small_tensor_maps.hpp"

namespace heddle {

/// Encodes a tensor map with the driver. Throws heddle::Error with the rule that the description breaks, if any.
inline TensorMap encode_tensor_map(const TensorMapSpec& spec) {
  if (const Refusal why = check(spec)) throw Error(text(why));
  using Tiled =
      int (*)(TensorMap*, int, u32, const void*, const i64*, const i64*, const int*, const int*, int, int, int, int);
  using Im2col = int (*)(TensorMap*, int, u32, const void*, const i64*, const i64*, const int*, const int*, int, int,
                         const int*, int, int, int, int);
  const char* const name = spec.im2col ? "cuTensorMapEncodeIm2col" : "cuTensorMapEncodeTiled";
  void* function = nullptr;
  if (const cudaError_t status = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
      status != cudaSuccess || function == nullptr) {
    throw Error(text("the driver cannot encode tensor maps: ", cudaGetErrorString(status)));
  }
  const detail::DriverCodes codes = detail::driver_codes(spec);
  alignas(128) TensorMap map;  // CUDA 13 raised the alignment from 64.
  const auto call = [&](auto encode, auto... box) {
    return encode(&map, codes.element, spec.rank, spec.data, spec.extents, spec.stride_bytes + 1, box..., spec.steps, 0,
                  codes.swizzle, codes.l2_fetch, 0);
  };
  const int status = spec.im2col ? call(reinterpret_cast<Im2col>(function), spec.lower_corner, spec.upper_corner,
                                        spec.box[0], spec.box[1])
                                 : call(reinterpret_cast<Tiled>(function), spec.box);
  if (status != 0) throw Error(text(name, " failed with error ", status));
  int device = 0, major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  if (major >= 10) detail::allow_for_small_tensor(map, spec);
  return map;
}

namespace detail {

template <class Tile, int Shares, class T, Order Along, int Rank, int Alignment>
TensorMapSpec describe_for_tma(const GlobalTensor<T, Along, Rank, Alignment>& tensor) {
  constexpr TmaBox box = BoxOf<typename Tile::View, Shares>::derived.box;
  static_assert(Rank <= TensorMapSpec::max_rank, "heddle: TMA takes at most 5 dimensions");
  static_assert(same_format<Mutable<T>, typename Tile::Element>(),
                "heddle: the tensor and the tile must hold one type");
  static_assert(box.order == Along,
                "heddle: TMA cannot transpose, so declare the tile with tma_order<the tensor's order>");
  TensorMapSpec spec = tensor_map_spec(box, tensor.data, bits_of<T>, tensor.rows(), tensor.cols(),
                                       tensor.strides[Along == Order::col ? 1 : 0]);
  if constexpr (HasFormat<T>) spec.type = type_of<T>;
  if (const i64 line_bytes = spec.extents[0] * spec.element_bytes; same<T, Mutable<T>> && line_bytes % 16 != 0) {
    throw Error(text("TMA stores 16 bytes at a time, and would write past lines of ", line_bytes,
                     " bytes; pass a tensor of const elements if it is only loaded"));
  }
  for (int d = 2; d < Rank; ++d) spec = with_batch(spec, tensor.extents[d], tensor.strides[d]);
  return spec;
}

}  // namespace detail

/// Encodes the tensor map for copies between a tensor and shared tiles of type `Tile`. With `Shares` above 1, that many
/// blocks each load a part of the tile and multicast it. TMA stores whole pieces of 16 bytes, so unless the elements
/// are const, the contiguous extent must be a multiple of that.
template <class Tile, int Shares = 1, class T, Order Along, int Rank, int Alignment>
TmaFor<Tile, Shares, Rank> make_tma(const GlobalTensor<T, Along, Rank, Alignment>& tensor) {
  if constexpr (detail::any_invalid<TmaFor<Tile, Shares, Rank>>) {
    return {};
  } else {
    return {encode_tensor_map(detail::describe_for_tma<Tile, Shares>(tensor))};
  }
}

/// As `make_tma`, for copies that a kernel limits to runs of rows. The tensor has up to 2^30 of them, and at most one
/// batch dimension.
template <class Tile, int Shares = 1, class T, Order Along, int Rank, int Alignment>
RaggedTmaFor<Tile, Shares, Rank> make_ragged_tma(const GlobalTensor<T, Along, Rank, Alignment>& tensor) {
  if constexpr (detail::any_invalid<TmaFor<Tile, Shares, Rank>>) {
    return {};
  } else {
    const TensorMapSpec spec = detail::describe_for_tma<Tile, Shares>(tensor);
    if (spec.extents[1] < 0 || spec.extents[1] > detail::ragged_lines || spec.stride_bytes[1] > i64{1} << 34) {
      throw Error(text("a ragged tensor has 0 to 2^30 lines that are up to 2^34 bytes apart, not ", spec.extents[1],
                       " lines that are ", spec.stride_bytes[1], " bytes apart"));
    }
    return {encode_tensor_map(detail::with_ragged_lines(spec)), static_cast<int>(spec.extents[1])};
  }
}

}  // namespace heddle
#endif
