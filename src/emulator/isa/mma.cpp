// mma.sync, in every dense shape and type, and mma.sp.
#include "emulator/isa/mma.hpp"

#include <algorithm>
#include <cfenv>

#include "emulator/core/state.hpp"
#include "emulator/isa/numeric.hpp"
#include "emulator/isa/sparsity.hpp"

namespace heddle::emulator::detail {
namespace {

struct Mma {
  Product product;
  U32 a = 0, b = 0, c = 0;  // where their operands start; d's come first
  U64 flops = 0;
  bool a_by_column = false, b_by_row = false;  // only m8n8k4 in f16 has a choice
  std::optional<Sparsity> sparsity{};          // the metadata is then the last operand
};

bool begin(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return false;
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
  warp.launch->flops += in.as<Mma>().flops;
  return true;
}

void run_product(Warp& warp, const Instruction& in) {
  if (!begin(warp, in)) return;
  const Mma& mma = in.as<Mma>();
  // A destination may also be a source of a later block.
  std::array<Row, 8> results;
  std::array<const Row*, 32> rows;
  std::array<Row*, 8> into{};
  for (U32 index = 0; index < mma.a; ++index) into[index] = &results[index];
  for (U32 index = mma.a; index < in.operands.size(); ++index) rows[index] = &warp.row(in.operands[index]);
  if (mma.sparsity) {
    const auto positions = read_positions(warp, in, *rows[in.operands.size() - 1], mma.product.a, *mma.sparsity);
    multiply_sparse(mma.product, positions, &rows[mma.a], &rows[mma.b], &rows[mma.c], into.data());
  } else {
    multiply(mma.product, &rows[mma.a], &rows[mma.b], &rows[mma.c], into.data());
  }
  for (U32 index = 0; index < mma.a; ++index) warp.registers[in.operands[index].slot] = results[index];
}

// sm_90 has no fp8 mma.sync. The assembler widens the operands to f16, multiplies the low pair of each register's
// bytes and then the high pair, starting from zero, and adds C in an ordinary addition.
void run_widened(Warp& warp, const Instruction& in) {
  if (!begin(warp, in)) return;
  const Mma& mma = in.as<Mma>();
  Product halves = mma.product;
  halves.a = halves.b = Type::f16;
  halves.c = halves.d;
  std::array<Row, 12> rows{};  // in the order of the operands
  std::array<Row*, 12> pointers{};
  for (U32 index = 0; index < mma.c; ++index) pointers[index] = &rows[index];
  for (const U32 shift : {0U, 16U}) {
    for (U32 at = mma.a * warp_size; at < mma.c * warp_size; ++at) {
      const U32 index = at / warp_size, pair = warp.row(in.operands[index])[at % warp_size] >> shift;
      const auto widen = [type = index < mma.b ? mma.product.a : mma.product.b](U32 byte) {
        return to_f16(static_cast<float>(to_double(byte & 0xFF, type)));
      };
      rows[index][at % warp_size] = widen(pair) | widen(pair >> 8) << 16;
    }
    multiply(halves, &pointers[mma.a], &pointers[mma.b], pointers.data(), pointers.data());
  }
  for (U32 at = 0; at < mma.a * warp_size; ++at) {
    U32& sum = rows[at / warp_size][at % warp_size];
    const U32 c = warp.row(in.operands[mma.c + at / warp_size])[at % warp_size];
    const auto add = [&](U32 shift) { return to_f16(from_f16(sum >> shift) + from_f16(c >> shift)) << shift; };
    sum = halves.d == Type::f16 ? add(0) | add(16) : std::bit_cast<U32>(canonical(as_float(sum) + as_float(c)));
  }
  for (U32 index = 0; index < mma.a; ++index) warp.registers[in.operands[index].slot] = rows[index];
}

// Doubles are summed by a chain of fused multiply-adds, in order of K. A core matrix is 8x4.
void run_doubles(Warp& warp, const Instruction& in) {
  if (!begin(warp, in)) return;
  const Mma& mma = in.as<Mma>();
  const auto element = [&](U32 operand, U32 lane) { return as_double(warp.read(in.operands[operand], lane)); };
  constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  if (in.rounding != Rounding::nearest_even) std::fesetround(modes.at(static_cast<U8>(in.rounding)));
  std::array<PerLane<double>, 4> results{};
  for (U32 index = 0; index < mma.a; ++index) {
    for (U32 lane = 0; lane < warp_size; ++lane) {
      const U32 row = lane / 4, column = lane % 4 * 2 + index % 2;
      double& sum = results[index][lane] = element(mma.c + index, lane);
      for (U32 k = 0; k < 4 * mma.product.k_cores; ++k) {
        sum = std::fma(element(mma.a + k / 4 * mma.product.m_cores + index / 2, 4 * row + k % 4),
                       element(mma.b + k / 4, 4 * column + k % 4), sum);
      }
    }
  }
  for (U32 at = 0; at < mma.a * warp_size; ++at) {
    warp.write(in.operands[at / warp_size], at % warp_size,
               std::bit_cast<U64>(results[at / warp_size][at % warp_size]));
  }
  if (in.rounding != Rounding::nearest_even) std::fesetround(FE_TONEAREST);
}

// Volta's m8n8k4: four separate products, each on lanes 4q to 4q+3 and the same plus 16.
void run_quad_pairs(Warp& warp, const Instruction& in) {
  if (!begin(warp, in)) return;
  const Mma& mma = in.as<Mma>();
  const auto half = [&](U32 first, U32 lane, U32 index) {
    return static_cast<float>(to_double(warp.row(in.operands[first + index / 2])[lane] >> (index % 2 * 16), Type::f16));
  };
  // The lane, within its quad pair, and the element that hold an accumulator.
  const auto holder = [](Type type, U32 row, U32 column) {
    if (type == Type::f16) return std::pair(row % 4 + row / 4 * 16, column);
    return std::pair((row & 1) + (column & 2) + row / 4 * 16, (column & 5) + (row & 2));
  };
  std::array<Row, 8> results{};
  for (U32 at = 0; at < 4 * 64; ++at) {
    const U32 quad = at / 64 * 4, row = at / 8 % 8, column = at % 8;
    const auto operand = [&](U32 first, bool along_lanes, U32 outer, U32 k) {
      return half(first, quad + outer / 4 * 16 + (along_lanes ? k : outer % 4), along_lanes ? outer % 4 : k);
    };
    const auto [c_lane, c_index] = holder(mma.product.c, row, column);
    const float c = mma.product.c == Type::f16 ? half(mma.c, quad + c_lane, c_index)
                                               : as_float(warp.row(in.operands[mma.c + c_index])[quad + c_lane]);
    std::array<float, 4> p{};
    for (U32 k = 0; k < 4; ++k)
      p[k] = operand(mma.a, mma.a_by_column, row, k) * operand(mma.b, mma.b_by_row, column, k);
    // These orders fit an H100's answers, though few of the f16 ones tell one order from another.
    const float sum = mma.product.d == Type::f16 ? p[0] + p[1] + c + (p[2] + p[3]) : 0 + p[0] + p[1] + p[2] + p[3] + c;
    const auto [lane, index] = holder(mma.product.d, row, column);
    const auto bits = static_cast<U32>(from_double(sum, mma.product.d));
    mma.product.d == Type::f16 ? results[index / 2][quad + lane] |= bits << (index % 2 * 16)
                               : results[index][quad + lane] = bits;
  }
  for (U32 index = 0; index < mma.a; ++index) warp.registers[in.operands[index].slot] = results[index];
}

void take_operands(Decoder& d, Mma mma, const std::array<U32, 4>& counts) {
  const Type input = mma.product.a == Type::f64 ? Type::f64 : Type::b32;
  const auto accumulator = [](Type type) { return type == Type::f16 ? Type::b32 : type; };
  d.destinations(accumulator(mma.product.d), counts[0]);
  d.source_vector(input, counts[1]);
  d.source_vector(input, counts[2]);
  d.source_vector(accumulator(mma.product.c), counts[3]);
  mma.a = counts[0];
  mma.b = mma.a + counts[1];
  mma.c = mma.b + counts[2];
  d->details = std::make_shared<Mma>(mma);
}

void decode_sparse(Decoder& d, const Product& product, const std::array<U32, 3>& shape, bool ordered) {
  d.require(80);
  if (shape[0] != 16) d.fail("there is no such shape");
  decode_product(d, product, kept_shape(d, product.a, shape), 0, 4);
  Mma mma = d->as<Mma>();
  mma.sparsity = take_metadata(d, product.a, ordered);
  mma.flops *= 2;
  d->details = std::make_shared<Mma>(mma);
  d->run = run_product;
}

void decode_mma(Decoder& d) {
  d.expect("sync");
  d.expect("aligned");
  if (decode_narrow_mma(d)) return;
  const bool ordered = d.take("sp::ordered_metadata"), sparse = ordered || d.take("sp");
  const std::array<U32, 3> shape = d.take_shape();
  Mma mma;
  mma.a_by_column = d.take_one({"row", "col"}) == 1;
  mma.b_by_row = d.take_one({"col", "row"}) == 1;
  Product& product = mma.product;
  for (Type* type : {&product.d, &product.a, &product.b, &product.c}) *type = d.take_type();
  if (!sparse && shape == std::array<U32, 3>{8, 8, 4} && product.a == Type::f16) {
    if (!has_valid_types(product)) d.fail("these types do not go together");
    mma.flops = U64{4} * 2 * 8 * 8 * 4;
    d->run = run_quad_pairs;
    return take_operands(d, mma, {product.d == Type::f16 ? 4U : 8U, 2, 2, product.c == Type::f16 ? 4U : 8U});
  }
  if (mma.a_by_column || mma.b_by_row) d.fail("this shape is only .row.col");
  if ((shape[0] != 8 && shape[0] != 16) || shape[1] != 8) d.fail("there is no such shape");
  sparse ? decode_sparse(d, product, shape, ordered) : decode_product(d, product, shape);
}

}  // namespace

bool has_valid_types(const Product& product) {
  const auto one_of = [](Type type, std::initializer_list<Type> types) { return std::ranges::count(types, type) != 0; };
  const auto inputs = [&](std::initializer_list<Type> types) {
    return one_of(product.a, types) && one_of(product.b, types);
  };
  const auto sums = [&](std::initializer_list<Type> types) {
    return one_of(product.c, types) && one_of(product.d, types);
  };
  if (inputs({Type::f16}) || inputs({Type::e4m3, Type::e5m2})) return sums({Type::f16, Type::f32});
  if (inputs({Type::bf16}) || inputs({Type::tf32})) return sums({Type::f32});
  if (inputs({Type::f64})) return sums({Type::f64});
  return (inputs({Type::s8, Type::u8}) || inputs({Type::s4, Type::u4}) || inputs({Type::b1})) && sums({Type::s32});
}

void decode_product(Decoder& d, Product product, const std::array<U32, 3>& shape, U32 a_registers, U32 b_registers) {
  if (!has_valid_types(product)) d.fail("these types do not go together");
  const bool doubles = product.a == Type::f64;
  const U64 core_bits = doubles ? 256 : 128, k_bits = U64{shape[2]} * bits_of(product.a);
  product.m_cores = shape[0] / 8;
  product.n_cores = shape[1] / 8;
  product.k_cores = static_cast<U32>(k_bits / core_bits);
  if (k_bits == 0 || k_bits % core_bits != 0 || product.k_cores > (doubles ? 4 : max_k_cores))
    d.fail("this type has no such shape");
  if (product.a == Type::bf16 || product.a == Type::tf32 || doubles) d.require(doubles && shape[0] == 16 ? 90 : 80);
  if (product.a == Type::e4m3 || product.a == Type::e5m2) d.require(89);
  if (doubles) d.take_rounding();
  if (product.d == Type::s32) product.saturate = d.take("satfinite");
  if (product.a == Type::b1) {
    product.exclusive = d.take_one({"and", "xor"}) == 1;
    d.expect("popc");
  }
  product.summation = summation_of(d.arch(), product.a, false);
  d->run = doubles ? run_doubles : run_product;
  if (is_float(product.a) && bits_of(product.a) == 8 && d.arch() >= 90 && product.c == product.d) d->run = run_widened;
  take_operands(d, {.product = product, .flops = U64{2} * shape[0] * shape[1] * shape[2]},
                {product.accumulator_rows(product.d), std::max(a_registers, product.a_rows()),
                 std::max(b_registers, product.b_rows()), product.accumulator_rows(product.c)});
}

Opcodes mma_opcodes() { return {{"mma", decode_mma}}; }

}  // namespace heddle::emulator::detail
