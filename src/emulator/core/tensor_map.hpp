// What the 128 bytes of a tensor map hold here.
#pragma once

#include "emulator/ptx/type.hpp"

namespace heddle::emulator::detail {

struct TensorFields {
  static constexpr U32 signature = 0x68656464, max_rank = 5;

  U64 address = 0;
  U64 unused = 0;  // CuTe edits this word to work round old drivers
  std::array<U64, max_rank - 1> strides{};
  std::array<U32, max_rank> last_index{};  // an extent may be 2^32
  U32 mark = signature;
  std::array<U16, max_rank> box{};  // for im2col, the channels and the pixels
  std::array<std::int16_t, 3> lower_corner{}, upper_corner{};
  std::array<U8, max_rank> steps{};
  U8 rank = 0;
  TensorType type = TensorType::u8;
  Interleave interleave = Interleave::none;
  Swizzle swizzle = Swizzle::none;
  U8 fill_with_nan = 0, im2col = 0;
  U8 atomicity = 0;  // of the 128-byte swizzle: 16 bytes, 32, 32 with a flip of 8, or 64
  std::array<U8, 22> padding{};

  [[nodiscard]] I64 extent(U32 dimension) const { return I64{last_index[dimension]} + 1; }
  [[nodiscard]] Type element() const;  // u8 for the narrower types
  // What an element takes up in shared memory, with any padding, and in global memory.
  [[nodiscard]] U32 shared_bits() const { return type == TensorType::u4 ? 4 : bits_of(element()); }
  [[nodiscard]] U32 global_bits() const {
    if (type < TensorType::u4) return shared_bits();
    return type == TensorType::u6_padded ? 6 : 4;
  }
  [[nodiscard]] bool needs_blackwell() const { return type >= TensorType::u4 || atomicity != 0; }
  [[nodiscard]] U32 swizzle_bytes() const { return 16U << static_cast<U8>(swizzle); }
  // The first of the driver's rules that it breaks, or nothing. A kernel can edit a map, so copies ask again.
  [[nodiscard]] std::string broken_rule() const;
};
static_assert(sizeof(TensorFields) == sizeof(TensorMap) && std::has_unique_object_representations_v<TensorFields>);

}  // namespace heddle::emulator::detail
