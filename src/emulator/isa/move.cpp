// Moves, packing, and the conversion of addresses between state spaces.
#include "emulator/core/state.hpp"
#include "emulator/isa/lanewise.hpp"

namespace heddle::emulator::detail {
namespace {

void move(Warp& warp, const Instruction& in) {
  for (U32 part = 0; part < in.operands[0].rows; ++part)
    warp.write_row(in.operands[0], warp.row(in.operands[1], part), part);
}

void move_predicate(Warp& warp, const Instruction& in) {
  warp.write_predicate(in.operands[0], warp.predicate(in.operands[1]));
}

// The whole is operand 0; its `count` elements of source_type follow, lowest first.
void pack(Warp& warp, const Instruction& in) {
  const U32 width = bits_of(in.source_type), step = std::min(width, 32U);
  const auto mask = static_cast<U32>(low_bits(step));
  for (U32 part = 0; part < in.operands[0].rows; ++part) {
    Row result;
    fill_row(result, 0);
    for (U32 bit = 32 * part; bit < std::min(32 * part + 32, bits_of(in.type)); bit += step) {
      const Row& element = warp.row(in.operands[1 + bit / width], bit % width / 32);
      for (U32 lane = 0; lane < warp_size; ++lane) result[lane] |= (element[lane] & mask) << (bit % 32);
    }
    warp.write_row(in.operands[0], result, part);
  }
}

// The elements come first, and the whole last.
void unpack(Warp& warp, const Instruction& in) {
  const U32 width = bits_of(in.source_type), step = std::min(width, 32U);
  for (U32 bit = 0; bit < bits_of(in.type); bit += step) {
    Row element;
    copy_row(element, warp.row(in.operands.back(), bit / 32));
    for (U32& value : element) value >>= bit % 32;
    warp.write_row(in.operands[bit / width], element, bit % width / 32);
  }
}

void decode_move(Decoder& d) {
  d->type = d.take_type();
  const bool unpacks = d.peek().kind == Term::Kind::vector, packs = d.peek(1).kind == Term::Kind::vector;
  if (!packs && !unpacks) {
    take_operands(d, 1);
    d->run = d->type == Type::pred ? move_predicate : widest<move>();
    d->role = Role::move;
    return;
  }
  const std::size_t count = d.peek(unpacks ? 0 : 1).items.size();
  const std::optional<Type> element =
      std::has_single_bit(count) ? type_named(text("b{}", bits_of(d->type) / count)) : std::nullopt;
  if (!element || bits_of(*element) < 8) d.fail("it packs 2 or 4 elements of at least 8 bits");
  d->source_type = *element;
  if (unpacks) {
    d.destinations(*element, count);
    d.source(d->type);
  } else {
    d.destination(d->type);
    d.source_vector(*element, count);
  }
  d->run = unpacks ? widest<unpack>() : widest<pack>();
}

// Writes operand 1 plus the offset to operand 0. Either may have 32 or 64 bits.
void add_offset(Warp& warp, const Instruction& in, U64 offset) {
  const Operand& source = in.operands[1];
  const Row &low = warp.row(source), &high = warp.row(source, source.rows > 1 ? 1 : 0);
  const U32 has_high = -U32{source.rows > 1};
  std::array<Row, 2> sum;
  for (U32 lane = 0; lane < warp_size; ++lane) {
    sum[0][lane] = low[lane] + static_cast<U32>(offset);
    sum[1][lane] = (high[lane] & has_high) + static_cast<U32>(offset >> 32) + U32{sum[0][lane] < low[lane]};
  }
  for (U32 part = 0; part < std::min<U32>(in.operands[0].rows, 2); ++part)
    warp.write_row(in.operands[0], sum[part], part);
}

void take_address(Warp& warp, const Instruction& in) {
  const Operand& address = in.operands[1];
  add_offset(warp, in, address.value + (address.in_frame ? warp.frame->local_address : 0));
}

void take_own_address(Warp& warp, const Instruction& in) { add_offset(warp, in, warp.block->address_bits); }

// Where a state space lies among the generic addresses.
U64 window_of(const Launch& launch, Space space) {
  if (space == Space::shared || space == Space::cluster) return shared_window;
  if (space == Space::local) return local_window;
  return space == Space::param ? address_of(launch.parameters) : 0;
}

void convert_address(Warp& warp, const Instruction& in) {
  const U64 window = window_of(*warp.launch, in.space);
  add_offset(warp, in, in.mode != 0 ? -window : window);
}

void decode_convert_address(Decoder& d) {
  d->mode = d.take("to") ? 1 : 0;
  d->space = d.take_space();
  d->type = d.take_type({Type::u64});
  take_operands(d, 1);
  d->run = d->space == Space::global || d->space == Space::constant ? widest<move>() : widest<convert_address>();
}

bool lies_in(const Warp& warp, U64 address, Space space) {
  const U64 window = address & window_mask;
  if (space == Space::local) return window == local_window;
  if (space == Space::cluster) return window == shared_window;
  if (space == Space::shared) return window == shared_window && rank_at(warp, address) == warp.block->rank;
  const bool in_parameters = address - address_of(warp.launch->parameters) < warp.launch->parameter_bytes;
  if (space == Space::param) return in_parameters;
  const Region* region = warp.launch->region_at(address);
  const bool constant = region != nullptr && region->constant && !in_parameters;
  return space == Space::constant ? constant : window == 0 && !constant;
}

void test_space(Warp& warp, const Instruction& in) {
  Mask inside = 0;
  for (const U32 lane : Lanes{warp.mask})
    inside |= lies_in(warp, warp.read(in.operands[1], lane), in.space) ? lane_bit(lane) : 0;
  warp.write_predicate(in.operands[0], inside);
}

void decode_test_space(Decoder& d) {
  d->space = d.take_space();
  d.destination(Type::pred);
  d.source(Type::u64);
  d->run = test_space;
}

// A rank outside the cluster is a fault only when the address is used. `mode` is what rank 0 has in an address.
U64 map_address(const Instruction& in, U64 address, U64 rank, U64 /*c*/, U64 /*d*/) {
  return (address & (window_mask | offset_mask)) | std::min<U64>(rank + in.mode, 0xFF) << rank_shift;
}

void get_rank(Warp& warp, const Instruction& in) {
  for (const U32 lane : Lanes{warp.mask})
    warp.write(in.operands[0], lane, rank_at(warp, warp.row(in.operands[1])[lane]));
}

void decode_cluster_address(Decoder& d) {
  d.require(90);
  d.take("shared::cluster");
  d->type = d.take_type({Type::u32, Type::u64});
  const bool maps = d.opcode() == "mapa";
  d.destination(maps ? d->type : Type::u32);
  d.source(d->type);
  d->run = get_rank;
  if (!maps) return;
  d.source(Type::u32);
  d->mode = d.entry().has_ranks_in_addresses() ? 0 : 1;
  use(d, map_address);
}

}  // namespace

Instruction address_instruction(const Operand& address) {
  Instruction instruction;
  instruction.run = widest<take_address>();
  instruction.operands = {address};
  return instruction;
}

Instruction own_address_instruction(const Operand& offset) {
  Instruction instruction;
  instruction.run = widest<take_own_address>();
  instruction.operands = {offset};
  return instruction;
}

Opcodes move_opcodes() {
  return {{"mov", decode_move},
          {"cvta", decode_convert_address},
          {"isspacep", decode_test_space},
          {"mapa", decode_cluster_address},
          {"getctarank", decode_cluster_address}};
}

}  // namespace heddle::emulator::detail
