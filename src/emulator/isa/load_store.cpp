// ld and st, and the cache hints that change nothing here.
#include "emulator/core/host.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 uncached = ordering::first_free, noncoherent = 2 * uncached;

// Fills these lanes of a row from data(lane), extending a narrow type to the whole register. `size` is a lane's whole
// access, and `octets` says how the data of each eight lanes lie.
template <class T, class Data>
void load_row(Row& row, Mask lanes, Pattern octets, U32 size, const Data& data) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): ld.s8 extends the sign
  const auto value = [&](U32 lane) { return static_cast<U32>(load_bytes<T>(data(lane))); };
  if (octets == Pattern::uniform) {
    for (U32 lane = 0; lane < warp_size; lane += 8) fill_eight(&row[lane], value(lane));
  } else if (sizeof(T) == 4 && size == 4 && octets == Pattern::contiguous) {
    for (U32 lane = 0; lane < warp_size; lane += 8) copy_eight(&row[lane], data(lane));
  } else {
    for_each_lane(lanes, [&](U32 lane) { row[lane] = value(lane); });
  }
}

template <class T>
void load_element(Warp& warp, const Operand& into, const Request& request, U32 offset, U32 part) {
  load_row<T>(warp.registers[into.slot + part], warp.mask, request.octets, request.size,
              [&](U32 lane) { return request.data[lane] + offset; });
}

void load_elements(Warp& warp, const Instruction& in, const Request& request) {
  const U32 size = request.element;
  for (U32 index = 0; index < in.count; ++index) {
    const Operand& into = in.operands[index];
    const U32 offset = index * size;
    if (size == 1) (is_signed(in.type) ? load_element<std::int8_t> : load_element<U8>)(warp, into, request, offset, 0);
    if (size == 2)
      (is_signed(in.type) ? load_element<std::int16_t> : load_element<U16>)(warp, into, request, offset, 0);
    for (U32 part = 0; part < size / 4; ++part) load_element<U32>(warp, into, request, offset + 4 * part, part);
    if (size > 4 || into.rows == 1) continue;
    Row high = warp.row(into);
    for (U32& word : high) word = is_signed(in.type) ? static_cast<I32>(word) >> 31 : 0;
    warp.write_row(into, high, 1);
  }
}

// The destinations, then the address.
void load(Warp& warp, const Instruction& in) {
  const bool strong = in.has(ordering::strong);
  const Touch weak = in.has(noncoherent) ? Touch::noncoherent_read : Touch::read;
  Request request(strong ? Touch::strong_read : weak, warp.mask, bytes_of(in.type) * in.count, bytes_of(in.type));
  request.reach = reach_of(in);
  request.destinations = in.operands.data();
  locate(warp, in, in.operands[in.count], in.space, request);
  load_elements(warp, in, request);
  if (strong || in.has(uncached)) observe(warp, in, request, in.has(ordering::acquires));
  if (account(warp, in, request).met_holes) load_unwritten(warp, in, request);
}

__attribute__((noinline)) void load_apart(Warp& warp, const Instruction& in) { widest<load>()(warp, in); }

// The inner loops of most kernels are ordinary loads of settled shared memory, at 32-bit addresses, so those have a
// handler of their own. It loads `parts` values of type T, and leaves any other case, and every fault, to `load`.
template <class T, U32 parts>
void load_settled(Warp& warp, const Instruction& in) {
  constexpr AccessKind kind{.size = sizeof(T) * parts, .shared = true, .may_pair = true};
  Launch& launch = *warp.launch;
  const Operand* const operands = in.operands.data();
  const Row& base = warp.row(operands[in.count]);
  const Mask lanes = warp.mask;
  const U32 first_base = base[first_lane(lanes)],
            first = first_base + static_cast<U32>(operands[in.count].value) - warp.block->address_bits;
  const auto origin = static_cast<U32>(kind.origin_of(first));
  Row offsets;
  if (lanes == all_lanes) {
    for (U32 lane = 0; lane < warp_size; ++lane) offsets[lane] = base[lane] - first_base + (first - origin);
  } else {
    for (U32 lane = 0; lane < warp_size; ++lane)
      offsets[lane] = ((base[lane] - first_base) & -U32{(lanes & lane_bits[lane]) != 0}) + (first - origin);
  }
  const Shape& shape = launch.histories.shapes.find(offsets, lanes, kind, in.rank);
  const U32 page = first / SharedLayout::gap;
  if (page >= launch.segments.size() ||
      !lies_within(shape, origin, launch.segments[page].begin, launch.segments[page].end) ||
      (launch.checks && !log_read(warp, in, origin, shape))) {
    return load_apart(warp, in);
  }
  if (launch.profile) launch.findings.shared[warp.site(in)].add({1, shape.actual, shape.ideal});
  const U32 rows = operands[0].rows;
  for (U32 part = 0; part < parts; ++part) {
    const U8* const memory = warp.block->shared.data() + origin + part * sizeof(T);
    load_row<T>(warp.registers[parts == 1 ? operands[0].slot : operands[part / rows].slot + part % rows], lanes,
                shape.octets, kind.size, [&](U32 lane) { return memory + static_cast<I32>(shape.offsets[lane]); });
  }
}

Handler choose_load(const Instruction& in) {
  const Operand& address = in.operands.back();
  const U32 element = bytes_of(in.type), size = element * in.count;
  const auto fits = [element](const Operand& into) { return into.rows == (element + 3) / 4; };
  const bool plain = in.space == Space::shared && in.flags == 0 && address.rows == 1 && !address.in_frame &&
                     std::all_of(in.operands.begin(), in.operands.end() - 1, fits);
  if (plain && element >= 4 && size == 4) return widest<load_settled<U32, 1>>();
  if (plain && element >= 4) return size == 8 ? widest<load_settled<U32, 2>>() : widest<load_settled<U32, 4>>();
  if (plain && size == element && !is_signed(in.type))
    return size == 2 ? widest<load_settled<U16, 1>>() : widest<load_settled<U8, 1>>();
  return widest<load>();
}

// A kernel parameter at a fixed offset, which was checked when it was decoded.
void load_parameter(Warp& warp, const Instruction& in) {
  U8* const data = warp.launch->parameters + in.operands[in.count].value;
  if (const Operand& into = in.operands[0]; in.count == 1 && bytes_of(in.type) == 4 * into.rows) {
    for (U32 part = 0; part < into.rows; ++part) warp.write_uniform(into, load_bytes<U32>(data + 4 * part), part);
    return;
  }
  Request request(Touch::read, warp.mask, bytes_of(in.type) * in.count, bytes_of(in.type));
  request.data.fill(data);
  load_elements(warp, in, request);
}

// True if any lane's bytes differ from the register. They are made the same unless `compare_only`.
template <class T, bool compare_only>
bool store_element(const Warp& warp, const Row& row, const Request& request, U32 offset) {
  T difference = 0;
  if (sizeof(T) == 4 && request.size == 4 && request.octets == Pattern::contiguous) {
    Row old;
    for (U32 lane = 0; lane < warp_size; lane += 8) {
      copy_eight(&old[lane], request.data[lane]);
      if (!compare_only) copy_eight(request.data[lane], &row[lane]);
    }
    for (U32 lane = 0; lane < warp_size; ++lane) difference |= old[lane] ^ row[lane];
    return difference != 0;
  }
  for_each_lane(warp.mask, [&](U32 lane) {
    const auto value = static_cast<T>(row[lane]);
    U8* const memory = request.data[lane] + offset;
    difference |= load_bytes<T>(memory) ^ value;
    if (!compare_only) std::memcpy(memory, &value, sizeof value);
  });
  return difference != 0;
}

template <bool compare_only>
bool store_elements(const Warp& warp, const Instruction& in, const Request& request) {
  const U32 size = request.element;
  bool differs = false;
  for (U32 index = 0; index < in.count; ++index) {
    const Operand& from = in.operands[1 + index];
    if (size == 1) differs |= store_element<U8, compare_only>(warp, warp.row(from), request, index);
    if (size == 2) differs |= store_element<U16, compare_only>(warp, warp.row(from), request, 2 * index);
    for (U32 part = 0; part < size / 4; ++part) {
      differs |= store_element<U32, compare_only>(warp, warp.row(from, part), request, index * size + 4 * part);
    }
  }
  return differs;
}

__attribute__((noinline)) void report_collision(Warp& warp, const Instruction& in, const Request& request) {
  Launch& launch = *warp.launch;
  const U32 site = warp.site(in);
  const auto message = [&] {
    for (const U32 lane : Lanes{warp.mask}) {
      for (const U32 other : Lanes{warp.mask & static_cast<Mask>(low_bits(lane))}) {
        if (request.data[lane] != request.data[other]) continue;
        const U64 address = request.addresses[lane];
        return text("the write by {} at {} races with the write of another value by {} in the same instruction, on {}",
                    name_threads(warp, lane_bit(lane)), launch.findings.where(site),
                    name_threads(warp, lane_bit(other)),
                    (request.shared & lane_bit(lane)) != 0 ? name_shared(launch, warp.block->cluster->number, address)
                                                           : launch.device.memory.describe(address));
      }
    }
    return std::string();
  };
  launch.findings.add({FaultKind::race, site, site}, message, launch.instructions);
}

// The address, then the sources.
void store(Warp& warp, const Instruction& in) {
  const bool strong = in.has(ordering::strong);
  Request request(strong ? Touch::strong_write : Touch::write, warp.mask, bytes_of(in.type) * in.count,
                  bytes_of(in.type));
  request.reach = reach_of(in);
  locate(warp, in, in.operands[0], in.space, request);
  request.changed_memory = store_elements<false>(warp, in, request);
  const bool overlapped = account(warp, in, request).overlapped;
  if (warp.unwritten.any()) store_unwritten(warp, in, request);
  if (strong) return publish(warp, request, in.has(ordering::releases));
  if (overlapped && store_elements<true>(warp, in, request)) report_collision(warp, in, request);
}

// st.bulk: the address and the size.
void store_zeros(Warp& warp, const Instruction& in) {
  for (const U32 lane : Lanes{warp.mask}) {
    const U64 size = warp.read(in.operands[1], lane);
    if (size % 8 != 0 || size > U64{1} << 24) {
      stop(warp, in, Outcome::illegal,
           text("{} gives st.bulk a size of {}, which must be a multiple of 8 up to 2^24",
                name_threads(warp, lane_bit(lane)), size));
    }
    const SharedPlace to = locate_shared(warp, in, lane, warp.address(in.operands[0], lane), in.space, {size, 8});
    const bool changes = std::any_of(to.data(), to.data() + size, [](U8 byte) { return byte != 0; });
    std::fill_n(to.data(), size, 0);
    warp.launch->progress += changes ? 1 : 0;
    if (!warp.launch->checks) continue;
    Tracker(warp, in, {.touch = Touch::write, .shared = true, .lanes = lane_bit(lane), .changed_memory = changes})
        .touch(to.key(), size);
  }
}

void decode_bulk_store(Decoder& d) {
  d.require(100);
  d.take("weak");
  d->space = d.take("shared::cta") ? Space::shared : Space::generic;
  d.address();
  d.source(d.register_type(d.peek()).value_or(Type::u64));
  if (d.immediate() != 0) d.fail("it stores only zeros");
  d->run = store_zeros;
}

// Returns whether a cache policy follows the operands.
bool take_access(Decoder& d) {
  take_ordering(d);
  if (d.take("volatile") || d.take("mmio")) d->flags |= ordering::strong;
  d.take("weak");
  if (d.take("nc") || d.opcode() == "ldu") d->flags |= noncoherent;
  if (d.take("cv") || d.take("cg")) d->flags |= uncached;
  d.take_any({"ca", "cs", "lu", "wb", "wt"});
  d->space = d.take_space();
  d->count = d.take_vector_size();
  d->type = d.take_type();
  const U32 bytes = bytes_of(d->type) * d->count;
  if (bytes == 32 && (d->space == Space::global || d->space == Space::generic)) {
    d.require(100);
  } else if (bytes == 0 || bytes > 16) {
    d.fail("it moves from 1 to 16 bytes a thread, or 32 in global memory");
  }
  return d.take_cache_hints();
}

// A function's parameters, and the arguments of calls, live in local memory.
void take_address(Decoder& d, bool in_kernel) {
  const std::optional<Space> named = d.address();
  if (d->space == Space::param && named.value_or(in_kernel ? Space::param : Space::local) == Space::local)
    d->space = Space::local;
  if (d->space == Space::generic && named == Space::param) d->space = Space::param;
}

void decode_load(Decoder& d) {
  const bool policy = take_access(d);
  d.destinations(d->type, d->count);
  take_address(d, d.in_kernel());
  if (policy) d.next();
  d->run = choose_load(*d);
  const Operand& address = d->operands.back();
  const auto& parameters = d.entry().info.parameters;
  if (d->space != Space::param || !address.constant || parameters.empty() || address.value < 0) return;
  if (static_cast<U64>(address.value) + U64{bytes_of(d->type)} * d->count <=
      parameters.back().offset + parameters.back().size) {
    d->run = widest<load_parameter>();
  }
}

void decode_store(Decoder& d) {
  if (d.take("async")) return decode_async_store(d);
  if (d.take("bulk")) return decode_bulk_store(d);
  const bool policy = take_access(d);
  take_address(d, false);
  d.source_vector(d->type, d->count);
  if (policy) d.next();
  d->run = widest<store>();
}

void decode_hint(Decoder& d) {
  d.take_cache_hints();
  d.take_space();
  d.take_any({"L1", "L2", "tensormap"});
  d.address();
  if (d.opcode() == "applypriority" || d.opcode() == "discard") d.immediate();
  d->run = do_nothing;
}

void clear_policy(Warp& warp, const Instruction& in) {
  for (const U32 lane : Lanes{warp.mask}) warp.write(in.operands[0], lane, 0);
}

void decode_create_policy(Decoder& d) {
  d.take_cache_hints();
  d.take_one({"fractional", "range", "cvt"});
  d.take_any({"L2", "global"});
  d.destination(d.take_type({Type::b64}));
  while (d.has_operand()) d.next();
  d->run = clear_policy;
}

}  // namespace

Opcodes load_store_opcodes() {
  return {{"ld", decode_load},        {"ldu", decode_load},
          {"st", decode_store},       {"prefetch", decode_hint},
          {"prefetchu", decode_hint}, {"applypriority", decode_hint},
          {"discard", decode_hint},   {"createpolicy", decode_create_policy}};
}

}  // namespace heddle::emulator::detail
