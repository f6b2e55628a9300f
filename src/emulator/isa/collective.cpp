// Operations among the lanes of a warp: shuffles, votes, matches, reductions and elections.
//
// All have the operands d, p, the member mask and then their inputs. None of them publishes writes.
#include "emulator/core/host.hpp"
#include "emulator/isa/numeric.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

enum Direction : U8 { up, down, butterfly, indexed };

U32 pack(U32 other_lane, U32 limits) { return (other_lane & 31) << 16 | (limits & 0x1F1F); }

// The lane that this one reads, or -1 if that is out of range.
I32 source_of(U32 lane, U32 packed_arguments, U8 direction) {
  const auto own = static_cast<I32>(lane), argument = static_cast<I32>(packed_arguments);
  const I32 other = argument >> 16, segment = argument >> 8 & 31;
  const I32 bound = (own & segment) | (argument & 31 & ~segment);
  const auto when = [direction](Direction wanted, I32 value) { return value & -I32{direction == wanted}; };
  const I32 source = when(up, own - other) | when(down, own + other) | when(butterfly, own ^ other) |
                     when(indexed, (own & segment) | (other & ~segment));
  const I32 excess = direction == up ? bound - source : source - bound;
  return excess <= 0 ? source : -1;
}

void shuffle_unwritten(Warp& warp, const Instruction& in) {
  PerLane<U32> sources{};
  for (const U32 lane : Lanes{warp.mask}) {
    const I32 source = source_of(lane, warp.meeting.argument[lane], in.mode);
    sources[lane] = source >= 0 ? source : lane;
  }
  warp.unwritten.shuffle(warp, in, sources);
}

void deliver(Warp& warp, const Instruction& in) {
  const Operand& result = in.operands[0];
  if (result.rows != 0) {
    for (const U32 lane : Lanes{warp.mask}) warp.write(result, lane, warp.meeting.result[lane]);
  }
  warp.write_predicate(in.operands[1], warp.meeting.flags);
}

// `compute` fills in the members' results, and returns their predicates.
template <Mask (*compute)(Meeting&, const Instruction&, Mask)>
void combine(Warp& warp, const Instruction& in, Mask members) {
  Meeting& meeting = warp.meeting;
  meeting.flags = (meeting.flags & ~members) | (compute(meeting, in, members) & members);
  if (warp.launch->checks) warp.order.rendezvous(members);
}

template <Mask (*compute)(Meeting&, const Instruction&, Mask)>
void gather(Warp& warp, const Instruction& in) {
  static constexpr Collective operation{combine<compute>, deliver};
  const Operand& input = in.operands[3];
  for (const U32 lane : Lanes{warp.mask}) {
    warp.meeting.input[lane] = input.rows == 0 ? warp.predicate(input) >> lane & 1 : warp.read(input, lane);
  }
  if (in.operands.size() > 4) {  // a shuffle's lane, clamp and segment mask
    const Row &other = warp.row(in.operands[4]), &limits = warp.row(in.operands[5]);
    for (const U32 lane : Lanes{warp.mask}) warp.meeting.argument[lane] = pack(other[lane], limits[lane]);
    if (warp.unwritten.any()) shuffle_unwritten(warp, in);
  }
  warp.meet(in, warp.row(in.operands[2]), operation);
}

void give_all(Meeting& meeting, Mask members, U64 value) {
  for (const U32 lane : Lanes{members}) meeting.result[lane] = value;
}

// A lane that reads one outside the mask gets an undefined value; here, 0.
Mask shuffle(Meeting& meeting, const Instruction& in, Mask members) {
  Mask in_range = 0;
  for (const U32 lane : Lanes{members}) {
    const I32 named = source_of(lane, meeting.argument[lane], in.mode);
    const U32 source = named >= 0 ? named : lane;
    meeting.result[lane] = (members & lane_bit(source)) != 0 ? meeting.input[source] : 0;
    in_range |= named >= 0 ? lane_bit(lane) : 0;
  }
  return in_range;
}

// A whole warp that is here together needs no meeting.
void run_shuffle(Warp& warp, const Instruction& in) {
  Mask members = warp.mask;
  for (const Mask named : warp.row(in.operands[2])) members &= named;
  if (members != all_lanes || warp.unwritten.any()) return gather<shuffle>(warp, in);
  const Row &input = warp.row(in.operands[3]), &other = warp.row(in.operands[4]), &limits = warp.row(in.operands[5]);
  const U8 direction = in.mode;
  Row sources, result;
  const Mask in_range = lanes_where([&](U32 lane) {
    const I32 source = source_of(lane_numbers[lane], pack(other[lane], limits[lane]), direction);
    sources[lane] = source >= 0 ? source : lane_numbers[lane];
    return source >= 0;
  });
  for (U32 lane = 0; lane < warp_size; ++lane) result[lane] = input[sources[lane]];
  warp.write_row(in.operands[0], result);
  warp.write_predicate(in.operands[1], in_range);
  if (warp.launch->checks) warp.order.rendezvous(all_lanes);
}

Mask lanes_with(const Meeting& meeting, Mask members, U64 input) {
  Mask same = 0;
  for (const U32 lane : Lanes{members}) same |= meeting.input[lane] == input ? lane_bit(lane) : 0;
  return same;
}

Mask vote(Meeting& meeting, const Instruction& in, Mask members) {
  const Mask ayes = lanes_with(meeting, members, 1);
  give_all(meeting, members, ayes);
  const std::array answers{ayes == members, ayes != 0, ayes == 0 || ayes == members, false};
  return answers[in.mode] ? all_lanes : 0;
}

Mask match(Meeting& meeting, const Instruction& in, Mask members) {
  for (const U32 lane : Lanes{members}) meeting.result[lane] = lanes_with(meeting, members, meeting.input[lane]);
  if (in.mode == 0 || meeting.result[first_lane(members)] == members) return all_lanes;
  give_all(meeting, members, 0);
  return 0;
}

Mask reduce_lanes(Meeting& meeting, const Instruction& in, Mask members) {
  U64 total = meeting.input[first_lane(members)];
  for (const U32 lane : Lanes{members & (members - 1)}) {
    total = reduce(static_cast<Operator>(in.mode), in.type, total, meeting.input[lane], false);
  }
  give_all(meeting, members, total);
  return 0;
}

enum ExtremeFlag : U32 { of_magnitudes = 1, keeps_nan = 2 };

Mask reduce_floats(Meeting& meeting, const Instruction& in, Mask members) {
  const auto input = [&](U32 lane) {
    return as_float(meeting.input[lane] & low_bits(in.has(of_magnitudes) ? 31 : 32));
  };
  double total = input(first_lane(members));
  for (const U32 lane : Lanes{members})
    total = pick_extreme(total, input(lane), static_cast<Operator>(in.mode) == Operator::max, in.has(keeps_nan));
  give_all(meeting, members, from_double(total, Type::f32));
  return 0;
}

Mask elect(Meeting& meeting, const Instruction& /*in*/, Mask members) {
  give_all(meeting, members, first_lane(members));
  return lane_bit(first_lane(members));
}

// Takes the member mask, which is written last, ahead of the inputs.
void take_inputs(Decoder& d, Type type, int count) {
  d.expect("sync");
  d.source(d.peek(count), Type::b32);
  d.sources(type, count);
  d.next();
}

void decode_shuffle(Decoder& d) {
  d->mode = d.take_one({"up", "down", "bfly", "idx"});
  d.destination_pair(d.take_type({Type::b32}));
  take_inputs(d, Type::b32, 3);
  d->run = widest<run_shuffle>();
}

void decode_vote(Decoder& d) {
  d->mode = d.take_one({"all", "any", "uni", "ballot"});
  const Type type = d.take_type({Type::pred, Type::b32});
  d.destination_pair(type);
  if (type == Type::pred) std::swap(d->operands[0], d->operands[1]);
  take_inputs(d, Type::pred, 1);
  d->run = gather<vote>;
}

void decode_match(Decoder& d) {
  d->mode = d.take_one({"any", "all"});
  d.destination_pair(Type::b32);
  take_inputs(d, d.take_type({Type::b32, Type::b64}), 1);
  d->run = gather<match>;
}

void decode_reduce(Decoder& d) {
  d.require(80);
  d->mode = static_cast<U8>(take_operator(d));
  d->type = d.take_type({Type::u32, Type::s32, Type::b32, Type::f32});
  d.destination_pair(d->type);
  take_inputs(d, d->type, 1);
  d->run = gather<reduce_lanes>;
  if (d->type != Type::f32) return;
  d.require_family({100});
  if (const auto op = static_cast<Operator>(d->mode); op != Operator::min && op != Operator::max)
    d.fail("for .f32 it needs .min or .max");
  d.take_flag("abs", of_magnitudes);
  d.take_flag("NaN", keeps_nan);
  d->run = gather<reduce_floats>;
}

void decode_elect(Decoder& d) {
  d.require(90);
  d.destination_pair(Type::b32);
  take_inputs(d, Type::b32, 0);
  d.constant(0);
  d->run = gather<elect>;
}

void read_active_mask(Warp& warp, const Instruction& in) {
  for (const U32 lane : Lanes{warp.mask}) warp.write(in.operands[0], lane, warp.mask);
}

void decode_active_mask(Decoder& d) {
  d.destination(d.take_type({Type::b32}));
  d->run = read_active_mask;
}

}  // namespace

Opcodes collective_opcodes() {
  return {{"shfl", decode_shuffle}, {"vote", decode_vote},   {"match", decode_match},
          {"redux", decode_reduce}, {"elect", decode_elect}, {"activemask", decode_active_mask}};
}

}  // namespace heddle::emulator::detail
