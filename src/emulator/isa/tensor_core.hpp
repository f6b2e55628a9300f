// The arithmetic of the tensor cores, for mma, wmma and wgmma alike.
//
// All of them work on core matrices: 8 rows of 16 bytes, with K along the row. A register of A or B, seen across a
// warp, is exactly one, and so are the pieces that a wgmma descriptor picks out of shared memory.
#pragma once

#include "emulator/core/code.hpp"

namespace heddle::emulator::detail {

// How floating-point products are summed. They are exact. `depth` of them and the accumulator are aligned to their
// largest exponent and cut off at `fraction_bits`; those are added exactly; the sum is cut off at `result_bits`, or
// rounded to nearest for an f16 accumulator.
struct Summation {
  U32 depth = 16;
  U32 fraction_bits = 25;
  U32 result_bits = 23;
};
Summation summation_of(int arch, Type input, bool warpgroup);

struct Product {
  Type a = Type::f16, b = Type::f16, c = Type::f32, d = Type::f32;
  U32 m_cores = 2, n_cores = 1, k_cores = 2;
  Summation summation{};
  bool negate = false;
  bool saturate = false;   // integers
  bool exclusive = false;  // single bits: xor, not and

  [[nodiscard]] U32 a_rows() const { return m_cores * k_cores; }
  [[nodiscard]] U32 b_rows() const { return n_cores * k_cores; }
  // An 8x8 block of accumulators is two registers, of the even and the odd columns; in f16 it is one.
  [[nodiscard]] U32 accumulator_rows(Type type) const { return m_cores * n_cores * (type == Type::f16 ? 1 : 2); }
};

constexpr U32 max_m_cores = 4, max_n_cores = 32, max_k_cores = 2;

// d = a * b + c. A's cores run along M first, B's along K first, and the accumulators' along M first.
// Each list holds pointers to rows; d may be c.
void multiply(const Product& product, const Row* const* a, const Row* const* b, const Row* const* c, Row* const* d);

// The same for an A with 2:4 sparsity, of 16 rows. B has twice the product's cores along K. `positions[row]` has two
// bits for each element of A's row, which say which of its four in B that element meets.
void multiply_sparse(const Product& product, const std::array<U64, 16>& positions, const Row* const* a,
                     const Row* const* b, const Row* const* c, Row* const* d);

// Transposes a core matrix of 16-bit elements.
Row transposed(const Row& matrix);

}  // namespace heddle::emulator::detail
