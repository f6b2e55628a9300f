#include "emulator/check/unwritten_reads.hpp"

#include "emulator/check/tensor_races.hpp"
#include "emulator/core/access.hpp"

namespace heddle::emulator::detail {
namespace {

Shadow::Page& page_at(Warp& warp, CopySide side) {
  return (side.shared ? warp.block->cluster->shadow : warp.launch->shadow).page(side.address / page_bytes);
}

bool is_hole(Warp& warp, CopySide side) {
  const Holes* holes = page_at(warp, side).holes.get();
  return holes != nullptr && holes->has(side.address % page_bytes);
}

bool was_never_written(const Warp& warp, CopySide side) {
  return side.shared && std::ranges::any_of(warp.unwritten.never_written, [&side](const auto& run) {
           return side.address >= run.first && side.address < run.second;
         });
}

UnwrittenRead::Place place_of(const Warp& warp, const Instruction& in, U32 lane, U64 address) {
  return {address, warp.site(in), static_cast<U16>(warp.agent), static_cast<U8>(lane)};
}

UnwrittenRead origin_of_hole(Warp& warp, const Instruction& in, U32 lane, CopySide from) {
  if (!from.shared) {
    // Nobody means to copy from an allocation that holds nothing at all.
    const bool blank = warp.launch->region_at(from.address)->blank;
    return {.first = place_of(warp, in, lane, from.address),
            .copying = blank ? UnwrittenRead::Copying::wrong : UnwrittenRead::Copying::harmless};
  }
  UnwrittenRead origin = page_at(warp, from).holes->origin;
  origin.staged = place_of(warp, in, lane, from.address);
  return origin;
}

// Reports a value that leaves the block, if to store it is already wrong. Returns whether that was a fault.
bool report_store(Warp& warp, const Instruction& store, const UnwrittenRead& origin) {
  const bool wrong = origin.computed || origin.copying == UnwrittenRead::Copying::wrong;
  if (wrong) report_use(warp, store, origin);
  if (!wrong && origin.copying == UnwrittenRead::Copying::doubtful)
    report_use(warp, store, origin, "the value is only copied, so it may be padding");
  return wrong;
}

void make_unwritten(Warp& warp, const Instruction& store, CopySide to, const UnwrittenRead& origin) {
  // The host may write other memory unseen, and a hole there would never close.
  if (!to.shared && (report_store(warp, store, origin) || !warp.launch->region_at(to.address)->tracks_writes)) return;
  Shadow::Page& page = page_at(warp, to);
  if (!page.holes) page.holes = std::make_unique<Holes>();
  page.holes->add(to.address % page_bytes, to.address % page_bytes + 1);
  page.holes->origin = origin;
  page.holes_changed = true;
}

// Where the bytes of a load's or a store's registers lie in memory.
struct Transfer {
  const Request& request;
  bool transposed;

  [[nodiscard]] U32 register_bytes() const { return request.is_matrix ? 4 : request.element; }
  [[nodiscard]] Mask lanes() const { return request.is_matrix ? all_lanes : request.shared | request.global; }
  [[nodiscard]] CopySide side_of(U32 index, U32 lane, U32 byte) const {
    if (!request.is_matrix)
      return {(request.shared & lane_bit(lane)) != 0, request.addresses[lane] + index * request.element + byte};
    U32 row = lane / 4, column = lane % 4 * 2 + byte / 2;
    if (transposed) std::swap(row, column);
    return {true, request.addresses[8 * index + row] + 2 * column + byte % 2};
  }
};

// Adds one element of a lane's register to the rows that stand for that register.
void load_element(Warp& warp, const Instruction& load, const Transfer& transfer, U32 index, U32 lane, U32 first_byte,
                  std::vector<PerLane<Unknown>>& rows) {
  const Request& request = transfer.request;
  const CopySide start = transfer.side_of(index, lane, first_byte);
  U32 holes = 0, unwritten = 0;
  for (U32 byte = 0; byte < request.element; ++byte) {
    const CopySide side{start.shared, start.address + byte};
    holes |= is_hole(warp, side) ? 1U << byte : 0;
    unwritten |= was_never_written(warp, side) ? 1U << byte : 0;
  }
  // Padding may share an element with a value, so only an element that is unwritten throughout counts.
  const bool whole = (holes | unwritten) == low_bits(request.element);
  const U32 bytes = whole ? holes | unwritten : holes;
  if (bytes == 0) return;
  UnwrittenRead origin;
  if (holes != 0) {
    origin = origin_of_hole(warp, load, lane, {start.shared, start.address + first_lane(holes)});
  } else {
    // Compilers copy the padding of structs along with their members.
    const U64 vector = start.address / request.size * request.size;
    bool partly_written = false;
    for (U64 at = vector; at < vector + request.size; at += request.element)
      partly_written |= !was_never_written(warp, {true, at});
    origin = {.first = place_of(warp, load, lane, start.address),
              .shared = true,
              .copying = partly_written ? UnwrittenRead::Copying::doubtful : UnwrittenRead::Copying::wrong};
  }
  for (const U32 byte : Lanes{bytes}) {
    Unknown& value = rows[(first_byte + byte) / 4][lane];
    if (value.bits == 0 || (value.padding && whole)) value = {value.bits, !whole, origin};
    value.bits |= 0xFFU << (first_byte + byte) % 4 * 8;
  }
}

}  // namespace

void load_unwritten(Warp& warp, const Instruction& load, const Request& request, bool transposed) {
  const Transfer transfer{request, transposed};
  for (U32 index = 0; index < load.count; ++index) {
    std::vector<PerLane<Unknown>> rows(load.operands[index].rows);
    for (const U32 lane : Lanes{transfer.lanes()}) {
      for (U32 byte = 0; byte < transfer.register_bytes(); byte += request.element)
        load_element(warp, load, transfer, index, lane, byte, rows);
    }
    for (U32 part = 0; part < rows.size(); ++part) warp.unwritten.set(warp, load.operands[index], part, &rows[part]);
  }
  warp.unwritten.never_written.clear();
}

void store_unwritten(Warp& warp, const Instruction& store, const Request& request, bool transposed) {
  const Transfer transfer{request, transposed};
  for (U32 index = 0; index < store.count; ++index) {
    for (U32 byte = 0; byte < transfer.register_bytes(); ++byte) {
      const PerLane<Unknown>* values = warp.unwritten.find(warp, store.operands[1 + index], byte / 4);
      for (const U32 lane : Lanes{values != nullptr ? warp.mask : 0}) {
        const Unknown& value = (*values)[lane];
        if ((value.bits >> byte % 4 * 8 & 0xFF) == 0) continue;
        if ((transfer.lanes() & lane_bit(lane)) != 0) {
          make_unwritten(warp, store, transfer.side_of(index, lane, byte), value.origin);
        } else {
          report_store(warp, store, value.origin);  // values are not followed through local memory
        }
      }
    }
  }
}

void copy_unwritten(Warp& warp, const Instruction& copy, U32 lane, CopySide to, CopySide from, U64 bytes) {
  std::optional<UnwrittenRead> origin;
  for (; bytes != 0; --bytes, ++to.address, ++from.address) {
    if (!is_hole(warp, from)) continue;
    if (!origin) origin = origin_of_hole(warp, copy, lane, from);
    make_unwritten(warp, copy, to, *origin);
  }
}

void report_use(Warp& warp, const Instruction& use, const UnwrittenRead& origin, std::string_view excuse) {
  Launch& launch = *warp.launch;
  const auto message = [&] {
    const U32 cluster = warp.block->cluster->number;
    const auto describe = [&](const UnwrittenRead::Place& read) {
      return text("the read by {} at {}", name_threads(launch, cluster, read.agent, lane_bit(read.lane)),
                  launch.findings.where(read.site));
    };
    const U64 address = origin.first.address;
    const auto place = [&] {
      if (!origin.tensor_memory)
        return origin.shared ? name_shared(launch, cluster, address) : launch.device.memory.describe(address);
      const Block& block = warp.block->cluster->blocks[origin.first.agent / launch.warps_per_block];
      return name_tensor_cell(launch, block, static_cast<U32>(address >> 16), address & 0xFFFF);
    };
    std::string words = text("{} is of {}, which nothing has written", describe(origin.first), place());
    if (origin.staged) {
      words += text("; {} uses its copy in {}", describe(*origin.staged),
                    name_shared(launch, cluster, origin.staged->address));
    } else if (!origin.shared && !origin.tensor_memory) {
      words += ", unless with a copy of unwritten bytes";
    }
    if (!excuse.empty()) return text("{}; {}", words, excuse);
    const std::string used_at = launch.findings.where(warp.site(use));
    const bool named = used_at == launch.findings.where(origin.staged.value_or(origin.first).site);
    return named ? words : text("{}; the value matters at {}", words, used_at);
  };
  launch.findings.add({FaultKind::uninitialized, origin.first.site, FindingKey::no_site, !excuse.empty()}, message,
                      launch.instructions);
}

bool Tracker::reads_value() const {
  return class_of(access_.touch) != touch_class::weak_write && access_.touch != Touch::strong_write &&
         access_.touch != Touch::map_read;
}

void Tracker::meet_holes(Shadow::Page& page, U64 address, U32 bytes) {
  const U32 offset = address % page_bytes;
  if (reads_value() && page.holes->has_any(offset, offset + bytes)) read_holes(*page.holes, address, bytes);
  if ((class_of(access_.touch) & touch_class::writes) == 0) return;
  page.holes->erase(offset, offset + bytes);
  if (page.holes->empty()) page.holes.reset();
  if (std::exchange(page.holes_changed, true) || access_.shared) return;
  // A batch never makes a region's first write, so the test keeps threads from storing to the same flag.
  if (const Region& region = *launch_.region_at(address); region.blank) region.blank = false;
}

// Loads and copies pass the holes on. Any other read uses them at once.
void Tracker::read_holes(const Holes& holes, U64 address, U32 bytes) {
  met_holes_ = true;
  if (access_.destinations != nullptr || access_.touch == Touch::copy_read || access_.touch == Touch::bulk_read) return;
  for (U64 at = round_up(address, access_.element); at + access_.element <= address + bytes; at += access_.element) {
    if (!holes.has_all(at % page_bytes, at % page_bytes + access_.element)) continue;
    if (!access_.shared) return report_unwritten(at);
    const U32 lane = first_lane(histories_.lanes_at(*own_, static_cast<U32>(at), 1));
    return report_use(warp_, instruction_, origin_of_hole(warp_, instruction_, lane, {true, at}));
  }
}

// For shared memory that has no write at all in its history.
void Tracker::check_unwritten(U64 address, U32 bytes) {
  if ((address & offset_mask) < SharedLayout::first_address) return;  // the driver clears its part
  if (access_.destinations != nullptr) {
    met_holes_ = true;
    warp_.unwritten.never_written.emplace_back(address, address + bytes);
  } else if (const U64 first = round_up(address, access_.element); first + access_.element <= address + bytes) {
    report_unwritten(first);
  }
}

void Tracker::report_unwritten(U64 address) {
  const auto message = [&] {
    const Mask lanes = histories_.lanes_at(*own_, static_cast<U32>(address), 1);
    return text("the {} by {} at {} is of {}, which nothing has written{}", name_of(access_.touch),
                name_threads(warp_, access_.size == 0 ? lanes : lane_bit(first_lane(lanes))),
                launch_.findings.where(own_->site), place(address),
                access_.shared ? "" : ", unless with a copy of unwritten bytes");
  };
  launch_.findings.add({FaultKind::uninitialized, own_->site}, message, launch_.instructions);
}

}  // namespace heddle::emulator::detail
