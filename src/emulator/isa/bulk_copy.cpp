// cp.async.bulk and cp.reduce.async.bulk, plain and by tensor map (TMA).
//
// The data moves at once. Whether the program waited for it is a matter for the race check.
#include <algorithm>

#include "emulator/isa/mbarrier.hpp"
#include "emulator/isa/numeric.hpp"
#include "emulator/isa/semantics.hpp"
#include "emulator/isa/tensor_box.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 chunk_bytes = 16, sector_bytes = 32;
constexpr U8 nan_fill_low = 0xF7, nan_fill_high = 0x7F;

// The positions of an instruction's operands, and what it does with them.
struct Bulk {
  enum Route : U8 { load, store, between_blocks };
  Route route = load;
  U32 rank = 0;  // 0 without a tensor map
  bool im2col = false;
  bool four_rows = false;  // gather4 or scatter4
  bool in_pairs = false;   // the mbarrier may be in the peer of the block that receives the data
  std::optional<Operator> reduction;
  std::size_t shared = 0;  // the destination, but the source of a store
  std::size_t other = 0;   // the other address, or the map and then the coordinates
  std::size_t size = 0, mbarrier = 0;
  std::optional<std::size_t> offsets, receivers;

  [[nodiscard]] U32 coordinates() const { return four_rows ? 5 : rank; }
};

// One lane's copy.
class Transfer {
 public:
  Transfer(Warp& warp, const Instruction& in, U32 lane)
      : warp_(warp), in_(in), bulk_(in.as<Bulk>()), lane_(lane), type_(in.type) {}

  // The mbarriers that it signals, one for each block that receives the data.
  [[nodiscard]] std::vector<SharedPlace> mbarriers() const {
    const SharedPlace named = locate_mbarrier(warp_, in_, in_.operands[bulk_.mbarrier], lane_, in_.space);
    if (!bulk_.receivers) return {named};
    std::vector<Block>& blocks = warp_.block->cluster->blocks;
    const auto receivers = static_cast<Mask>(value(*bulk_.receivers) & 0xFFFF);
    if (receivers >> blocks.size() != 0)
      refuse(text("its multicast mask {:#x} names blocks outside a cluster of {}", receivers, blocks.size()));
    std::vector<SharedPlace> places;
    for (const U32 rank : Lanes{receivers}) {
      const U32 signalled = bulk_.in_pairs ? rank / 2 * 2 + named.block->rank % 2 : rank;
      if (signalled >= blocks.size()) refuse(text("block {} of its cluster has no peer", rank));
      places.push_back({&blocks[signalled], named.address});
    }
    return places;
  }

  void load() {
    const SharedPlace named = find_box();
    const std::vector<SharedPlace> signals = mbarriers();
    bool met_holes = false;
    const Mask receivers = bulk_.receivers ? value(*bulk_.receivers) & 0xFFFF : lane_bit(named.block->rank);
    std::vector<Block>& blocks = warp_.block->cluster->blocks;
    auto next_signal = signals.begin();
    for (const U32 rank : Lanes{receivers}) {
      const SharedPlace to{&blocks[rank], named.address}, signal = *next_signal++;
      const Completion completion(warp_, in_, lane_, signal);
      for (std::size_t row = 0; row < box_.rows.size(); ++row) load_row(box_.rows[row], to, row);
      if (warp_.launch->checks) {
        track_shared(completion.access(Touch::bulk_write, true), to, true);
        if (signals.size() == 1 || to.block == warp_.block) {
          track_map(completion.access(Touch::map_read, false));
          met_holes = track_global(completion.access(Touch::bulk_read, false));
        }
      }
      completion.finish(box_.packed(box_.bytes()), to, bulk_.in_pairs);
    }
    if (!met_holes) return;
    for (const U32 rank : Lanes{receivers}) pass_on_holes({&blocks[rank], named.address});
  }

  // For all these lanes, which have the same operands.
  void store(Mask lanes) {
    const SharedPlace from = find_box();
    for (std::size_t row = 0; row < box_.rows.size(); ++row) store_row(box_.rows[row], from, row);
    ++warp_.launch->progress;
    if (!warp_.launch->checks) return;

    track_map({.touch = Touch::map_read, .lanes = lanes});
    const bool met_holes = track_shared({.touch = Touch::bulk_read, .shared = true, .lanes = lanes}, from, false);
    const bool reduced_holes =
        track_global({.touch = bulk_.reduction ? Touch::bulk_reduction : Touch::bulk_write, .lanes = lanes});
    // A draft keeps no account of the unwritten bytes that a reduction meets or brings.
    if (bulk_.reduction && (met_holes || reduced_holes)) warp_.launch->require_turn();
    if (met_holes) pass_on_holes(from);
    note_visit(warp_, in_, *from.block,
               {.slot = warp_.order.slot(Channel::bulk_read),
                .time = warp_.order.now(),
                .lanes = lanes,
                .what = "bulk store",
                .address = from.address});
  }

  void between_blocks() {
    const Extent extent{plain_size(), chunk_bytes};
    const SharedPlace to = locate_shared(warp_, in_, lane_, address(bulk_.shared), Space::cluster, extent);
    const SharedPlace from = locate_shared(warp_, in_, lane_, address(bulk_.other), Space::shared, extent);
    const Completion completion(warp_, in_, lane_, mbarriers()[0]);
    write(to.data(), from.data(), extent.bytes, false);
    if (warp_.launch->checks) {
      const Access read = completion.access(Touch::bulk_read, true);
      const bool met_holes = track_range(read, from.key(), extent.bytes);
      Tracker(warp_, in_, completion.access(bulk_.reduction ? Touch::bulk_reduction : Touch::bulk_write, true))
          .touch(to.key(), extent.bytes);
      if (met_holes) copy_unwritten(warp_, in_, lane_, {true, to.key()}, {true, from.key()}, extent.bytes);
      note_visit(
          warp_, in_, *from.block,
          {.slot = read.slot, .time = read.time, .lanes = read.lanes, .what = "bulk copy", .address = from.address});
    }
    completion.finish(extent.bytes, to);
  }

 private:
  [[nodiscard]] U64 value(std::size_t operand) const { return warp_.read(in_.operands[operand], lane_); }
  [[nodiscard]] U64 address(std::size_t operand) const { return warp_.address(in_.operands[operand], lane_); }

  [[noreturn]] void refuse(const std::string& problem, Outcome outcome = Outcome::illegal) const {
    stop(warp_, in_, outcome,
         text("the bulk copy by {} at {} cannot run: {}", name_threads(warp_, lane_bit(lane_)),
              warp_.launch->findings.where(warp_.site(in_)), problem));
  }

  [[noreturn]] void lack(std::string_view what) const {
    throw Error(text("{}: the emulator does not have {}", warp_.launch->findings.where(warp_.site(in_)), what));
  }

  void check_blackwell_map(const TensorFields& map) const {
    if (warp_.launch->device.limits.arch < 100) refuse("its tensor map's type or swizzle needs sm_100 or later");
    if (map.atomicity == 2) lack("the swizzle with a flip of 8 bytes");
    if (map.type >= TensorType::u4 && bulk_.reduction) refuse("it cannot reduce elements of under 8 bits");
    if (map.type <= TensorType::u4) return;
    if (bulk_.route == Bulk::store && map.type == TensorType::u6_padded) lack("TMA stores of .b6p2x16");
    if (bulk_.route == Bulk::store) refuse("it cannot store padded elements of 4 bits");
    if (value(bulk_.other + 1) % 128 != 0)
      refuse("with a padded type, its box must start at a multiple of 128 elements", Outcome::misaligned);
  }

  [[nodiscard]] U32 plain_size() const {
    const auto size = static_cast<U32>(value(bulk_.size));
    if (size % chunk_bytes != 0)
      refuse(text("its size of {} bytes is not a multiple of 16", size), Outcome::misaligned);
    return size;
  }

  [[nodiscard]] TensorFields read_map() const {
    const U64 at = address(bulk_.other);
    if ((at & window_mask) != 0)
      refuse("its tensor map is in local or shared memory; a map passed by value needs __grid_constant__");
    const Region& region = locate_global(warp_, in_, lane_, at, {sizeof(TensorMap), alignof(TensorMap)}, false);
    if (!region.constant && warp_.launch->checks) check_tensor_map(warp_, in_, lane_, at);
    const auto map = load_bytes<TensorFields>(pointer_to(at));
    if (const std::string rule = map.broken_rule(); !rule.empty()) refuse("its tensor map is bad: " + rule);
    if (map.rank != bulk_.rank)
      refuse(text("it has {} coordinates, and its tensor map has rank {}", bulk_.rank, map.rank));
    if ((map.im2col != 0) != bulk_.im2col)
      refuse("one of the instruction and its tensor map is im2col, and the other tiled");
    if (map.interleave != Interleave::none) lack("interleaved tensor maps");
    if (bulk_.four_rows && map.box[1] != 1) refuse("gather4 and scatter4 need a tensor map whose box has one row");
    if (map.needs_blackwell()) check_blackwell_map(map);
    return map;
  }

  void find_tensor_box() {
    const TensorFields map = read_map();
    type_ = map.element();
    fill_with_nan_ = map.fill_with_nan != 0;
    flush_ = map.type == TensorType::f32_ftz || map.type == TensorType::tf32_ftz;
    std::vector<I64> start, offsets;
    for (U32 axis = 0; axis < bulk_.coordinates(); ++axis)
      start.push_back(sign_extend(value(bulk_.other + 1 + axis), 32));
    for (U32 axis = 0; bulk_.offsets && axis < map.rank - 2U; ++axis)
      offsets.push_back(static_cast<U16>(value(*bulk_.offsets + axis)));
    if (start[0] * map.shared_bits() % (I64{8} * chunk_bytes) != 0) {
      refuse(text("its box starts at element {} of a row, which is not a multiple of 16 bytes", start[0]),
             Outcome::misaligned);
    }
    if (bulk_.route == Bulk::store && std::ranges::min(start) < 0)
      refuse("a store cannot start at a negative coordinate");
    for (U32 axis = 1; bulk_.im2col && axis < map.rank - 1U; ++axis) {
      if (start[axis] >= map.lower_corner[axis - 1] && start[axis] < map.extent(axis) + map.upper_corner[axis - 1])
        continue;
      refuse(text("coordinate {} is {}, which puts the filter's base outside the bounding box", axis, start[axis]));
    }
    if (bulk_.four_rows) {
      box_ = four_row_box(map, start);
      return;
    }
    box_ = bulk_.im2col ? im2col_box(map, start, offsets) : tiled_box(map, start);
  }

  // Works out the rows, checks them, and returns where they lie in shared memory.
  SharedPlace find_box() {
    if (bulk_.rank != 0) {
      find_tensor_box();
    } else {
      const U32 size = plain_size();
      box_ = {.rows = {{address(bulk_.other), 0, size}}, .row_bytes = size, .pitch = size};
    }
    Traffic traffic{.requests = 1};
    U64 bytes = 0;
    for (const BoxRow& row : box_.rows) {
      if (row.begin == row.end) continue;
      const U64 begin = global_at(row, row.begin), end = global_at(row, row.end);
      check_global(warp_, in_, lane_, begin, {global_at(row, end_of(row)) - begin, chunk_bytes},
                   bulk_.route == Bulk::store);
      traffic.actual += (end - 1) / sector_bytes - begin / sector_bytes + 1;
      bytes += end - begin;
    }
    traffic.ideal = round_up(bytes, sector_bytes) / sector_bytes;
    if (warp_.launch->profile) warp_.launch->findings.global[warp_.site(in_)].add(traffic);
    return locate_shared(warp_, in_, lane_, address(bulk_.shared), in_.space,
                         {box_.footprint(), bulk_.rank != 0 ? 128 : chunk_bytes});
  }

  [[nodiscard]] U32 chunk_at(const SharedPlace& place, std::size_t row, U32 byte) const {
    return swizzled(place.address + static_cast<U32>(row) * box_.pitch + byte, box_.swizzle_bytes, 0, box_.atom_bytes);
  }

  [[nodiscard]] U64 global_at(const BoxRow& row, U32 byte) const { return row.address + box_.packed(byte); }

  // A store is clipped only to whole chunks, so it may write past a ragged row's end.
  [[nodiscard]] U32 end_of(const BoxRow& row) const {
    return bulk_.route == Bulk::store ? static_cast<U32>(round_up(row.end, chunk_bytes)) : row.end;
  }

  // How many bytes of the chunk at `byte` lie inside the tensor; they come first, since a row starts on a chunk.
  static U32 inside(const BoxRow& row, U32 byte) {
    return byte >= row.begin && byte < row.end ? std::min(row.end - byte, chunk_bytes) : 0;
  }

  void load_row(const BoxRow& row, const SharedPlace& to, std::size_t index) const {
    Launch& launch = *warp_.launch;
    const bool drafted = row.begin != row.end && launch.is_drafted(*launch.region_at(global_at(row, row.begin)), false);
    if (drafted) launch.draft->open(global_at(row, row.begin), global_at(row, row.end), false);
    const auto source = [&](U32 byte) {
      return drafted ? launch.draft->at(row.address + byte) : pointer_to(row.address + byte);
    };
    for (U32 byte = 0; byte < box_.row_bytes; byte += chunk_bytes) {
      U8* chunk = to.block->shared.data() + chunk_at(to, index, byte);
      const U32 valid = inside(row, byte);
      if (valid != 0 && box_.packed_bytes != chunk_bytes) {
        for (U32 at = 0; at < box_.packed_bytes; ++at) chunk[at] = *source(static_cast<U32>(box_.packed(byte)) + at);
      } else if (valid == chunk_bytes) {
        std::memcpy(chunk, source(byte), chunk_bytes);
      } else {
        for (U32 at = 0; at < chunk_bytes; ++at) {
          const U8 nan = at % 2 == 0 ? nan_fill_low : nan_fill_high, fill = fill_with_nan_ ? nan : 0;
          chunk[at] = at < valid ? *source(byte + at) : fill;
        }
      }
      for (U32 at = 0; type_ == Type::tf32 && at < valid; at += 4) {
        const auto rounded = static_cast<U32>(from_double(load_bytes<float>(chunk + at), Type::tf32));
        std::memcpy(chunk + at, &rounded, 4);
      }
    }
  }

  [[nodiscard]] Type reduced_type() const { return type_ == Type::tf32 ? Type::f32 : type_; }

  void write(U8* to, const U8* from, U64 bytes, bool flush) const {
    if (bulk_.reduction) return reduce_into(to, from, bytes, *bulk_.reduction, reduced_type(), flush);
    std::memmove(to, from, bytes);
  }

  void store_row(const BoxRow& row, const SharedPlace& from, std::size_t index) const {
    if (row.begin == row.end) return;
    Launch& launch = *warp_.launch;
    const Region& region = *launch.region_at(row.address + row.begin);
    const bool defers = launch.is_drafted(region, true) && bulk_.reduction;
    for (U32 byte = row.begin; byte < row.end; byte += chunk_bytes) {
      const U8* const chunk = from.block->shared.data() + chunk_at(from, index, byte);
      if (defers) {
        launch.draft->defer({row.address + byte, load_bytes<std::array<U8, chunk_bytes>>(chunk), chunk_bytes,
                             *bulk_.reduction, reduced_type(), flush_});
      } else {
        write(global_data(launch, region, row.address + byte, chunk_bytes, true), chunk, chunk_bytes, flush_);
      }
    }
  }

  // These three return whether they read unwritten bytes.
  bool track_range(const Access& access, U64 address, U64 bytes) {
    Tracker tracker(warp_, in_, access);
    tracker.touch(address, bytes);
    return tracker.met_holes();
  }

  // A load writes its whole box; a store reads only what lies inside the tensor.
  bool track_shared(const Access& access, const SharedPlace& place, bool whole) {
    const auto is_whole = [this](const BoxRow& row) { return row.end - row.begin == box_.row_bytes; };
    if (box_.pitch == box_.row_bytes && (whole || std::ranges::all_of(box_.rows, is_whole)))
      return track_range(access, place.key(), box_.bytes());
    Tracker tracker(warp_, in_, access);
    for (std::size_t row = 0; row < box_.rows.size(); ++row) {
      for (U32 byte = 0; byte < box_.row_bytes; byte += chunk_bytes) {
        tracker.touch(SharedPlace{place.block, chunk_at(place, row, byte)}.key(),
                      whole ? chunk_bytes : inside(box_.rows[row], byte));
      }
    }
    return tracker.met_holes();
  }

  bool track_global(const Access& access) {
    Tracker tracker(warp_, in_, access);
    for (const BoxRow& row : box_.rows) tracker.touch(global_at(row, row.begin), box_.packed(end_of(row) - row.begin));
    return tracker.met_holes();
  }

  // The copy may read its tensor map at any time until it is complete.
  void track_map(const Access& access) {
    if (bulk_.rank != 0 && !warp_.launch->is_parameter(address(bulk_.other)))
      track_range(access, address(bulk_.other), sizeof(TensorMap));
  }

  void pass_on_holes(const SharedPlace& place) const {
    for (std::size_t row = 0; row < box_.rows.size(); ++row) {
      for (U32 byte = box_.rows[row].begin; byte < box_.rows[row].end; byte += chunk_bytes) {
        CopySide to{true, SharedPlace{place.block, chunk_at(place, row, byte)}.key()};
        CopySide from{false, global_at(box_.rows[row], byte)};
        if (bulk_.route == Bulk::store) std::swap(to, from);
        copy_unwritten(warp_, in_, lane_, to, from, box_.packed(inside(box_.rows[row], byte)));
      }
    }
  }

  Warp& warp_;
  const Instruction& in_;
  const Bulk& bulk_;
  U32 lane_;
  Type type_;
  Box box_;
  bool fill_with_nan_ = false, flush_ = false;
};

// CUTLASS has a whole warp issue one and the same store.
Mask twins_of(const Warp& warp, const Instruction& in, U32 lane) {
  Mask twins = in.as<Bulk>().reduction ? lane_bit(lane) : warp.mask;
  for (const Operand& operand : in.operands) {
    for (const U32 other : Lanes{twins})
      twins &= warp.read(operand, other) == warp.read(operand, lane) ? all_lanes : ~lane_bit(other);
  }
  return twins;
}

void run_bulk(Warp& warp, const Instruction& in) {
  const Bulk::Route route = in.as<Bulk>().route;
  for (const U32 lane : Lanes{route == Bulk::store ? 0 : warp.mask}) {
    for (const SharedPlace& place : Transfer(warp, in, lane).mbarriers()) {
      if (!is_initialised(warp, in, place)) return;
    }
  }
  for (Mask rest = warp.mask; rest != 0;) {
    const U32 lane = first_lane(rest);
    const Mask lanes = route == Bulk::store ? twins_of(warp, in, lane) : lane_bit(lane);
    rest &= ~lanes;
    Transfer transfer(warp, in, lane);
    if (route == Bulk::load) transfer.load();
    if (route == Bulk::store) transfer.store(lanes);
    if (route == Bulk::between_blocks) transfer.between_blocks();
  }
}

void take_operands(Decoder& d, Bulk& bulk, bool has_offsets, bool multicast) {
  const auto position = [&d] { return d->operands.size(); };
  const auto take_shared = [&] {
    bulk.shared = position();
    d.address();
  };
  if (bulk.route != Bulk::store) take_shared();
  bulk.other = position();
  const Term& other = d.next();
  d.address(other, bulk.rank != 0 ? 2 : 1);
  if (bulk.rank != 0) d.source_vector(other.items[1], Type::s32, bulk.coordinates());
  if (bulk.route == Bulk::store) take_shared();
  bulk.size = position();
  if (bulk.rank == 0) d.source(Type::u32);
  if (bulk.route == Bulk::store) return;
  bulk.mbarrier = position();
  d.address();
  if (has_offsets) {
    bulk.offsets = position();
    d.source_vector(Type::u16, bulk.rank - 2);
  }
  if (multicast) {
    bulk.receivers = position();
    d.source(Type::b16);
  }
}

}  // namespace

void decode_bulk_copy(Decoder& d) {
  Bulk bulk;
  const bool policy = d.take_cache_hints();
  if (d.take("tensor")) bulk.rank = 1 + d.take_one({"1d", "2d", "3d", "4d", "5d"});
  bulk.im2col = d.take_any({"tile", "im2col", "im2col_no_offs"}).value_or(0) != 0;
  if (bulk.im2col && bulk.rank < 3) d.fail("im2col needs 3 to 5 dimensions");
  bulk.four_rows = d.take_any({"tile::gather4", "tile::scatter4"}).has_value();
  if (bulk.four_rows) d.require(100);
  if (bulk.four_rows && bulk.rank != 2) d.fail("gather4 and scatter4 need 2 dimensions");
  if (const std::optional<U8> group = d.take_any({"cta_group::1", "cta_group::2"})) {
    *group == 1 ? d.require_family({100}) : d.require(100);
    bulk.in_pairs = *group == 1;
  }
  if (d.take("prefetch")) {
    d.expect("L2");
    d.expect("global");
    while (d.has_operand()) d.next();
    d->run = do_nothing;
    return;
  }
  const Space to = d.take_space(), from = d.take_space();
  if (to != Space::global && from != Space::global) bulk.route = Bulk::between_blocks;
  if (to == Space::global) bulk.route = Bulk::store;
  d->space = to == Space::global ? from : to;
  if ((d->space != Space::shared && d->space != Space::cluster) ||
      (bulk.route == Bulk::between_blocks && bulk.rank != 0)) {
    d.fail("it cannot copy between these state spaces");
  }
  d.expect(bulk.route == Bulk::store ? "bulk_group" : "mbarrier::complete_tx::bytes");
  if (bulk.route != Bulk::load && d.take("reduce")) {
    bulk.reduction = take_operator(d);
    d.take("noftz");
    if (bulk.rank == 0) {
      d->type = d.take_type({Type::b32, Type::u32, Type::s32, Type::b64, Type::u64, Type::s64, Type::f16, Type::bf16,
                             Type::f32, Type::f64});
    }
  }
  take_operands(d, bulk, bulk.im2col, bulk.route == Bulk::load && d.take("multicast::cluster"));
  if (policy) d.next();
  d->details = std::make_shared<Bulk>(bulk);
  d->run = run_bulk;
}

}  // namespace heddle::emulator::detail
