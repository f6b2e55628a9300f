// Gathers wgmma's operand A from shared memory into registers. ldmatrix takes a row's address from each lane, so rows
// in any order cost no more than neighbours do, as long as each eight of them differ modulo 8.
//
//   const PickedRow<Order::row> rows[] = {{tile, where[PickedRow<Order::row>::index()]}};
//   mma.start(accumulator, load<64>(rows, mma.a), b);
#pragma once

#include "heddle/tile/tiled_mma.cuh"

namespace heddle {

/// What a lane picks where the operand has no row. It lives in shared memory.
struct ZeroRow {
  alignas(128) u32 words[32];

  /// Every thread of the block calls this, and a barrier must follow.
  HEDDLE_DEVICE void init() {
    if (thread_in_block() < 32) words[thread_in_block()] = 0;
  }
};

/// The row of a shared tile that this lane picks for its warpgroup. The tile is a HardwareTile in row order, whose rows
/// have 128 bytes. In row order the picked rows are the 64 rows of A. In column order they are its 16 columns, so A is
/// transposed on the way, which takes 16-bit elements.
template <Order Along>
class PickedRow {
 public:
  /// Which of those rows or columns of A this lane picks.
  HEDDLE_DEVICE static int index() {
    const u32 thread = thread_in_group<128>();
    return Along == Order::row ? thread / 32 * 16 + thread % 16 : thread % 32 / 16 * 8 + thread % 8;
  }

  PickedRow() = default;
  template <detail::SharedOperand Tile>
  HEDDLE_DEVICE PickedRow(const Tile& tile, int row) {
    constexpr int bits = bits_of<typename Tile::Element>;
    static_assert(
        Tile::cols * bits == 1024 && (Along == Order::row || bits == 16) &&
            detail::same<detail::ViewOf<Tile>,
                         typename HardwareTile<typename Tile::Element, Tile::rows, Tile::cols, Order::row>::View>,
        "heddle: rows are picked from a whole HardwareTile in row order, whose rows have 128 bytes");
    HEDDLE_REQUIRE(detail::in_range(row, Tile::rows), "a picked row lies inside the tile");
    const u32 thread = thread_in_group<128>();
    const u32 vector = Along == Order::row ? thread % 32 / 16 : thread / 32 * 2 + thread % 16 / 8;
    address_ = tile.view().base + row * 128 + (vector ^ (row & 7)) * 16;
  }

  /// The row that lies so many further down. That must be a multiple of 8, which is the period of the swizzle.
  [[nodiscard]] HEDDLE_DEVICE PickedRow moved(int rows) const { return PickedRow(address_ + rows * 128); }
  /// This row if it is present, and otherwise zeros from the same banks.
  [[nodiscard]] HEDDLE_DEVICE PickedRow or_zeros(bool present, const ZeroRow& zeros) const {
    return PickedRow(present ? address_ : ptx::shared_address(&zeros) | (address_ & 0x70));
  }
  /// What this lane gives ldmatrix for one instruction's 32 bytes of K.
  [[nodiscard]] HEDDLE_DEVICE u32 address(int k_block) const { return address_ ^ k_block * 32; }

 private:
  HEDDLE_DEVICE explicit PickedRow(u32 address) : address_(address) {}

  u32 address_;
};

/// Loads `Cols` columns of A, from `first_col` on, with 64 rows for each picked row. In column order there are just 16.
template <int Cols, Order Along, int Count, class Mma>
HEDDLE_DEVICE auto load(const PickedRow<Along> (&rows)[Count], MmaOperand<Mma, Operand::a> operand, int first_col = 0) {
  constexpr MmaAtom atom = Mma::atom;
  static_assert(atom.kind == MmaAtom::Kind::wgmma && Cols % atom.k == 0 && (Along == Order::row || Cols == atom.k) &&
                    same_ownership(operand.arrange(64, Cols), ownership(TiledMma{atom}, Operand::a, 64, Cols)),
                "heddle: picked rows are the A of whole wgmmas, of one warpgroup and with no permutation");
  auto a = fragment<ElementOf<atom.a>, 64 * Count, Cols>(operand);
#pragma unroll
  for (int part = 0; part < Count * Cols / atom.k; ++part) {
    ptx::load_matrices<4, Along == Order::col>(a.words + 4 * part,
                                               rows[part % Count].address(first_col / atom.k + part / Count));
  }
  return a;
}

}  // namespace heddle
