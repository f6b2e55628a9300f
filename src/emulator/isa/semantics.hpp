// What loads, stores, atomics and reductions have in common: memory orders, scopes and the operators.
#pragma once

#include "emulator/core/access.hpp"
#include "emulator/isa/families.hpp"

namespace heddle::emulator::detail {

// An instruction's flags.
namespace ordering {
constexpr U32 strong = 1, acquires = 2, releases = 4, block_scope = 8, cluster_scope = 16;
constexpr U32 first_free = 32;  // for a family's own
}  // namespace ordering

// Takes .relaxed, .acquire, .release or .acq_rel, and a scope. False if there was no order.
bool take_ordering(Decoder& decoder);

inline Reach reach_of(const Instruction& instruction) {
  if (instruction.has(ordering::block_scope)) return Reach::block;
  return instruction.has(ordering::cluster_scope) ? Reach::cluster : Reach::gpu;
}

enum class Operator : U8 { add, min, max, inc, dec, bit_and, bit_or, bit_xor, exchange, compare_and_swap };
Operator take_operator(Decoder& decoder);

// The new value of a location of up to 64 bits. Additions of f32 in global memory flush subnormals.
U64 reduce(Operator op, Type type, U64 old, U64 operand, bool flush);
// The same in place, for `bytes` of consecutive elements.
void reduce_into(U8* target, const U8* operands, U64 bytes, Operator op, Type type, bool flush);

}  // namespace heddle::emulator::detail
