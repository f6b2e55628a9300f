// wgmma, with its fence, commit and wait.
//
// Each warp computes its 16 rows when it issues the instruction. For the checks, the multiply belongs to the whole
// warpgroup and runs until some warp waits for it; that wait holds until all four have issued it.
#include <algorithm>

#include "emulator/isa/matrix_descriptor.hpp"
#include "emulator/isa/mma.hpp"
#include "emulator/isa/semantics.hpp"
#include "emulator/isa/sparsity.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 chunk_bytes = 16;

// The operands are the accumulators, A's registers or descriptor, B's descriptor, any sparse metadata, and whether to
// accumulate.
struct Wgmma {
  Product product;
  U32 accumulators = 0;
  bool a_in_registers = false, transpose_a = false, transpose_b = false;
  std::optional<Sparsity> sparsity{};
};

// Fetches core matrices for one wgmma of one warp, and checks the reads.
class Fetcher {
 public:
  Fetcher(Warp& warp, const Instruction& in, const Access& access) : warp_(warp), in_(in) {
    if (warp.launch->checks) tracker_.emplace(warp, in, access);
  }

  MatrixDescriptor descriptor(const Operand& operand) const {
    const U64 bits = warp_.read(operand, 0);
    U64 differences = 0;
    for (U32 lane = 0; lane < warp_size; ++lane) differences |= warp_.read(operand, lane) ^ bits;
    if (differences != 0)
      stop(warp_, in_, Outcome::illegal,
           text("the threads of {} give wgmma different descriptors", name_threads(warp_, all_lanes)));
    return {bits, bits >> 62 == 0 ? chunk_bytes : 256U >> (bits >> 62)};
  }

  void fetch(const MatrixDescriptor& from, U32 outer, U32 k, bool mn_major, Row& core) {
    const U32 start = from.core(outer, k, mn_major);
    std::array<U32, 8> rows;
    for (U32 row = 0; row < 8; ++row) rows[row] = from.row(start, row);
    const auto [low, high] = std::ranges::minmax(rows);
    if (!warp_.launch->holds_shared(low, high + chunk_bytes - low)) {
      for (const U32 address : rows) locate_shared(warp_, in_, 0, address, Space::shared, {chunk_bytes, chunk_bytes});
    }
    const SharedPlace origin{warp_.block, 0};
    const U8* shared = origin.data();
    for (std::size_t row = 0; row < 8; ++row) std::memcpy(&core[4 * row], shared + rows[row], chunk_bytes);
    if (tracker_) tracker_->touch_chunks(origin.key(), rows);
    if (mn_major) core = transposed(core);
  }

 private:
  Warp& warp_;
  const Instruction& in_;
  std::optional<Tracker> tracker_;
};

Warpgroup& warpgroup_of(Warp& warp, const Instruction& in) {
  Block& block = *warp.block;
  if (block.warpgroups.empty()) {
    block.warpgroups.resize(block.warps.size() / Warpgroup::warps);
    for (Warpgroup& group : block.warpgroups) group.agent = block.cluster->agents++;
  }
  if (warp.index / Warpgroup::warps >= block.warpgroups.size()) {
    stop(warp, in, Outcome::illegal,
         text("{} runs wgmma, but is not in a whole warpgroup of 128 threads", name_threads(warp, all_lanes)));
  }
  return block.warpgroups[warp.index / Warpgroup::warps];
}

void issue(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  const auto& wgmma = in.as<Wgmma>();
  const Product& product = wgmma.product;
  Warpgroup& group = warpgroup_of(warp, in);
  const U32 position = warp.index % Warpgroup::warps, sequence = ++group.members[position].issued;
  if (warp.launch->checks) {
    group.members[position].times[sequence % Warpgroup::remembered] = warp.order.now();
    warp.order.synchronize(all_lanes);
    warp.watch.issue(warp, in, sequence, wgmma.accumulators);
  }
  for (U32 other = 0; other < Warpgroup::warps; ++other)
    warp.block->warps[warp.index - position + other].wake(Wait::warpgroup);

  std::array<Row, 4> a_cores;
  std::array<Row, std::size_t{max_n_cores} * max_k_cores * 2> b_cores;
  std::array<const Row*, 4> a;
  std::array<const Row*, b_cores.size()> b;
  std::array<Row*, std::size_t{4} * max_n_cores> sums;
  Fetcher fetcher(warp, in,
                  {.touch = Touch::wgmma_read,
                   .shared = true,
                   .lanes = all_lanes,
                   .slot = slot_of(group.agent, Channel::executed),
                   .time = sequence});
  const Operand* operand = &in.operands[wgmma.accumulators];
  if (wgmma.a_in_registers) {
    for (const Row*& core : a) core = &warp.row(*operand++);
  } else {
    const MatrixDescriptor from = fetcher.descriptor(*operand++);
    for (U32 core = 0; core < 4; ++core) {
      fetcher.fetch(from, 2 * position + core % 2, core / 2, wgmma.transpose_a, a_cores[core]);
      a[core] = &a_cores[core];
    }
  }
  const MatrixDescriptor from = fetcher.descriptor(*operand++);
  const U32 k_cores = wgmma.sparsity ? 4 : 2;
  for (U32 core = 0; core < product.n_cores * k_cores; ++core) {
    fetcher.fetch(from, core / k_cores, core % k_cores, wgmma.transpose_b, b_cores[core]);
    b[core] = &b_cores[core];
  }
  const Row* const metadata = wgmma.sparsity ? &warp.row(*operand++) : nullptr;
  const bool accumulates = (warp.predicate(*operand) & 1) != 0;
  for (U32 index = 0; index < wgmma.accumulators; ++index) {
    sums[index] = &warp.registers[in.operands[index].slot];
    if (!accumulates) sums[index]->fill(0);
  }
  if (wgmma.sparsity) {
    const auto positions = read_positions(warp, in, *metadata, product.a, *wgmma.sparsity);
    multiply_sparse(product, positions, a.data(), b.data(), sums.data(), sums.data());
  } else {
    multiply(product, a.data(), b.data(), sums.data(), sums.data());
  }
  warp.launch->flops += U64{2} * 16 * 8 * product.n_cores * (128 * k_cores / bits_of(product.a));
}

void fence(Warp& warp, const Instruction& in) {
  if (warp.converge(in)) warp.watch.fence();
}

void commit(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  Warpgroup::Member& member = warpgroup_of(warp, in).members[warp.index % Warpgroup::warps];
  member.groups.push_back(member.issued);
  warp.watch.commit();
}

void wait(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  Warpgroup& group = warpgroup_of(warp, in);
  const U32 position = warp.index % Warpgroup::warps;
  std::deque<U32>& groups = group.members[position].groups;
  const U64 pending = in.operands[0].value;
  if (groups.size() <= pending) return;
  const U32 sequence = groups[groups.size() - 1 - pending];
  for (const Warpgroup::Member& member : group.members) {
    if (member.issued < sequence) return warp.suspend(in, Wait::warpgroup);
  }
  groups.erase(groups.begin(), groups.end() - static_cast<std::ptrdiff_t>(pending));
  if (!warp.launch->checks || sequence == 0) return;
  warp.watch.complete(sequence);
  warp.order.learn(all_lanes, slot_of(group.agent, Channel::executed), sequence);
  // The multiply could not finish before each warp had loaded what it gave to it.
  for (U32 other = 0; other < Warpgroup::warps; ++other) {
    warp.order.learn(all_lanes, slot_of(warp.agent - position + other, Channel::executed),
                     group.members[other].times[sequence % Warpgroup::remembered]);
  }
}

bool take_choice(Decoder& d, I64 no, I64 yes) {
  const I64 value = d.immediate();
  if (value != no && value != yes) d.fail(text("an operand is {}, and must be {} or {}", value, no, yes));
  return value == yes;
}

void decode_multiply(Decoder& d) {
  const bool sparse = d.take("sp");
  const std::array<U32, 3> shape = d.take_shape();
  Wgmma wgmma;
  Product& product = wgmma.product;
  for (Type* type : {&product.d, &product.a, &product.b}) *type = d.take_type();
  product.c = product.d;
  if (!has_valid_types(product) || product.a == Type::f64 || bits_of(product.a) == 4)
    d.fail("these types do not go together");
  const auto [m, n, k] = sparse ? kept_shape(d, product.a, shape) : shape;
  const bool floats = is_float(product.a);
  if (m != 64 || U64{k} * bits_of(product.a) != 256 || n > 256 || n % (floats || n < 32 ? 8 : 16) != 0)
    d.fail("this type has no such shape");
  product.n_cores = n / 8;
  product.summation = summation_of(d.arch(), product.a, true);
  if (!floats) product.saturate = d.take("satfinite");
  if (product.a == Type::b1) {
    d.expect("and");
    d.expect("popc");
  }
  wgmma.accumulators = product.accumulator_rows(product.d);
  d.destinations(Type::b32, wgmma.accumulators);
  wgmma.a_in_registers = d.peek().kind == Term::Kind::vector;
  wgmma.a_in_registers ? d.source_vector(Type::b32, 4) : d.source(Type::b64);
  d.source(Type::b64);
  if (sparse) wgmma.sparsity = take_metadata(d, product.a, false);
  d.source(Type::pred);
  for (int factor = 0; floats && factor < 2; ++factor) product.negate ^= take_choice(d, 1, -1);
  if (bits_of(product.a) == 16) {
    if (!wgmma.a_in_registers) wgmma.transpose_a = take_choice(d, 0, 1);
    wgmma.transpose_b = take_choice(d, 0, 1);
  }
  d->details = std::make_shared<Wgmma>(wgmma);
  d->role = Role::wgmma;
  d->run = issue;
}

void decode_wgmma(Decoder& d) {
  d.require_family({90});
  d.expect("sync");
  d.expect("aligned");
  constexpr std::array<Handler, 4> handlers{issue, fence, commit, wait};
  d->run = handlers[d.take_one({"mma_async", "fence", "commit_group", "wait_group"})];
  if (d->run == issue) decode_multiply(d);
  if (d->run == wait) d.constant(d.immediate());
}

}  // namespace

Opcodes wgmma_opcodes() { return {{"wgmma", decode_wgmma}}; }

}  // namespace heddle::emulator::detail
