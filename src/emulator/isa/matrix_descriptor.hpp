// Where a descriptor of wgmma or tcgen05 puts a matrix in shared memory. The two differ in how they name the swizzle.
#pragma once

#include "emulator/isa/tensor_box.hpp"

namespace heddle::emulator::detail {

class MatrixDescriptor {
 public:
  static constexpr U32 chunk_bytes = 16;

  MatrixDescriptor(U64 bits, U32 swizzle_bytes)
      : start_(field(bits)),
        leading_(field(bits >> 16)),
        stride_(field(bits >> 32)),
        base_offset_(bits >> 49 & 7),
        swizzle_bytes_(swizzle_bytes) {}

  // Where a core matrix starts, before the swizzle. In the MN-major form its rows run along K.
  [[nodiscard]] U32 core(U32 outer, U32 k, bool mn_major) const {
    const U32 chunks = swizzle_bytes_ / chunk_bytes;
    if (chunks == 1) return start_ + outer * stride_ + k * leading_;
    if (!mn_major) return start_ + outer * stride_ + k % chunks * chunk_bytes + k / chunks * leading_;
    return start_ + (outer & (chunks - 1)) * chunk_bytes + (outer >> std::countr_zero(chunks)) * leading_ + k * stride_;
  }
  // The swizzle keeps `atom_bytes` together.
  [[nodiscard]] U32 row(U32 core, U32 index, U32 atom_bytes = chunk_bytes) const {
    return swizzled(core + index * swizzle_bytes_, swizzle_bytes_, base_offset_, atom_bytes);
  }

 private:
  static U32 field(U64 bits) { return static_cast<U32>(bits & 0x3FFF) * chunk_bytes; }
  U32 start_, leading_, stride_, base_offset_, swizzle_bytes_;
};

}  // namespace heddle::emulator::detail
