// tcgen05.mma.
//
// Each lane of tensor memory computes one row of D, or half of one, from the scales and metadata in its own quarter.
// In a pair, each block has half the rows of A and D, and half the columns of B.
#include "emulator/isa/blackwell/instruction_descriptor.hpp"
#include "emulator/isa/blackwell/row_product.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 quarter_lanes = 32, a_row_bytes = 32;

// The operands are D, A and B, and then those whose positions follow.
struct TensorMma {
  MmaForm form;
  std::size_t metadata = 0, descriptor = 0, scales = 0, accumulates = 0;
  std::optional<std::size_t> disabled_lanes;
  double input_scale = 1;
};

// The part of a block's D that one quarter of its lanes holds.
struct Quarter {
  U32 lane = 0, lanes = 0;
  U32 row = 0;  // of the block's own rows
  U32 column = 0, columns = 0;
};

class TensorMultiply {
 public:
  explicit TensorMultiply(const Issuer& issuer)
      : issuer_(issuer),
        mma_(issuer.in.as<TensorMma>()),
        form_(mma_.form),
        blocks_(issuer.blocks()),
        it_(read_instruction_descriptor(issuer, form_, static_cast<U32>(issuer.value(mma_.descriptor)))),
        d_(issuer.tensor_address(0)),
        rows_(it_.m / static_cast<U32>(blocks_.size())),
        splits_columns_(rows_ == 64 && blocks_.size() == 2),
        depth_(a_row_bytes * 8 / pitch_of(it_.a.element)),
        tracker_(issuer.warp, issuer.in, TensorAccess::Kind::mma, issuer.threads, U64{d_} << 32 | it_.m << 16 | it_.n) {
    const bool half_used = rows_ == 64 && !splits_columns_;
    if (lane_at(d_) != 0 && (lane_at(d_) != 16 || !half_used))
      issuer.refuse(text("D starts in lane {}, and must start in lane 0{}", lane_at(d_), half_used ? " or 16" : ""));
    issuer.require_aligned(d_, "D");
    if (form_.a_in_tensor_memory) check_place_of_a(issuer.tensor_address(1));
    if (splits_columns_ && form_.scale_blocks != 0) issuer.lack("block scales and an M of 128 in a pair");
    if (form_.sparse && rows_ == 64) issuer.lack("a sparse A and 64 rows in a block");
    if (form_.sparse && it_.sparsity_selector > 1) issuer.lack("a sparsity selector above 1");
  }

  void run() {
    const U32 share = it_.n / static_cast<U32>(blocks_.size());
    Factor b(it_.b.element, it_.n, form_.sparse ? 2 * depth_ : depth_);
    for (U32 side = 0; side < blocks_.size(); ++side) read_shared(blocks_[side], 2, side * share, share, b);
    for (U32 side = 0; side < blocks_.size(); ++side) {
      Factor a(it_.a.element, rows_, depth_);
      if (!form_.a_in_tensor_memory) read_shared(blocks_[side], 1, 0, rows_, a);
      for (U32 index = 0; index < 4; ++index) multiply_quarter(side, quarter_numbered(index), a, b);
    }
    issuer_.warp.launch->flops += U64{2} * it_.m * it_.n * b.depth();
  }

 private:
  void check_place_of_a(U32 a) const {
    issuer_.require_aligned(a, "A");
    const U32 d_columns = quarter_numbered(0).columns;
    if (column_at(a) < column_at(d_) + d_columns && column_at(d_) < column_at(a) + a_row_bytes / 4)
      issuer_.refuse(text("its A, from column {}, overlaps its D, from column {}", column_at(a), column_at(d_)));
  }

  // The bits that an element takes up along K, with its share of any padding.
  [[nodiscard]] U32 pitch_of(Element element) const { return form_.packs_fp4() ? 4 : std::max(bits_of(element), 8U); }

  [[nodiscard]] Quarter quarter_numbered(U32 index) const {
    const U32 lane = index * quarter_lanes;
    if (splits_columns_) return {lane, quarter_lanes, lane % 64, index / 2 * it_.n / 2, it_.n / 2};
    return {lane + lane_at(d_), rows_ / 4, index * rows_ / 4, 0, it_.n};
  }

  void read_shared(Block& block, std::size_t operand, U32 first, U32 count, Factor& factor) {
    const InstructionDescriptor::Input& input = operand == 1 ? it_.a : it_.b;
    const char* const name = operand == 1 ? "A" : "B";
    SharedMatrix matrix(issuer_, tracker_, block, issuer_.value(operand), name);
    if (input.mn_major && matrix.has_wide_atoms() != (input.element == Element::tf32))
      issuer_.refuse(
          text("{} is transposed, and the swizzle of 32-byte atoms must then be used for tf32 and only for it", name));
    const U32 bits = bits_of(input.element), per_chunk = 128 / pitch_of(input.element);
    const U32 across = input.mn_major ? factor.depth() : count, along = input.mn_major ? count : factor.depth();
    for (U32 line = 0; line < across; ++line) {
      for (U32 start = 0; start < along; start += per_chunk) {
        const U32 chunk = start / per_chunk, bytes = per_chunk * bits / 8;
        const U8* data = input.mn_major ? matrix.mn_major(chunk, line, bytes) : matrix.k_major(line, chunk, bytes);
        for (U32 at = 0; at < per_chunk; ++at) {
          const U32 value = packed_element(data, at, bits);
          input.mn_major ? factor.set(first + start + at, line, value) : factor.set(first + line, start + at, value);
        }
      }
    }
  }

  // The first column of an operand that lies in the same lanes as D.
  U32 beside_d(Block& block, U32 address, const Quarter& quarter, U32 columns, std::string_view role) {
    if (lane_at(address) != lane_at(d_))
      issuer_.refuse(text("its {} starts in lane {}, and D in lane {}", role, lane_at(address), lane_at(d_)));
    tracker_.require_written(block, {quarter.lane, quarter.lanes, column_at(address), columns}, role);
    return column_at(address);
  }

  void read_a(Block& block, const Quarter& quarter, Factor& a) {
    const U32 bits = bits_of(it_.a.element);
    if (bits != pitch_of(it_.a.element)) issuer_.lack("a padded A of 4 or 6 bits in tensor memory");
    const U32 column = beside_d(block, issuer_.tensor_address(1), quarter, a_row_bytes / 4, "operand A");
    for (U32 row = 0; row < quarter.lanes; ++row) {
      const auto bytes =
          load_bytes<std::array<U8, a_row_bytes>>(&block.tensor_memory->cells[quarter.lane + row][column]);
      for (U32 k = 0; k < depth_; ++k) a.set(quarter.row + row, k, packed_element(bytes.data(), k, bits));
    }
  }

  // In each quarter, the scales of row or column i are in lane i % 32 and column i / 32.
  void apply_scales(Block& block, const Quarter& quarter, bool of_a, Factor& factor) {
    // CUTLASS keeps the number of the byte in the top two bits of the address too.
    const U32 address = issuer_.tensor_address(mma_.scales + (of_a ? 0 : 1)) & low_bits(30);
    const U32 first = of_a ? quarter.row : 0, count = of_a ? quarter.lanes : it_.n;
    const char* const role = of_a ? "scales of A" : "scales of B";
    if (lane_at(address) != 0)
      issuer_.refuse(text("the {} start in lane {}, and must start in lane 0", role, lane_at(address)));
    for (U32 index = first; index < first + count; ++index) {
      const U32 lane = quarter.lane + index % quarter_lanes, column = column_at(address) + index / quarter_lanes;
      if (lane % TensorMemory::group_lanes == 0) {
        tracker_.require_written(block, {lane, TensorMemory::group_lanes, column, 1}, role,
                                 "each quarter of the lanes needs a copy of the scales");
      }
      const U32 scales = block.tensor_memory->cells[lane][column] >> 8 * (of_a ? it_.a : it_.b).scale_byte;
      factor.scale(index, scales, form_.scale_blocks, it_.scale);
    }
  }

  // Four bits of metadata place two elements of A among four. With 16-bit elements, lanes l and l + 8 share their two
  // rows: the first lane has the first half of K, and the second the rest.
  void read_positions(const Block& block, U32 lane, U32 column, std::span<U8> positions) const {
    const auto& cells = block.tensor_memory->cells;
    const U32 half = depth_ / 2;
    for (U32 k = 0; k < depth_; ++k) {
      const U32 word = bits_of(it_.a.element) == 16 ? cells[(lane & ~8U) + k / half * 8][column] >> lane / 8 % 2 * 16
                                                    : cells[lane][column + k / half];
      positions[k] = static_cast<U8>(k / 2 * 4 + (word >> 2 * (k % half) & 3));
    }
  }

  void check_positions(const Factor& a, U32 row, std::span<const U8> positions) const {
    for (U32 k = 0; k < positions.size(); k += 2) {
      if (positions[k] != positions[k + 1]) continue;
      if (*a.value(row, k) != 0 || *a.value(row, k + 1) != 0)
        issuer_.refuse(text("its sparse metadata puts two elements of row {} at position {}", row, positions[k]));
      issuer_.warn(
          [] { return "puts two zeros at one position, which PTX leaves undefined and CUTLASS's compressor does"; });
    }
  }

  [[nodiscard]] Mask disabled_lanes(U32 side, const Quarter& quarter) const {
    if (!mma_.disabled_lanes) return 0;
    const U64 word = issuer_.value(*mma_.disabled_lanes + 4 * side + quarter.lane / quarter_lanes);
    return static_cast<Mask>(word >> quarter.lane % quarter_lanes & low_bits(quarter.lanes));
  }

  void multiply_quarter(U32 side, const Quarter& quarter, Factor& a, const Factor& unscaled_b) {
    Block& block = blocks_[side];
    if (form_.a_in_tensor_memory) read_a(block, quarter, a);
    std::optional<Factor> scaled_b;
    if (form_.scale_blocks != 0) {
      apply_scales(block, quarter, true, a);
      apply_scales(block, quarter, false, scaled_b.emplace(unscaled_b));
    }
    std::vector<U8> positions(form_.sparse ? depth_ : 0);
    const U32 metadata = !form_.sparse ? 0
                                       : beside_d(block, issuer_.tensor_address(mma_.metadata) + it_.sparsity_selector,
                                                  quarter, bits_of(it_.a.element) > 8 ? 1 : 2, "sparse metadata");
    const bool accumulates = (issuer_.warp.predicate(issuer_.in.operands[mma_.accumulates]) & issuer_.threads) != 0;
    const Mask disabled = disabled_lanes(side, quarter);
    for (U32 first = 0; first < quarter.lanes; first += TensorMemory::group_lanes) {
      if ((~disabled >> first & low_bits(TensorMemory::group_lanes)) == 0) continue;
      const TensorTile tile{quarter.lane + first, TensorMemory::group_lanes, column_at(d_), quarter.columns};
      if (accumulates)
        tracker_.require_written(block, tile, "accumulator", "the first multiply needs a false enable-input-d");
      tracker_.write(block, tile, "accumulator");
    }
    for (const U32 row : Lanes{~disabled & static_cast<Mask>(low_bits(quarter.lanes))}) {
      if (form_.sparse) read_positions(block, quarter.lane + row, metadata, positions);
      check_positions(a, quarter.row + row, positions);
      multiply_row({.d = it_.d,
                    .input_scale = accumulates ? mma_.input_scale : 0,
                    .negate = it_.negate,
                    .saturate = it_.saturate,
                    .row = quarter.row + row,
                    .first_column = quarter.column,
                    .positions = positions},
                   a, scaled_b ? *scaled_b : unscaled_b,
                   std::span(block.tensor_memory->cells[quarter.lane + row]).subspan(column_at(d_), quarter.columns));
    }
  }

  const Issuer& issuer_;
  const TensorMma& mma_;
  const MmaForm& form_;
  std::span<Block> blocks_;
  InstructionDescriptor it_;
  U32 d_;
  U32 rows_;             // in each block
  bool splits_columns_;  // the upper 64 lanes hold the second half of the columns
  U32 depth_;            // of A as it is stored
  TensorTracker tracker_;
};

void multiply_in_tensor_memory(Warp& warp, const Instruction& in) {
  for (const U32 thread : Lanes{warp.mask}) {
    const Issuer issuer{warp, in, lane_bit(thread)};
    TensorMultiply(issuer).run();
  }
}

U32 take_scale_blocks(Decoder& d, MmaKind kind) {
  d.expect("block_scale");
  const U32 of_32 = kind == MmaKind::mxf8f6f4 ? 1 : 2;
  const std::optional<U8> size = d.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32"});
  const U32 blocks = std::array{1U, 2U, 4U, 4U, of_32}.at(size.value_or(4));
  if (kind == MmaKind::mxf4nvf4 ? !size || blocks == 1 : blocks != of_32)
    d.fail("this kind needs another size of block for its scales");
  return blocks;
}

}  // namespace

void decode_tensor_multiply(Decoder& d) {
  if (d.take("ws")) d.fail("the emulator does not have tcgen05.mma.ws");
  if (d.take("ashift")) d.fail("the emulator does not have .ashift");
  take_cta_group(d);
  // The tensor core may always read A again, so the collector changes no result.
  d.take_any({"collector::a::fill", "collector::a::use", "collector::a::lastuse", "collector::a::discard"});
  TensorMma mma;
  MmaForm& form = mma.form;
  form.sparse = d.take("sp");
  form.kind = static_cast<MmaKind>(d.take_one(
      {"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}));
  if (form.kind == MmaKind::i8 && d.arch() != 100) d.fail(".kind::i8 needs the target sm_100a");
  if (form.sparse && (form.kind == MmaKind::tf32 || form.kind >= MmaKind::mxf8f6f4))
    d.fail("the emulator does not have the sparse form of this kind");
  if (form.kind >= MmaKind::mxf8f6f4) form.scale_blocks = take_scale_blocks(d, form.kind);

  const auto position = [&d] { return d->operands.size(); };
  d.address();
  form.a_in_tensor_memory = d.peek().kind == Term::Kind::address;
  form.a_in_tensor_memory ? void(d.address()) : d.source(Type::b64);
  d.source(Type::b64);
  mma.metadata = position();
  if (form.sparse) d.address();
  mma.descriptor = position();
  d.source(Type::b32);
  mma.scales = position();
  if (form.scale_blocks != 0) {
    d.address();
    d.address();
  } else if (d.peek().kind == Term::Kind::vector) {
    mma.disabled_lanes = position();
    d.source_vector(Type::b32, d->has(in_pairs) ? 8 : 4);
  }
  mma.accumulates = position();
  d.source(Type::pred);
  if (form.kind <= MmaKind::tf32 && d.has_operand()) {
    const I64 shift = d.immediate();
    if (shift < 0 || shift > 15) d.fail("scale-input-d must be from 0 to 15");
    mma.input_scale = std::ldexp(1.0, -static_cast<int>(shift));
  }
  d->details = std::make_shared<TensorMma>(mma);
  d->run = multiply_in_tensor_memory;
}

}  // namespace heddle::emulator::detail
