// What a kernel does with a shared tile. The solver finds the tile's layout from a list of these.
#pragma once

#include "heddle/atom/tiled_copy.hpp"
#include "heddle/solve/copy_plan.hpp"

namespace heddle {

/// One access pattern of a shared tile, for the solver. Make it with `loaded_as`, `stored_from`, `copied_with`,
/// `moved_by_tma`, `read_by_wgmma` or `accessed_by`.
struct Use {
  enum class Kind { load, store, copy, access, tma, wgmma };

  Kind kind = Kind::load;
  Ownership owners = {};
  CopyAtom atom = {};
  Order order = Order::row;
  int threads = 128;
  int arch = 90;
  CopyDemand demand = {};
  Operand operand = Operand::a;
  TiledMma mma = {};

  /// Whether TMA or wgmma accesses the tile, rather than threads.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool by_hardware() const {
    return kind == Kind::tma || kind == Kind::wgmma;
  }
};

/// Threads load the tile into registers, with whichever instruction is widest. The ownership may be that of a part of
/// the tile, which is then read part by part.
HEDDLE_HOST_DEVICE constexpr Use loaded_as(const Ownership& owners, CopyDemand demand = {}) {
  return {.kind = Use::Kind::load, .owners = owners, .demand = demand};
}

/// Threads store their registers to the tile. Before architecture 90 there is no stmatrix.
HEDDLE_HOST_DEVICE constexpr Use stored_from(const Ownership& owners, int arch = 90, CopyDemand demand = {}) {
  return {.kind = Use::Kind::store, .owners = owners, .arch = arch, .demand = demand};
}

/// Consecutive lanes move consecutive 16-byte pieces from or to a global matrix of this order, as in `coalesced`.
HEDDLE_HOST_DEVICE constexpr Use copied_with(Order order, int threads = 128) {
  return {.kind = Use::Kind::copy, .order = order, .threads = threads};
}

/// TMA moves the tile from or to a global matrix of this order.
HEDDLE_HOST_DEVICE constexpr Use moved_by_tma(Order order) { return {.kind = Use::Kind::tma, .order = order}; }

/// The tile is operand A or B of a wgmma or a tcgen05.mma, which reads it in place.
HEDDLE_HOST_DEVICE constexpr Use read_by_wgmma(const TiledMma& mma, Operand operand) {
  return {.kind = Use::Kind::wgmma, .operand = operand, .mma = mma};
}

/// Exactly this instruction. `tv` maps (thread, value) to row + rows * col, and a thread's values, in order, are cut
/// into accesses. For ldmatrix and stmatrix they are the 16 bytes that the lane addresses.
HEDDLE_HOST_DEVICE constexpr Use accessed_by(const CopyAtom& atom, const Layout& tv) {
  return {.kind = Use::Kind::access, .owners = {.tv = tv}, .atom = atom};
}

namespace detail {

inline constexpr int max_uses = 16;

HEDDLE_HOST_DEVICE constexpr Refusal check_access(const Use& use, int rows, int cols, int element_bits) {
  if (const Refusal why = check(use.atom)) return why;
  const Ownership owners = make_ownership(rows, cols, use.owners.tv);
  if (!owners.ok()) return owners.tv.refusal;
  const int run = 8 * use.atom.addressed_bytes() / element_bits;
  if (run == 0) return {"{} bytes are less than one element of {} bits", {use.atom.bytes, element_bits}};
  if (owners.values() % run != 0) {
    return {"a thread's {} values are not a whole number of accesses of {} elements", {owners.values(), run}};
  }
  if (use.atom.is_matrix() && owners.threads() % 32 != 0 && owners.threads() != use.atom.addressing_lanes()) {
    return {"ldmatrix and stmatrix take whole warps, not {} threads", {owners.threads()}};
  }
  return {};
}

/// Says why a tile of this shape and type cannot have this use in any layout, if it cannot.
HEDDLE_HOST_DEVICE constexpr Refusal check_use(const Use& use, int rows, int cols, int element_bits) {
  const Ownership& owners = use.owners;
  if (use.kind == Use::Kind::access) return check_access(use, rows, cols, element_bits);
  if (use.kind == Use::Kind::copy && (use.threads < 1 || use.threads > 1024)) {
    return {"a copy takes 1 to 1024 threads, not {}", {use.threads}};
  }
  if (use.demand.bytes > 16) return check(CopyAtom{CopyAtom::Kind::load, use.demand.bytes});
  if (use.kind == Use::Kind::tma && use.order == Order::any) return {"TMA needs a global matrix of known order"};
  if (use.kind == Use::Kind::wgmma) {
    if (!use.mma.atom.reads_in_place() || use.operand == Operand::c) {
      return {"only operands A and B of a wgmma are read in place; load others into registers"};
    }
    if (const int wanted = bits(use.mma.atom.type(use.operand)); wanted != element_bits) {
      return {"the wgmma takes elements of {} bits, but the tile's have {}", {wanted, element_bits}};
    }
  }
  if (!owners.ok()) return owners.tv.refusal;
  if (rows % owners.rows != 0 || cols % owners.cols != 0) {
    return {"a {}x{} tile is not a whole number of {}x{} fragments", {rows, cols, owners.rows, owners.cols}};
  }
  return {};
}

/// (thread, value) -> index in the whole tile, for a load, a store or an access.
HEDDLE_HOST_DEVICE constexpr Layout tile_indices(const Use& use, int rows, int cols) {
  const bool whole = use.kind == Use::Kind::access || (use.owners.rows == rows && use.owners.cols == cols);
  return whole ? use.owners.tv : repeat(use.owners, rows, cols).tv;
}

HEDDLE_HOST_DEVICE constexpr CopyRequest copy_request(const Use& use, int element_bits) {
  return {.element_bits = element_bits, .store = use.kind == Use::Kind::store, .arch = use.arch, .demand = use.demand};
}

}  // namespace detail
}  // namespace heddle
