#include "emulator/isa/sparsity.hpp"

#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {

std::array<U32, 3> kept_shape(Decoder& d, Type input, std::array<U32, 3> shape) {
  if ((bits_of(input) != 8 && bits_of(input) != 16) || U64{shape[2]} * bits_of(input) != 512)
    d.fail("of the sparse forms, the emulator has those with K = 32 for 16-bit types and K = 64 for 8-bit ones");
  shape[2] /= 2;
  return shape;
}

Sparsity take_metadata(Decoder& d, Type input, bool ordered) {
  d.source(Type::b32);
  const I64 selector = d.immediate();
  if (selector != 0 && (selector != 1 || bits_of(input) == 8))
    d.fail(text("the sparsity selector is {}, and must be {}", selector, bits_of(input) == 8 ? "0" : "0 or 1"));
  return {static_cast<U32>(selector), ordered};
}

std::array<U64, 16> read_positions(Warp& warp, const Instruction& in, const Row& metadata, Type input,
                                   const Sparsity& sparsity) {
  const bool wide = bits_of(input) == 16;
  std::array<U64, 16> positions{};
  for (U32 row = 0; row < 16; ++row) {
    for (U32 four = 0; four < (wide ? 8U : 16U); ++four) {
      const U32 lane = row % 8 * 4 + (wide ? 2 * sparsity.selector + four / 4 : row / 8 + four / 8 * 2);
      const U32 both = metadata[lane] >> 4 * (wide ? row / 8 * 4 + four % 4 : four % 8) & 15;
      if (both % 4 == both / 4 || (sparsity.ordered && both % 4 > both / 4)) {
        stop(warp, in, Outcome::illegal,
             text("{} gives sparse metadata with the positions {} and {}, which must {}",
                  name_threads(warp, 1U << lane), both % 4, both / 4, sparsity.ordered ? "ascend" : "differ"));
      }
      positions[row] |= U64{both} << 4 * four;
    }
  }
  return positions;
}

}  // namespace heddle::emulator::detail
