// ldmatrix and stmatrix of bytes, and of the types of 4 and 6 bits that ldmatrix widens to bytes.
#include "emulator/isa/blackwell/element.hpp"
#include "emulator/isa/matrix_move.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 sixteen_rows = 1;

// `count` is the number of registers, each of which takes eight rows, and `mode` the bits of an element in memory.
void load_byte_matrices(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  Request request = locate_matrix_rows(warp, in, Touch::read, in.operands[in.count]);
  // Unwritten values are not followed through these forms, and a row's padding need not be written.
  request.destinations = nullptr;
  request.element = request.size;
  account_matrix_rows(warp, in, request);
  for (U32 index = 0; index < in.count; ++index) {
    Row matrix{};
    for (U32 at = 0; at < 4 * warp_size; ++at) {
      const U32 row = at / 16, column = at % 16;
      const U32 element = in.has(sixteen_rows)
                              ? packed_element(request.data[index / 2 * 16 + column], index % 2 * 8 + row, in.mode)
                              : packed_element(request.data[8 * index + row], column, in.mode);
      matrix[at / 4] |= element << 8 * (at % 4);
    }
    warp.write_row(in.operands[index], matrix);
  }
}

// A register holds 16 by 8 bytes as mma holds its accumulators, and each of its columns becomes a row in memory.
void store_byte_matrices(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  Request request = locate_matrix_rows(warp, in, Touch::write, in.operands[0]);
  for (U32 index = 0; index < in.count; ++index) {
    for (U32 at = 0; at < 4 * warp_size; ++at) {
      const U32 lane = at / 4, byte = at % 4;
      const auto value = static_cast<U8>(warp.row(in.operands[1 + index])[lane] >> 8 * byte);
      U8& target = request.data[8 * index + lane % 4 * 2 + byte % 2][lane / 4 + byte / 2 * 8];
      request.changed_memory |= std::exchange(target, value) != value;
    }
  }
  account_matrix_rows(warp, in, request);
}

}  // namespace

bool decode_byte_matrix_move(Decoder& d) {
  const bool loads = d.opcode() == "ldmatrix";
  const std::optional<U8> shape = loads ? d.take_any({"m16n16", "m8n16"}) : d.take_any({"m16n8"});
  if (!shape) return false;
  d.require_family({100, 120});
  d->count = 1U << d.take_one({"x1", "x2", "x4"});
  d->space = d.take_space();
  if (*shape == 0) d.expect("trans");
  d->mode = 8;
  if (*shape == 1 || !d.take("b8")) {
    d.expect(loads ? "b8x16" : "b8");
    d->mode = d.take_one({"b4x16_p64", "b6x16_p32"}) == 0 ? 4 : 6;
  }
  if (!loads) {
    d.address();
    d.source_vector(Type::b32, d->count);
    d->run = store_byte_matrices;
    return true;
  }
  if (*shape == 0) {
    if (d->count == 4) d.fail("it loads one or two matrices of this shape");
    d->count *= 2;
    d->flags |= sixteen_rows;
  }
  d.destinations(Type::b32, d->count);
  d.address();
  d->run = load_byte_matrices;
  return true;
}

}  // namespace heddle::emulator::detail
