// The warp-wide multiply, which mma and wmma share.
#pragma once

#include "emulator/isa/families.hpp"
#include "emulator/isa/tensor_core.hpp"

namespace heddle::emulator::detail {

bool has_valid_types(const Product& product);

// Takes the operands d, a, b and c for a product whose types are set. A and B may have more registers than they need.
void decode_product(Decoder& decoder, Product product, const std::array<U32, 3>& shape, U32 a_registers = 0,
                    U32 b_registers = 0);

}  // namespace heddle::emulator::detail
