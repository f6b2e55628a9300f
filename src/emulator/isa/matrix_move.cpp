// ldmatrix, stmatrix and movmatrix. A register across the warp is one 8x8 matrix of 16-bit elements, row by row.
#include "emulator/isa/matrix_move.hpp"

#include "emulator/isa/tensor_core.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 transposes = 1, row_bytes = 16;

void account_rows(Warp& warp, const Instruction& in, const Request& request) {
  if (account_matrix_rows(warp, in, request).met_holes) load_unwritten(warp, in, request, in.has(transposes));
  if (request.touch == Touch::write && warp.unwritten.any()) store_unwritten(warp, in, request, in.has(transposes));
}

void load_matrices(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  const Request request = locate_matrix_rows(warp, in, Touch::read, in.operands[in.count]);
  account_rows(warp, in, request);
  for (std::size_t index = 0; index < in.count; ++index) {
    Row& matrix = warp.registers[in.operands[index].slot];
    for (std::size_t row = 0; row < 8; ++row) std::memcpy(&matrix[4 * row], request.data[8 * index + row], row_bytes);
    if (in.has(transposes)) matrix = transposed(matrix);
  }
}

void store_matrices(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  Request request = locate_matrix_rows(warp, in, Touch::write, in.operands[0]);
  for (std::size_t index = 0; index < in.count; ++index) {
    const Row& held = warp.row(in.operands[1 + index]);
    const Row matrix = in.has(transposes) ? transposed(held) : held;
    for (std::size_t row = 0; row < 8; ++row) {
      request.changed_memory |= std::memcmp(request.data[8 * index + row], &matrix[4 * row], row_bytes) != 0;
      std::memcpy(request.data[8 * index + row], &matrix[4 * row], row_bytes);
    }
  }
  account_rows(warp, in, request);
}

void move_matrix(Warp& warp, const Instruction& in) {
  if (warp.converge(in)) warp.write_row(in.operands[0], transposed(warp.row(in.operands[1])));
}

void decode_matrix_move(Decoder& d) {
  d.expect("sync");
  d.expect("aligned");
  if (d.opcode() != "movmatrix" && decode_byte_matrix_move(d)) return;
  d.expect("m8n8");
  d.expect("b16");
  d.take_flag("trans", transposes);
  if (d.opcode() == "movmatrix") {
    d.destination(Type::b32);
    d.source(Type::b32);
    d->run = move_matrix;
    return;
  }
  d->count = 1U << d.take_one({"x1", "x2", "x4"});
  d->space = d.take_space();
  if (d.opcode() == "ldmatrix") {
    d.destinations(Type::b32, d->count);
    d.address();
    d->run = load_matrices;
  } else {
    d.require(90);
    d.address();
    d.source_vector(Type::b32, d->count);
    d->run = store_matrices;
  }
}

}  // namespace

Request locate_matrix_rows(Warp& warp, const Instruction& in, Touch touch, const Operand& address) {
  Request request(touch, static_cast<Mask>(low_bits(U64{8} * in.count)), row_bytes, 2);
  request.is_matrix = true;
  if (touch == Touch::read) request.destinations = in.operands.data();
  locate(warp, in, address, in.space, request);
  if (const Mask astray = request.lanes & ~request.shared; astray != 0) {
    stop(warp, in, Outcome::illegal,
         text("{} gives {} an address outside shared memory", name_threads(warp, astray), in.statement->opcode));
  }
  return request;
}

Accounted account_matrix_rows(Warp& warp, const Instruction& in, const Request& request) {
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
  const Accounted accounted = account(warp, in, request);
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
  return accounted;
}

Opcodes matrix_move_opcodes() {
  return {{"ldmatrix", decode_matrix_move}, {"stmatrix", decode_matrix_move}, {"movmatrix", decode_matrix_move}};
}

}  // namespace heddle::emulator::detail
