// The metadata of mma.sp and of the sparse wgmma, which lay it out alike.
#pragma once

#include "emulator/isa/mma.hpp"

namespace heddle::emulator::detail {

struct Sparsity {
  U32 selector = 0;      // which pair of each four lanes gives the metadata of a 16-bit type
  bool ordered = false;  // whether the two positions of each four must ascend
};

// Checks that the emulator has this sparse form, and gives the shape of the dense product of A's kept elements.
std::array<U32, 3> kept_shape(Decoder& d, Type input, std::array<U32, 3> shape);
// Takes the metadata and the sparsity selector, which are the next two operands.
Sparsity take_metadata(Decoder& d, Type input, bool ordered);

// The positions of each of a warp's 16 rows, for `multiply_sparse`. It stops the warp if any is undefined.
std::array<U64, 16> read_positions(Warp& warp, const Instruction& in, const Row& metadata, Type input,
                                   const Sparsity& sparsity);

}  // namespace heddle::emulator::detail
