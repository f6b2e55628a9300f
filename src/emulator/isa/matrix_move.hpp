// What all shapes of ldmatrix and stmatrix share. Each of the first 8 * `count` lanes names a row of 16 bytes.
#pragma once

#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {

Request locate_matrix_rows(Warp& warp, const Instruction& in, Touch touch, const Operand& address);
// The whole warp moves the rows as one, so its lanes are in order with each other before and after.
Accounted account_matrix_rows(Warp& warp, const Instruction& in, const Request& request);

}  // namespace heddle::emulator::detail
