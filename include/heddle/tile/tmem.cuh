// Tiles in Blackwell's tensor memory (TMEM): its allocation, and copies to and from fragments.
//
//   __shared__ TensorMemory<256> memory;
//   memory.allocate();                                              // the whole block
//   const auto acc = memory.at<TmemTile<float, 256>>(0);
//   auto part = load(acc.tile<128, 32>(0, j), tmem_shape<16, 256>);  // a warpgroup
//   memory.free();                                                  // the whole block
//
// None of this has run on a Blackwell GPU. docs/blackwell.md says what evidence there is.
#pragma once

#include "heddle/ptx/tcgen05.cuh"
#include "heddle/ptx/wgmma.cuh"
#include "heddle/solve/tmem_plan.hpp"
#include "heddle/tile/barrier.cuh"
#include "heddle/tile/convert.cuh"

namespace heddle {

/// A tile of 128 rows in tensor memory, with a row in each lane. It is only an address, so pass it by value.
template <class T, int Cols>
struct TmemTile {
  using Element = T;
  static constexpr int rows = tmem_lanes;
  static constexpr int cols = Cols;
  static constexpr int columns = Cols * bits_of<T> / 32;  ///< What it takes of tensor memory, in columns of 32 bits.
  static_assert(tmem_layout(Cols, bits_of<T>).ok(),
                "heddle: a row in tensor memory is 1 to 512 whole words, of elements that have 8 to 32 bits");

  u32 address;

  /// (row, col) -> the distance from `address`, in elements.
  HEDDLE_HOST_DEVICE static constexpr Layout layout() { return tmem_layout(Cols, bits_of<T>); }

  /// Part (0, j), when the tile is cut into parts of 128 x PartCols. `j` need not be a constant.
  template <int Rows, int PartCols>
  HEDDLE_DEVICE TmemTile<T, PartCols> tile(int i, int j) const {
    static_assert(Rows == rows && Cols % PartCols == 0,
                  "heddle: a part of a tile in tensor memory has all 128 rows, and a width that divides the tile's");
    HEDDLE_REQUIRE(i == 0 && detail::in_range(j, Cols / PartCols), "part (i, j) lies inside the tile");
    return {address + j * TmemTile<T, PartCols>::columns};
  }
};

/// A thread calls this after its accesses to tensor memory, before it arrives at the barrier that announces them.
HEDDLE_DEVICE void tmem_fence_before_sync() { ptx::tcgen05_fence_before_sync(); }
/// A thread calls this after it has waited for other threads' accesses to tensor memory, before its own.
HEDDLE_DEVICE void tmem_fence_after_sync() { ptx::tcgen05_fence_after_sync(); }

/// A kernel's one allocation of tensor memory, which lives in shared memory. With two `Blocks`, the cluster must be a
/// pair, and both blocks get the same columns.
template <int Columns, int Blocks = 1>
class TensorMemory {
  static_assert(Columns >= 1 && Columns <= tmem_columns,
                "heddle: an SM has 512 columns of tensor memory; use narrower accumulators, or fewer of them");
  static_assert(Blocks == 1 || Blocks == 2, "heddle: tcgen05 runs in one block or in a pair");

 public:
  /// The hardware gives out powers of two from 32.
  static constexpr int columns = 2 << detail::floor_log2(detail::greater(Columns, 32) - 1);

  /// Every thread of the block, or of the pair, calls this once. It waits while other blocks hold the SM's columns.
  HEDDLE_DEVICE void allocate() {
    HEDDLE_REQUIRE(Blocks == 1 || ptx::cluster_size() == 2, "a pair's cluster has two blocks");
    if constexpr (Blocks == 2) sync_cluster();  // The other block must have started.
    if (group_index<32>() == 0) ptx::tcgen05_allocate<Blocks>(ptx::shared_address(&address_), columns);
    sync_all();
  }

  /// The tile that starts at this column of the allocation, which must be a multiple of 4.
  template <class Tile>
  HEDDLE_DEVICE Tile at(int column) const {
    static_assert(Tile::columns <= Columns, "heddle: the tile is wider than this allocation of tensor memory");
    HEDDLE_REQUIRE(detail::in_range(column, Columns - Tile::columns + 1), "the tile lies inside the allocation");
    HEDDLE_REQUIRE(column % 4 == 0, "a tile in tensor memory starts at a multiple of 4 columns");
    return {address_ + column};
  }

  /// Every thread of the block, or of the pair, calls this before it ends. So none may return early.
  HEDDLE_DEVICE void free() {
    sync_all();
    if constexpr (ptx::on_sm_100<Blocks>) {
      if (group_index<32>() == 0) ptx::tcgen05_free<Blocks>(address_, columns);
    }
  }

 private:
  HEDDLE_DEVICE static void sync_all() {
    __syncwarp();
    tmem_fence_before_sync();
    Blocks == 1 ? __syncthreads() : sync_cluster();
    tmem_fence_after_sync();
  }

  u32 address_;
};

/// The type of `tmem_shape<Lanes, Bits>`.
template <int Lanes, int Bits>
struct TmemShape {
  HEDDLE_HOST_DEVICE static constexpr Ownership arrange(int rows, int cols) {
    if (rows != tmem_lanes) return detail::refused_ownership({"a tile in tensor memory has 128 rows, not {}", {rows}});
    return ownership(TmemCopyAtom{Lanes, Bits}, cols);
  }
};

/// The arrangement in which one shape of tcgen05.ld gives out elements of 32 bits. `<32, 32>` gives each thread a row,
/// and `<16, 256>` has the pattern of mma.sync's accumulator, which suits stmatrix.
template <int Lanes, int Bits>
inline constexpr TmemShape<Lanes, Bits> tmem_shape = {};

namespace detail {

template <class T>
inline constexpr bool is_tmem_tile = false;
template <class T, int Cols>
inline constexpr bool is_tmem_tile<TmemTile<T, Cols>> = true;

template <class Tile, class F, bool Stores>
struct TmemCopy {
  static constexpr int bits = bits_of<typename Tile::Element>;
  static constexpr TmemPlan plan = plan_tmem_copy(F::Holders::value(), bits, Stores);

  HEDDLE_HOST_DEVICE static constexpr Text asm_text() {
    constexpr TmemCopyAtom atom = plan.atom;
    return text(Stores ? "tcgen05.st" : "tcgen05.ld", ".sync.aligned.", atom.lanes, 'x', atom.bits, "b.x", atom.repeats,
                ".b32");
  }

  HEDDLE_HOST_DEVICE static constexpr bool fits() {
    if constexpr (!tiles_match<Tile, F>()) {
      return false;
    } else if constexpr (constexpr Refusal why = plan.refusal; why.sentence != nullptr) {
      HEDDLE_FAIL("heddle: tensor memory cannot be copied with these owners", "the fragment is ", F::Holders::value(),
                  ", but ", why,
                  "; copy it as mma.c or tmem_shape<16, 256>, and convert() on the side of the registers");
      return false;
    } else {
      return ptx::on_sm_100<bits>;
    }
  }

  /// A fragment whose registers are in the order of the instructions.
  HEDDLE_DEVICE static auto registers() {
    return zeros<typename F::Element>(lift_owners([] {
      constexpr TmemCopyAtom atom = plan.atom;
      return ownership(atom, Tile::cols, bits);
    }));
  }

  /// Calls `move(first register, address)` for each instruction of this thread's warp.
  template <class Move>
  HEDDLE_DEVICE static void for_each_instruction(Tile tile, Move move) {
    constexpr TmemCopyAtom atom = plan.atom;
    constexpr int across = Tile::columns / atom.columns();
    require_whole_group<128>();
    const u32 first = tile.address + (group_index<32>() % 4 * 32 << 16);
#pragma unroll
    for (int i = 0; i < 32 / atom.lanes * across; ++i)
      move(i * atom.registers(), first + (i / across * atom.lanes << 16) + i % across * atom.columns());
  }
};

}  // namespace detail

// The two copies return nothing. `auto` makes the compiler instantiate them at once, so an error names the caller's
// line.

/// Loads a tile of tensor memory into a fragment, by the shape of tcgen05.ld that its owners call for. A whole
/// warpgroup calls it, and the values have arrived when it returns.
template <class T, int Cols, class U, class O>
HEDDLE_DEVICE auto copy(TmemTile<T, Cols> from, Fragment<U, O>& to) {
  using Copy = detail::TmemCopy<TmemTile<T, Cols>, Fragment<U, O>, false>;
  if constexpr (Copy::fits()) {
    constexpr TmemCopyAtom atom = Copy::plan.atom;
    using Transfer = ptx::TmemTransfer<atom.registers()>;
    auto loaded = Copy::registers();
    Copy::for_each_instruction(from, [&](int word, u32 address) {
      Transfer::template load<typename ptx::Spelled<Copy>::type>(loaded.words + word, address);
    });
    ptx::tcgen05_wait_for_loads();
#pragma unroll
    for (int word = 0; word < loaded.word_count; ++word) ptx::fence_register(loaded.words[word]);
    copy(loaded, to);
  }
}

/// Stores a fragment to tensor memory, and waits until it is there.
template <class U, class O, class T, int Cols>
HEDDLE_DEVICE auto copy(const Fragment<U, O>& from, TmemTile<T, Cols> to) {
  using Copy = detail::TmemCopy<TmemTile<T, Cols>, Fragment<U, O>, true>;
  if constexpr (detail::demotes_to<U, T>) {
    copy(detail::demoted<T>(from), to);
  } else if constexpr (Copy::fits()) {
    constexpr TmemCopyAtom atom = Copy::plan.atom;
    using Transfer = ptx::TmemTransfer<atom.registers()>;
    auto stored = Copy::registers();
    copy(from, stored);
    Copy::for_each_instruction(to, [&](int word, u32 address) {
      Transfer::template store<typename ptx::Spelled<Copy>::type>(stored.words + word, address);
    });
    ptx::tcgen05_wait_for_stores();
  }
}

template <class T, int Cols, detail::MemoryOperand To, class... More>
HEDDLE_DEVICE void copy(TmemTile<T, Cols> /*from*/, const To& /*to*/, const More&... /*more*/) {
  static_assert(detail::any_invalid<To>,
                "heddle: tensor memory reaches other memory only through registers: copy(load(tile, mma.c), to)");
}

/// Loads a tile of tensor memory into a new fragment, in the thread-value layout of the arrangement.
template <class T, int Cols, class A>
HEDDLE_DEVICE auto load(const TmemTile<T, Cols>& from, A arrangement) {
  auto to = fragment<T, tmem_lanes, Cols>(arrangement);
  if constexpr (!detail::any_invalid<decltype(to)>) copy(from, to);
  return to;
}

/// Loads the columns from `col` on, as `subtile_at` cuts them from a fragment. So a store serves both kinds of
/// accumulator.
template <int Rows, int Cols, int Unit, class T, int AllCols>
HEDDLE_DEVICE auto subtile_at(TmemTile<T, AllCols> from, int /*row*/, int col) {
  static_assert(Rows == tmem_lanes && bits_of<T> == 32, "heddle: a subtile has all 128 rows of an accumulator");
  return load(TmemTile<T, Cols>{from.address + col}, TmemShape<16, 256>{});
}

}  // namespace heddle
