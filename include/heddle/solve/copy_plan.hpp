// Chooses the instruction that moves a register tile to or from memory, and works out who addresses what.
//
// Take the A operand of m16n8k16 in a row-major tile. A thread holds pairs of adjacent elements, so ld.b32 is legal.
// But four neighbouring lanes hold the four pairs of 16 adjacent bytes, which is the pattern of ldmatrix, and a thread
// has four such pairs. So the plan is one ldmatrix.x4, with each lane giving the address of one of those 32 rows.
#pragma once

#include "heddle/atom/copy.hpp"
#include "heddle/atom/element.hpp"
#include "heddle/solve/digits.hpp"

namespace heddle {

/// What an author insists on. The default leaves the choice open.
struct CopyDemand {
  enum class Method { any, vector, matrix, transposed_matrix };

  Method method = Method::any;
  int bytes = 0;  ///< What each thread moves at once. 0 is as much as can be.
};

struct CopyRequest {
  int element_bits = 32;
  bool store = false;
  bool shared = true;  ///< Whether the memory is shared memory, the only kind that has matrix instructions.
  int arch = 90;
  CopyDemand demand = {};
};

struct CopyPlan {
  Refusal refusal = {};
  CopyAtom atom = {};
  int accesses = 0;       ///< Instructions for each thread.
  bool separable = true;  ///< Whether the two layouts of offsets below exist.
  Layout addressed = {};  ///< (thread, (element behind its address, access)) -> row + rows * col.
  Layout thread_offsets = {};
  Layout access_offsets = {};
  /// For a store, (element of the instruction's registers, access) -> slot of the fragment. For a load, the way back.
  Layout slots = {};
  Layout holder = {};  ///< thread -> 0 for the first of the threads that hold the same elements. Only that one stores.
};

namespace detail {

/// Stands in for the layout of a global tile, whose pitch is not known yet: no run goes on from one line to the next.
HEDDLE_HOST_DEVICE constexpr Layout pitched_layout(int rows, int cols, Order order) {
  const bool down = order == Order::col;
  return make_layout(Layout(rows, down ? 1 : far), Layout(cols, down ? far : 1));
}

/// One legal way to cut a thread's values into instructions. `bytes` is 0 if there is none.
struct Cut {
  int bytes = 0;
  Digits addressers = {};  ///< The thread's digits, by what they do to the address that it gives.
  Digits behind = {};      ///< The elements behind one address.
  Digits registers = {};   ///< The slots that one instruction moves.
  Digits accesses = {};
};

/// The longest aligned run that the swizzle and the origin leave whole.
HEDDLE_HOST_DEVICE constexpr i64 unbroken_run(const Layout& memory) {
  const i64 run = memory.swizzle.bits == 0 ? 128 : i64{1} << memory.swizzle.base;
  return gcd(run, magnitude(memory.origin));
}

HEDDLE_HOST_DEVICE constexpr Cut cut_into_vectors(const Placement& placed, int element_bits, i64 longest) {
  Cut cut{.addressers = placed.threads, .accesses = placed.values};
  i64 width = 1;
  while (2 * width <= longest && placed.threads.aligned_to(2 * width)) {
    const int next = cut.accesses.find(width);
    if (next < 0) break;
    bool others_aligned = true;
    for (int i = 0; i < cut.accesses.count; ++i)
      others_aligned &= i == next || cut.accesses[i].offset % (2 * width) == 0;
    if (!others_aligned) break;
    cut.behind.push(cut.accesses.take_bit(next));
    width *= 2;
  }
  cut.registers = cut.behind;
  cut.bytes = static_cast<int>(width * element_bits / 8);
  return cut;
}

/// Plainly, a register is 4 adjacent bytes and lanes 0 to 3 complete a row of 16. Transposed, half a register is 2
/// adjacent bytes and lanes 0, 4, ... 28 complete the row. Whatever else tells registers apart picks the row.
HEDDLE_HOST_DEVICE constexpr Cut cut_into_matrices(const Placement& placed, int element_bits, bool transposed,
                                                   int most_bytes) {
  const i64 unit = (transposed ? 16 : 32) / element_bits;
  Cut cut{.accesses = placed.values};
  Digits warps = placed.threads;
  Digits lanes;
  if (unit == 0 || !warps.take_lanes(lanes) || !cut.accesses.take_run(unit, cut.registers)) return {};
  cut.behind = cut.registers;
  if (transposed) {
    const int half = cut.accesses.find_any();
    if (half < 0) return {};
    cut.addressers.push(cut.accesses.take_bit(half));
    cut.registers.push(cut.addressers[0]);
  }
  for (int bit = 0; bit < 5; ++bit) {
    const bool along_row = transposed == (bit >= 2);
    if (along_row && lanes[bit].offset != cut.behind.size()) return {};
    (along_row ? cut.behind : cut.addressers).push(lanes[bit]);
  }
  cut.bytes = 4;
  while (cut.addressers.count < 5) {
    const int matrix = cut.bytes < most_bytes ? cut.accesses.find_any() : -1;
    const Digit digit = matrix < 0 ? Digit{.extent = 2} : cut.accesses.take_bit(matrix);
    cut.addressers.push(digit);
    if (matrix < 0) continue;
    cut.registers.push(digit);
    cut.bytes *= 2;
  }
  cut.addressers.append(warps);
  const i64 row = 128 / element_bits;
  return cut.addressers.aligned_to(row) && cut.accesses.aligned_to(row) ? cut : Cut{};
}

HEDDLE_HOST_DEVICE constexpr bool lanes_hold_copies(const Digits& threads) {
  for (const Digit& digit : threads) {
    if (digit.index == 0 && digit.weight < 32) return true;
  }
  return false;
}

/// The widest cut that the request allows, and its instruction. No access may be longer than `run` elements.
HEDDLE_HOST_DEVICE constexpr Cut widest_cut(const Placement& placed, i64 run, const CopyRequest& request,
                                            CopyAtom& atom) {
  using Kind = CopyAtom::Kind;
  using Method = CopyDemand::Method;
  const CopyDemand demand = request.demand;
  const int bits = request.element_bits;
  const int most_bytes = demand.bytes == 0 ? 16 : lesser(demand.bytes, 16);
  if (!placed.separable) run = 1;

  Cut best = demand.method == Method::any || demand.method == Method::vector
                 ? cut_into_vectors(placed, bits, lesser<i64>(run, 8 * most_bytes / bits))
                 : Cut{};
  atom = {request.store ? Kind::store : Kind::load};
  const bool has_matrices = request.shared && run * bits >= 128 && most_bytes >= 4 &&
                            (!request.store || (request.arch >= 90 && !lanes_hold_copies(placed.threads)));
  for (int transposed = 0; transposed < 2 && has_matrices && best.bytes < most_bytes; ++transposed) {
    const Method method = transposed == 1 ? Method::transposed_matrix : Method::matrix;
    if (demand.method != Method::any && demand.method != method) continue;
    const Cut cut = cut_into_matrices(placed, bits, transposed == 1, most_bytes);
    if (cut.bytes <= best.bytes) continue;
    best = cut;
    atom = {request.store ? Kind::store_matrix : Kind::load_matrix, 0, transposed == 1};
  }
  atom.bytes = best.bytes;
  return best;
}

}  // namespace detail

/// The widest legal instruction. `memory` maps the tile's (row, col) to an offset in elements, from a base that is
/// aligned to 16 bytes.
HEDDLE_HOST_DEVICE constexpr CopyPlan plan_copy(const Ownership& owners, const Layout& memory,
                                                const CopyRequest& request) {
  using detail::Digit;
  using Method = CopyDemand::Method;
  if (!owners.ok()) return {owners.tv.refusal};
  if (!memory.ok()) return {memory.refusal};
  if (const Refusal why = detail::check_width(request.element_bits)) return {why};
  if (size(memory) < i64{owners.rows} * owners.cols)
    return {{"the layout has {} elements, too few for a tile of {}x{}", {size(memory), owners.rows, owners.cols}}};
  const detail::Placement placed = detail::place(owners.tv, memory);
  const CopyDemand demand = request.demand;
  const int bits = request.element_bits;
  CopyAtom atom;
  const detail::Cut best = detail::widest_cut(placed, detail::unbroken_run(memory), request, atom);
  if (best.bytes == 0 && demand.method == Method::any) {
    return {{"memory is addressed in bytes, but no thread holds both {}-bit halves of one", {bits}}};
  }
  if (best.bytes == 0 || (demand.bytes != 0 && best.bytes != demand.bytes)) {
    return {{"the demanded instruction does not fit this ownership and layout"}};
  }

  detail::Digits order = best.registers;
  order.append(best.accesses);
  return {.atom = atom,
          .accesses = static_cast<int>(best.accesses.size()),
          .separable = placed.separable,
          .addressed = make_layout(best.addressers.layout(&Digit::index),
                                   make_layout(best.behind.layout(&Digit::index), best.accesses.layout(&Digit::index))),
          .thread_offsets = best.addressers.layout(&Digit::offset),
          .access_offsets = best.accesses.layout(&Digit::offset),
          .slots = request.store ? order.layout(&Digit::weight) : order.position_of_slot(),
          .holder = request.store ? placed.threads.holder_number() : Layout()};
}

namespace detail {

/// The widest vector, in bytes, that is the same piece of the tile in both memories. It is 0 if there is none of
/// `least_bytes` or more.
HEDDLE_HOST_DEVICE constexpr int common_vector_bytes(const Ownership& owners, const Layout& a, const Layout& b,
                                                     int element_bits, int least_bytes, int most_bytes = 16) {
  for (int bytes = most_bytes; bytes >= least_bytes; bytes /= 2) {
    const CopyRequest request{.element_bits = element_bits, .demand = {CopyDemand::Method::vector, bytes}};
    const CopyPlan first = plan_copy(owners, a, request);
    if (first.refusal) continue;
    const CopyPlan second = plan_copy(owners, b, request);
    if (!second.refusal && first.addressed == second.addressed) return bytes;
  }
  return 0;
}

}  // namespace detail
}  // namespace heddle
