// sm_120's mma.sync with a .kind: types of 4, 6 and 8 bits, with or without block scales.
#include "emulator/isa/blackwell/row_product.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 mma_rows = 16, mma_columns = 8;

// The operands are D, A, B and C, and then for each of A and B its scales, a byte's number and a thread's.
struct NarrowMma {
  Element a = Element::e4m3, b = Element::e4m3, scale = Element::ue8m0;
  Type d = Type::f32;
  U32 depth = 32;
  U32 blocks = 0;  // of K, each with a scale

  [[nodiscard]] U32 sum_registers() const { return d == Type::f16 ? 2 : 4; }
};

// Four neighbouring lanes hold 16 bytes of a row of A, or of a column of B, in one register.
void read_fragments(const Warp& warp, const Operand* registers, U32 count, Factor& factor) {
  const U32 pitch = 256 / factor.depth(), per_register = 32 / pitch, halves = count / 8;
  // In a byte, fp4 lies in the middle and fp6 at the bottom.
  const U32 padding = pitch == 8 && factor.element() == Element::e2m1 ? 2 : 0;
  for (U32 index = 0; index < count; ++index) {
    for (U32 k = 0; k < factor.depth(); ++k) {
      const U32 word = k / per_register;
      const U32 bits = warp.row(registers[word / 4 * halves + index / 8])[index % 8 * 4 + word % 4];
      factor.set(index, k, bits >> (k % per_register * pitch + padding));
    }
  }
}

// A pair of each four lanes has the scales of A's rows r and r + 8, and one of them has that of a column of B.
void apply_scales(Warp& warp, const Instruction& in, const Operand* operands, U32 count, Factor& factor) {
  const auto& mma = in.as<NarrowMma>();
  const U32 byte = warp.read_first(operands[1]) & 0xFFFF, thread = warp.read_first(operands[2]) & 0xFFFF;
  const U32 holders = count / 8;
  if (byte >= 4 || byte % mma.blocks != 0 || thread >= 4 / holders) {
    stop(warp, in, Outcome::illegal,
         text("{} selects the scales of {} with byte {} and thread {}; the byte must be a multiple of {} below 4, and "
              "the thread below {}",
              name_threads(warp, all_lanes), count == mma_rows ? "A" : "B", byte, thread, mma.blocks, 4 / holders));
  }
  for (U32 index = 0; index < count; ++index) {
    const U32 scales = warp.row(operands[0])[index % 8 * 4 + thread * holders + index / 8];
    factor.scale(index, scales >> 8 * byte, mma.blocks, mma.scale);
  }
}

void run_narrow_mma(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
  const auto& mma = in.as<NarrowMma>();
  const Operand *a_registers = &in.operands[mma.sum_registers()], *b_registers = a_registers + 4, *c = b_registers + 2;
  Factor a(mma.a, mma_rows, mma.depth), b(mma.b, mma_columns, mma.depth);
  read_fragments(warp, a_registers, mma_rows, a);
  read_fragments(warp, b_registers, mma_columns, b);
  if (mma.blocks != 0) {
    apply_scales(warp, in, c + 4, mma_rows, a);
    apply_scales(warp, in, c + 7, mma_columns, b);
  }
  const bool halves = mma.d == Type::f16;
  std::array<Row, 4> results{};
  for (U32 row = 0; row < mma_rows; ++row) {
    const auto holder = [&](U32 column) { return halves ? row / 8 : row / 8 * 2 + column % 2; };
    const auto lane = [&](U32 column) { return row % 8 * 4 + column / 2; };
    const auto shift = [&](U32 column) { return halves ? column % 2 * 16 : 0; };
    std::array<U32, mma_columns> sums{};
    for (U32 column = 0; column < mma_columns; ++column)
      sums[column] = warp.row(c[holder(column)])[lane(column)] >> shift(column);
    multiply_row({.d = mma.d, .row = row}, a, b, sums);
    for (U32 column = 0; column < mma_columns; ++column)
      results[holder(column)][lane(column)] |= sums[column] << shift(column);
  }
  for (U32 index = 0; index < mma.sum_registers(); ++index) warp.write_row(in.operands[index], results[index]);
  warp.launch->flops += U64{2} * mma_rows * mma_columns * mma.depth;
}

}  // namespace

bool decode_narrow_mma(Decoder& d) {
  enum Kind : U8 { f8f6f4, mxf8f6f4, mxf4, mxf4nvf4 };
  const std::optional<U8> kind = d.take_any({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  if (!kind) return false;
  d.require_family({120});
  if (d.take_any({"sp", "sp::ordered_metadata"})) d.fail("the emulator does not have the sparse form of this kind");
  NarrowMma mma{.depth = *kind >= mxf4 ? 64U : 32U};
  if (d.take_shape() != std::array{mma_rows, mma_columns, mma.depth}) d.fail("this kind has no such shape");
  if (d.take_one({"row", "col"}) != 0 || d.take_one({"row", "col"}) != 1) d.fail("this shape is only .row.col");
  for (Element* element : {&mma.a, &mma.b})
    *element = static_cast<Element>(d.take_one({"e4m3", "e5m2", "e2m3", "e3m2", "e2m1"}));
  mma.d = d.take_type({Type::f32, *kind == f8f6f4 ? Type::f16 : Type::f32});
  d.take_type({mma.d});
  if (*kind != f8f6f4) {
    d.expect("block_scale");
    const std::optional<U8> size = d.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
    mma.blocks = size ? 1U << *size : mma.depth / 32;
    mma.scale = d.take_one({"ue8m0", "ue4m3"}) == 0 ? Element::ue8m0 : Element::ue4m3;
    const bool fits =
        (mma.blocks == mma.depth / 32 && mma.scale == Element::ue8m0) || (*kind == mxf4nvf4 && mma.blocks == 4);
    if (!fits || (*kind == mxf4nvf4 && !size)) d.fail("this kind does not go with that .scale_vec and type of scale");
  }
  if (*kind >= mxf4 && (mma.a != Element::e2m1 || mma.b != Element::e2m1)) d.fail("this kind multiplies only .e2m1");
  d.destinations(Type::b32, mma.sum_registers());
  for (const U32 count : {4U, 2U, mma.sum_registers()}) d.source_vector(Type::b32, count);
  for (U32 factor = 0; mma.blocks != 0 && factor < 2; ++factor) {
    d.source_vector(Type::b32, 1);
    d.source_vector(Type::u16, 2);
  }
  d->details = std::make_shared<NarrowMma>(mma);
  d->run = run_narrow_mma;
  return true;
}

}  // namespace heddle::emulator::detail
