// tcgen05.ld, st and cp, which move data to and from tensor memory.
#include "emulator/isa/blackwell/tcgen05.hpp"

namespace heddle::emulator::detail {
namespace {

// ---- Between registers and tensor memory ----

struct Cell {
  U32 lane, column;
};

// The operands are the address and then the registers.
struct TensorTransfer {
  enum Shape : U8 { lanes32_bits32, lanes16_bits64, lanes16_bits128, lanes16_bits256, two_halves };
  Shape shape = lanes32_bits32;
  U32 registers = 1;
  U32 pieces = 1;       // 2 if each half of a register has a column of its own
  U32 second_half = 0;  // the columns from the first half to the second

  [[nodiscard]] U32 lanes() const { return shape == lanes32_bits32 ? 32 : 16; }
  [[nodiscard]] U32 columns() const {
    return pieces * registers * (shape == lanes32_bits32 || shape == two_halves ? 1 : 2);
  }
  // Where a thread's register lies, counted from the address.
  [[nodiscard]] Cell cell(U32 thread, U32 index) const {
    switch (shape) {
      case lanes32_bits32: return {thread, pieces * index};
      case lanes16_bits64: return {thread / 4 + thread % 2 * 8, pieces * (2 * index + thread / 2 % 2)};
      case lanes16_bits128: return {thread / 4 + index % 2 * 8, pieces * (index / 2 * 4 + thread % 4)};
      case lanes16_bits256:
        return {thread / 4 + index / 2 % 2 * 8, pieces * (index / 4 * 8 + thread % 4 * 2 + index % 2)};
      case two_halves: break;
    }
    return {thread % 16, pieces * index + thread / 16 * second_half};
  }
};

// A warp reaches only its own quarter of the lanes.
Cell first_cell(const Issuer& issuer, const TensorTransfer& transfer) {
  const Warp& warp = issuer.warp;
  const U32 address = issuer.tensor_address(0), lane = lane_at(address), own = warp.index % 4 * warp_size;
  if (lane % transfer.lanes() != 0)
    issuer.refuse(text("its address names lane {}, and this shape needs a multiple of {}", lane, transfer.lanes()));
  if (lane - own >= warp_size) {
    const auto problem = [&] {
      return text("its address names lane {} of tensor memory, and warp {} of a warpgroup reaches only lanes {} to {}",
                  lane, warp.index % 4, own, own + warp_size - 1);
    };
    if (lane >= warp_size) issuer.refuse(problem());
    issuer.warn([&] { return "gets its warp's own lanes, as DeepGEMM relies on, although " + problem(); });
  }
  return {own + lane % warp_size, column_at(address)};
}

// To load what nothing wrote is no fault until the value matters.
void mark_unwritten(Warp& warp, const Instruction& in, const Cell& first) {
  const auto& transfer = in.as<TensorTransfer>();
  const auto& histories = warp.block->tensor_memory->histories;
  for (U32 index = 0; index < transfer.registers; ++index) {
    std::optional<PerLane<Unknown>> values;
    for (U32 thread = 0; thread < warp_size; ++thread) {
      const Cell cell = transfer.cell(thread, index);
      for (U32 piece = 0; piece < transfer.pieces; ++piece) {
        const U32 lane = first.lane + cell.lane, column = first.column + cell.column + piece;
        if (histories[lane / TensorMemory::group_lanes][column].write.number != 0) continue;
        Unknown& value = (values ? *values : values.emplace())[thread];
        value.bits |= transfer.pieces == 1 ? ~0U : 0xFFFFU << 16 * piece;
        value.origin = {
            .first = {lane << 16 | column, warp.site(in), static_cast<U16>(warp.agent), static_cast<U8>(thread)},
            .tensor_memory = true,
            .copying = UnwrittenRead::Copying::wrong};
      }
    }
    if (values) warp.unwritten.set(warp, in.operands[1 + index], 0, &*values);
  }
}

template <bool loads>
void transfer_registers(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  if (warp.launch->checks) warp.order.rendezvous(all_lanes);
  const auto& transfer = in.as<TensorTransfer>();
  const Cell first = first_cell({warp, in, all_lanes}, transfer);
  TensorTracker tracker(warp, in, loads ? TensorAccess::Kind::load : TensorAccess::Kind::store, all_lanes);
  for (const U32 offset : {0U, transfer.second_half}) {
    const TensorTile tile{first.lane, transfer.lanes(), first.column + offset, transfer.columns()};
    loads ? tracker.read(*warp.block, tile, "source") : tracker.write(*warp.block, tile, "destination");
  }
  auto& cells = warp.block->tensor_memory->cells;
  for (U32 index = 0; index < transfer.registers; ++index) {
    const Operand& operand = in.operands[1 + index];
    for (U32 thread = 0; thread < warp_size; ++thread) {
      const Cell cell = transfer.cell(thread, index);
      U32* const at = &cells[first.lane + cell.lane][first.column + cell.column];
      if constexpr (loads) {
        warp.write(operand, thread, transfer.pieces == 1 ? at[0] : (at[0] & 0xFFFF) | at[1] << 16);
      } else if (const U32 value = warp.row(operand)[thread]; transfer.pieces == 1) {
        at[0] = value;
      } else {
        at[0] = value & 0xFFFF;
        at[1] = value >> 16;
      }
    }
  }
  if (!loads || !warp.launch->checks) return;
  mark_unwritten(warp, in, first);
  warp.watch.load_from_tensor_memory(in, tracker.number());
}

// ---- From shared memory. The operands are the address and the descriptor. ----

struct TensorCopy {
  U32 chunks = 1;
  std::array<U32, 4> first_rows{0, 32, 64, 96};  // the source's row that each quarter of the lanes starts with
};

void copy_to_tensor_memory(Warp& warp, const Instruction& in) {
  const auto& copy = in.as<TensorCopy>();
  for (const U32 thread : Lanes{warp.mask}) {
    const Issuer issuer{warp, in, lane_bit(thread)};
    const U32 address = issuer.tensor_address(0), column = column_at(address);
    issuer.require_aligned(address, "destination");
    TensorTracker tracker(warp, in, TensorAccess::Kind::copy, issuer.threads);
    for (Block& block : issuer.blocks()) {
      SharedMatrix source(issuer, tracker, block, issuer.value(1), "its source");
      tracker.write(block, {lane_at(address), TensorMemory::lanes, column, 4 * copy.chunks}, "destination");
      for (U32 lane = 0; lane < TensorMemory::lanes; ++lane) {
        for (U32 chunk = 0; chunk < copy.chunks; ++chunk) {
          std::memcpy(&block.tensor_memory->cells[lane][column + 4 * chunk],
                      source.k_major(copy.first_rows[lane / 32] + lane % 32, chunk), MatrixDescriptor::chunk_bytes);
        }
      }
    }
  }
}

}  // namespace

void decode_tensor_transfer(Decoder& d, bool loads) {
  if (d.take("red")) d.fail("the emulator does not have tcgen05.ld.red");
  TensorTransfer transfer;
  transfer.shape =
      static_cast<TensorTransfer::Shape>(d.take_one({"32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"}));
  constexpr std::array<U32, 5> registers{1, 1, 2, 4, 1};
  transfer.registers = registers[transfer.shape] << d.take_one({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  if (transfer.registers > 128) d.fail("it moves at most 128 registers");
  transfer.pieces = d.take(loads ? "pack::16b" : "unpack::16b") ? 2 : 1;
  d.expect("b32");
  if (loads) d.destinations(Type::b32, transfer.registers);
  d.address();
  std::rotate(d->operands.begin(), d->operands.end() - 1, d->operands.end());
  if (transfer.shape == TensorTransfer::two_halves) {
    const I64 offset = d.immediate();
    if (offset < 0 || offset >= TensorMemory::columns) d.fail("the second half must lie from 0 to 511 columns on");
    transfer.second_half = static_cast<U32>(offset);
  }
  if (!loads) d.source_vector(Type::b32, transfer.registers);
  d->details = std::make_shared<TensorTransfer>(transfer);
  d->role = loads ? Role::tensor_load : Role::plain;
  d->run = loads ? transfer_registers<true> : transfer_registers<false>;
}

void decode_tensor_copy(Decoder& d) {
  take_cta_group(d);
  if (d.take("4x256b")) d.fail("the emulator does not have the shape .4x256b");
  if (d.take("b8x16")) d.fail("the emulator does not have decompression by tcgen05.cp");
  TensorCopy copy;
  const U8 shape = d.take_one({"128x256b", "128x128b", "64x128b", "32x128b"});
  if (shape == 0) copy.chunks = 2;
  if (shape == 2) {
    copy.first_rows = d.take_one({"warpx2::02_13", "warpx2::01_23"}) == 0 ? std::array<U32, 4>{0, 32, 0, 32}
                                                                          : std::array<U32, 4>{0, 0, 32, 32};
  }
  if (shape == 3) {
    d.expect("warpx4");
    copy.first_rows = {};
  }
  d.address();
  d.source(Type::b64);
  d->details = std::make_shared<TensorCopy>(copy);
  d->run = copy_to_tensor_memory;
}

}  // namespace heddle::emulator::detail
