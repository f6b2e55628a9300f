// Instructions that edit and copy tensor maps on the device.
#include <algorithm>

#include "emulator/core/tensor_map.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

enum Field : U8 {
  global_address,
  global_stride,
  global_dim,
  box_dim,
  element_stride,
  rank,
  elemtype,
  interleave_layout,
  swizzle_mode,
  fill_mode,
  swizzle_atomicity
};

// A lane's map in shared or global memory, checked as one access.
U8* access_map(Warp& warp, const Instruction& in, U32 lane, U64 address, Space space, Touch touch) {
  const Extent extent{sizeof(TensorMap), alignof(TensorMap)};
  const bool shared = space == Space::shared || (address & window_mask) == shared_window;
  U8* data = pointer_to(address);
  if (shared) {
    const SharedPlace place = locate_shared(warp, in, lane, address, space, extent);
    data = place.data();
    address = place.key();
  } else {
    locate_global(warp, in, lane, address, extent, touch == Touch::write);
  }
  if (warp.launch->checks)
    Tracker(warp, in, {.touch = touch, .shared = shared, .lanes = lane_bit(lane)}).touch(address, extent.bytes);
  return data;
}

void set_field(TensorFields& map, Field field, U32 dimension, U64 value) {
  // Too large a value must stay wrong in a narrow field.
  const auto byte = static_cast<U8>(std::min<U64>(value, 0x7F));
  switch (field) {
    case global_address: map.address = value; break;
    case global_stride: map.strides[dimension] = value; break;
    case global_dim: map.last_index[dimension] = static_cast<U32>(value - 1); break;
    case box_dim: map.box[dimension] = static_cast<U16>(std::min<U64>(value, 0xFFFF)); break;
    case element_stride: map.steps[dimension] = byte; break;
    case rank: map.rank = byte + 1; break;
    case interleave_layout: map.interleave = static_cast<Interleave>(byte); break;
    case swizzle_mode: map.swizzle = static_cast<Swizzle>(byte); break;
    case swizzle_atomicity: map.atomicity = byte; break;
    case fill_mode: map.fill_with_nan = byte; break;
    case elemtype: {
      constexpr std::array reordered{TensorType::f32_ftz, TensorType::f64, TensorType::bf16};  // not as in the driver
      map.type = byte >= 8 && byte <= 10 ? reordered[byte - 8] : static_cast<TensorType>(byte);
    }
  }
}

// What a map of zeros means to the hardware, which stores each count less one.
TensorFields cleared_map() {
  TensorFields map{.rank = 1};
  map.box.fill(1);
  map.steps.fill(1);
  return map;
}

// `mode` is the field, and `count` its dimension.
void replace(Warp& warp, const Instruction& in) {
  for (const U32 lane : Lanes{warp.mask}) {
    U8* data = access_map(warp, in, lane, warp.address(in.operands[0], lane), in.space, Touch::write);
    auto map = load_bytes<TensorFields>(data);
    // Triton builds its maps field by field, in memory that it has only cleared.
    if (load_bytes<TensorMap>(data).bytes == TensorMap{}.bytes) map = cleared_map();
    set_field(map, static_cast<Field>(in.mode), in.count, warp.read(in.operands[1], lane));
    std::memcpy(data, &map, sizeof map);
  }
}

void copy_map(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
  const U8* from = access_map(warp, in, 0, warp.address(in.operands[1], 0), Space::shared, Touch::read);
  std::memcpy(access_map(warp, in, 0, warp.address(in.operands[0], 0), Space::global, Touch::write), from,
              sizeof(TensorMap));
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
  ++warp.launch->progress;
}

// What this launch has written to a map in global memory. The version is 0 if nothing.
struct Edits {
  U64 version = 0;
  U32 site = 0;
};

Edits edits_of(Launch& launch, U64 address) {
  Edits edits;
  for (U64 at = address; at < address + sizeof(TensorMap); at += 16) {
    const Shadow::Page& page = launch.shadow.page(at / page_bytes);
    const U32 write = launch.histories[page.cells[at % page_bytes >> page.shift]].weak_write;
    if (write == 0) continue;
    const Record& record = launch.histories.record(write);
    edits = {((edits.version * 1021 + record.cluster) * 1021 + record.slot) * 1021 + record.time, record.site};
  }
  return edits;
}

void decode_tensor_map(Decoder& d) {
  if (d.take_one({"replace", "cp_fenceproxy"}) == 1) {
    d.require(90);
    for (const std::string_view word : {"global", "shared::cta", "tensormap::generic", "sync", "aligned"})
      d.expect(word);
    take_ordering(d);
    d->space = Space::shared;
    d.address();
    d.address();
    if (d.immediate() != sizeof(TensorMap)) d.fail("it copies 128 bytes");
    d->run = copy_map;
    return;
  }
  d.require_family({90, 100, 120});
  d.expect("tile");
  d.expect("b1024");
  d->mode = d.take_one({"global_address", "global_stride", "global_dim", "box_dim", "element_stride", "rank",
                        "elemtype", "interleave_layout", "swizzle_mode", "fill_mode", "swizzle_atomicity"});
  if (d->mode == swizzle_atomicity) d.require_family({100, 120});
  d->space = d.take_space();
  d.address();
  if (d->mode >= global_stride && d->mode <= element_stride) {
    const U64 dimension = d.immediate();
    if (dimension >= TensorFields::max_rank - (d->mode == global_stride ? 1 : 0))
      d.fail("a tensor map has no such dimension");
    d->count = static_cast<U8>(dimension);
  }
  d.source(d.take_type({Type::b32, Type::b64}));
  d->run = replace;
}

}  // namespace

void acquire_tensor_map(Warp& warp, const Instruction& instruction) {
  for (const U32 lane : Lanes{warp.launch->checks ? warp.mask : 0}) {
    const U64 address = warp.address(instruction.operands[0], lane);
    warp.block->acquired_maps[address] = edits_of(*warp.launch, address).version;
  }
}

void check_tensor_map(Warp& warp, const Instruction& instruction, U32 lane, U64 address) {
  Launch& launch = *warp.launch;
  const Edits edits = edits_of(launch, address);
  if (edits.version == 0 || warp.block->acquired_maps[address] == edits.version) return;
  const U32 site = warp.site(instruction);
  const auto message = [&] {
    return text(
        "the copy by {} at {} uses the tensor map at {}, which was edited at {}; its block must first run "
        "fence.proxy.tensormap::generic.acquire",
        name_threads(warp, lane_bit(lane)), launch.findings.where(site), launch.device.memory.describe(address),
        launch.findings.where(edits.site));
  };
  launch.findings.add({FaultKind::race, site, edits.site}, message, launch.instructions);
}

Opcodes tensor_map_opcodes() { return {{"tensormap", decode_tensor_map}}; }

}  // namespace heddle::emulator::detail
