// Multiply-add instructions, described by which thread holds which element of each operand.
#pragma once

#include "heddle/atom/element.hpp"
#include "heddle/atom/ownership.hpp"

namespace heddle {

/// An operand of an MMA. A is M x K, B is N x K, and C is M x N.
///
/// A sparse MMA keeps two of every four elements along K, so its A is M x K/2. Its metadata E is M x K/4, and each
/// 4-bit element of that holds the positions of the two, with the first in its low half.
enum class Operand { a, b, c, e };

/// One instruction that computes C += A * B. CuTe calls it an `MMA_Atom`.
struct MmaAtom {
  enum class Kind { fma, mma, wgmma, sparse_mma, sparse_wgmma, tcgen05 };

  Kind kind = Kind::fma;
  int m = 1;
  int n = 1;
  int k = 1;
  Type c = Type::f32;
  Type a = Type::f32;
  Type b = Type::f32;

  /// Whether a warpgroup runs the instruction, dense or sparse.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool is_wgmma() const {
    return kind == Kind::wgmma || kind == Kind::sparse_wgmma;
  }
  /// Whether it is Blackwell's tcgen05.mma, which adds to tensor memory.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool is_tcgen05() const { return kind == Kind::tcgen05; }
  /// Whether the instruction reads operands from shared memory by itself.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool reads_in_place() const { return is_wgmma() || is_tcgen05(); }
  /// 2 for a tcgen05.mma that a pair of blocks runs. Each has half the rows of A, of B and of C.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int blocks() const { return is_tcgen05() && m == 256 ? 2 : 1; }
  /// Whether A has 2:4 sparsity.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool is_sparse() const {
    return kind == Kind::sparse_mma || kind == Kind::sparse_wgmma;
  }
  /// Volta's instruction runs four products in a warp, each on eight of its lanes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool is_volta() const { return m == 8 && a == Type::f16; }

  /// How many threads run one instruction together. One thread issues a tcgen05.mma, so there the lanes of tensor
  /// memory stand for the threads.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int threads() const {
    return kind == Kind::fma ? 1 : reads_in_place() ? 128 * blocks() : is_volta() ? 8 : 32;
  }
  /// The rows of an operand in one instruction.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int rows(Operand operand) const { return operand == Operand::b ? n : m; }
  /// The columns of an operand in one instruction.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int cols(Operand operand) const {
    if (operand == Operand::c) return n;
    return operand == Operand::e ? k / 4 : operand == Operand::a && is_sparse() ? k / 2 : k;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Type type(Operand operand) const {
    return operand == Operand::a ? a : operand == Operand::b ? b : operand == Operand::c ? c : Type::u4;
  }

  constexpr bool operator==(const MmaAtom&) const = default;
};

/// As in "mma.m16n8k16.f32.f16.f16.f32", "wgmma.m64n256k16.f32.bf16.bf16", "tcgen05.mma.m128n256k16.f32.f16.f16" or
/// "fma.f32".
HEDDLE_HOST_DEVICE constexpr void write(Text& out, const MmaAtom& atom) {
  if (atom.kind == MmaAtom::Kind::fma) {
    out << "fma." << atom.c;
    return;
  }
  out << (atom.is_tcgen05() ? "tcgen05."
          : atom.is_wgmma() ? "wg"
                            : "")
      << (atom.is_sparse() ? "mma.sp.m" : "mma.m") << atom.m << 'n' << atom.n << 'k' << atom.k;
  out << '.' << atom.c << '.' << atom.a << '.' << atom.b;
  if (!atom.reads_in_place()) out << '.' << atom.c;
}

HEDDLE_HOST_DEVICE constexpr void write(Text& out, Operand operand) { out << "ABCE"[static_cast<int>(operand)]; }

namespace detail {

HEDDLE_HOST_DEVICE constexpr Refusal check_tensor_core_types(const MmaAtom& atom) {
  if (atom.a == Type::f32 || (is_integer(atom.a) && bits(atom.a) == 32)) {
    return {"tensor cores do not multiply f32 or 32-bit integers: use tf32, or the FMA atom"};
  }
  if ((atom.a == Type::e2m1 && !atom.is_tcgen05()) || atom.a == Type::e8m0)
    return {"these tensor cores multiply neither e2m1 nor e8m0"};
  const bool may_mix = is_fp8(atom.a) ? is_fp8(atom.b) : is_integer(atom.a) && is_integer(atom.b);
  if (atom.a != atom.b && !(may_mix && bits(atom.a) == bits(atom.b))) {
    return {"A and B must have one type, apart from the sign of integers and the two forms of fp8"};
  }
  const Type sum = is_integer(atom.a) ? Type::s32 : atom.a == Type::f64 ? Type::f64 : Type::f32;
  const bool may_sum_in_f16 = atom.a == Type::f16 || (is_fp8(atom.a) && atom.is_wgmma());
  if (atom.c != sum && !(atom.c == Type::f16 && may_sum_in_f16)) {
    return {"integers are summed in s32, f64 in f64, and the rest in f32; f16, and fp8 under wgmma, also in f16"};
  }
  return {};
}

HEDDLE_HOST_DEVICE constexpr Refusal check_warp_shape(const MmaAtom& atom) {
  const i64 depth = i64{atom.k} * bits(atom.a);
  bool exists = false;
  if (atom.m == 8) exists = is_integer(atom.a) ? depth == 128 : atom.k == 4 && (atom.is_volta() || atom.a == Type::f64);
  if (atom.m == 16 && atom.a == Type::f64) exists = atom.k == 4 || atom.k == 8 || atom.k == 16;
  if (atom.m == 16 && atom.a != Type::f64) exists = depth == 256 || (depth == 128 && !is_fp8(atom.a));
  if (exists && atom.n == 8) return {};
  return {"mma.sync has no shape m{}n{}k{} for this type; the usual one is m16n8k{}",
          {atom.m, atom.n, atom.k, 256 / bits(atom.a)}};
}

HEDDLE_HOST_DEVICE constexpr Refusal check_warpgroup_shape(const MmaAtom& atom) {
  if (bits(atom.a) == 4 || bits(atom.a) == 64) return {"wgmma has no {}-bit form: use mma.sync", {bits(atom.a)}};
  if (atom.m != 64 || atom.k != 256 / bits(atom.a)) {
    return {"wgmma has M = 64 and K = {} for this type, not {} and {}", {256 / bits(atom.a), atom.m, atom.k}};
  }
  if (atom.n < 8 || atom.n > 256 || atom.n % 8 != 0) return {"wgmma's N is 8 to 256 by 8, not {}", {atom.n}};
  if (is_integer(atom.a) && atom.n > 32 && atom.n % 16 != 0) {
    return {"above 32, an integer wgmma's N is a multiple of 16, not {}", {atom.n}};
  }
  return {};
}

HEDDLE_HOST_DEVICE constexpr Refusal check_tcgen05_shape(const MmaAtom& atom) {
  if (atom.a == Type::f64 || (is_integer(atom.a) && bits(atom.a) == 4))
    return {"tcgen05.mma takes neither f64 nor integers of 4 bits: use mma.sync"};
  if (bits(atom.c) != 32) return {"heddle's tcgen05 atoms sum in f32 or s32"};
  if (atom.m != 128 && atom.m != 256)
    return {"heddle's tcgen05 atoms have M = 128 for one block, or 256 for a pair, not {}", {atom.m}};
  if (atom.k != 256 / bits(atom.a))
    return {"tcgen05.mma has K = {} for this type, not {}", {256 / bits(atom.a), atom.k}};
  const int step = (is_integer(atom.a) && atom.n * atom.blocks() > 24 ? 16 : 8) * atom.blocks();
  if (atom.n < 8 || atom.n > 256 || atom.n % step != 0)
    return {"this tcgen05.mma's N is a multiple of {} up to 256, not {}", {step, atom.n}};
  return {};
}

/// A sparse instruction is a dense one of 32 bytes along K, of which each element stands for two.
HEDDLE_HOST_DEVICE constexpr Refusal check_sparse_shape(MmaAtom atom) {
  if (bits(atom.a) != 8 && bits(atom.a) != 16) return {"the sparse atoms take types of 8 and 16 bits"};
  if (atom.k != 512 / bits(atom.a) || atom.m != (atom.is_wgmma() ? 64 : 16)) {
    return {"this sparse atom has M = {} and K = {}, not {} and {}",
            {atom.is_wgmma() ? 64 : 16, 512 / bits(atom.a), atom.m, atom.k}};
  }
  if (!atom.is_wgmma()) return atom.n == 8 ? Refusal{} : Refusal{"mma.sp has N = 8, not {}", {atom.n}};
  atom.k /= 2;
  return check_warpgroup_shape(atom);
}

/// The modes whose size is above 1, as a tuple if there are several.
HEDDLE_HOST_DEVICE constexpr Layout without_unit_modes(const Layout& a, const Layout& b, const Layout& c = {}) {
  const Layout* const modes[] = {&a, &b, &c};
  Layout kept;
  for (const Layout* next : modes) {
    if (size(*next) > 1) kept = size(kept) == 1 ? *next : flatten(make_layout(kept, *next));
  }
  return kept;
}

HEDDLE_HOST_DEVICE constexpr Layout volta_layout(const MmaAtom& atom, Operand operand) {
  if (operand != Operand::c || atom.c == Type::f16) return col_major(8, atom.cols(operand));
  return make_layout(make_layout(Layout(2, 1), Layout(2, 16), Layout(2, 4)),
                     make_layout(Layout(2, 8), Layout(2, 2), Layout(2, 32)));
}

/// A thread's register has 8 elements of the metadata. With 16-bit types only two lanes of each four are read, and the
/// other two hold the same.
HEDDLE_HOST_DEVICE constexpr Layout metadata_layout(const MmaAtom& atom) {
  const bool wide = bits(atom.a) == 16;
  const i64 rows = atom.m;
  const Layout first(2, wide ? 4 * rows : 8), second(2, wide ? 0 : 8 * rows), down(8, 1);
  return make_layout(
      atom.is_wgmma() ? make_layout(first, second, down, Layout(4, 16)) : make_layout(first, second, down),
      wide ? make_layout(Layout(4, rows), Layout(2, 8)) : Layout(8, rows));
}

}  // namespace detail

/// Why the hardware has no such instruction, if it has none.
HEDDLE_HOST_DEVICE constexpr Refusal check(const MmaAtom& atom) {
  if (atom.kind == MmaAtom::Kind::fma) {
    const bool plain = atom.c == Type::f32 || atom.c == Type::f64 || atom.c == Type::s32;
    if (plain && atom == MmaAtom{.c = atom.c, .a = atom.c, .b = atom.c}) return {};
    return {"the FMA atom is 1x1x1, in f32, f64 or s32 throughout"};
  }
  if (const Refusal why = detail::check_tensor_core_types(atom)) return why;
  if (atom.is_sparse()) return detail::check_sparse_shape(atom);
  if (atom.is_tcgen05()) return detail::check_tcgen05_shape(atom);
  return atom.kind == MmaAtom::Kind::mma ? detail::check_warp_shape(atom) : detail::check_warpgroup_shape(atom);
}

namespace detail {

/// The oldest architecture that heddle runs the atom on: 80 for sm_80, and so on.
HEDDLE_HOST_DEVICE constexpr int first_arch(const MmaAtom& atom) {
  if (atom.is_tcgen05()) return 100;
  if (atom.is_wgmma() || (atom.a == Type::f64 && atom.m == 16)) return 90;
  return is_fp8(atom.a) ? 89 : 80;
}

/// The atom's thread -> lane of the warp, or thread of the warpgroup.
HEDDLE_HOST_DEVICE constexpr Layout thread_ids(const MmaAtom& atom) {
  return atom.is_volta() ? make_layout(Layout(4, 1), Layout(2, 16)) : Layout(atom.threads(), 1);
}

/// What to call an instruction that reads its operands in place.
HEDDLE_HOST_DEVICE constexpr const char* reader_name(const MmaAtom& atom) {
  return atom.is_tcgen05() ? "tcgen05.mma" : "wgmma";
}

/// The part of a pair's instruction whose A and B lie in one block. Any other atom is returned as it is.
HEDDLE_HOST_DEVICE constexpr MmaAtom operands_in_one_block(MmaAtom atom) {
  atom.n /= atom.blocks();
  atom.m /= atom.blocks();
  return atom;
}

/// An operand in shared memory is read as a whole, so there every thread has all that lies in its block.
HEDDLE_HOST_DEVICE constexpr Ownership shared_ownership(const MmaAtom& atom, Operand operand) {
  const int rows = atom.rows(operand);
  if (atom.blocks() == 2) {
    const Layout half = make_layout(Layout(rows / 2, 1), Layout(atom.k, rows));
    return {rows, atom.k, make_layout(make_layout(Layout(128, 0), Layout(2, rows / 2)), half)};
  }
  return {rows, atom.cols(operand), make_layout(Layout(atom.threads(), 0), col_major(rows, atom.cols(operand)))};
}

}  // namespace detail

/// Which elements of an operand each thread holds, in the order of the instruction's registers.
HEDDLE_HOST_DEVICE constexpr Ownership ownership(const MmaAtom& atom, Operand operand) {
  if (const Refusal why = check(atom)) return detail::refused_ownership(why);
  const int rows = atom.rows(operand);
  const int cols = atom.cols(operand);
  if (operand == Operand::e) {
    return atom.is_sparse() ? Ownership{rows, cols, detail::metadata_layout(atom)}
                            : detail::refused_ownership({"only a sparse atom has metadata"});
  }
  if (atom.kind == MmaAtom::Kind::fma) return {1, 1, make_layout(Layout(), Layout())};
  if (atom.is_volta()) return {rows, cols, detail::volta_layout(atom, operand)};
  if (atom.reads_in_place() && operand == Operand::b) return detail::shared_ownership(atom, operand);
  if (atom.is_tcgen05()) return {rows, cols, col_major(rows, cols)};  // A lane of tensor memory holds a row.

  // Every other atom has the same pattern. Four lanes share a row, with `run` adjacent columns each, and a warp covers
  // eight rows. A thread's further values lie eight rows down, then further along the row.
  const i64 run = operand == Operand::c ? 2 : detail::greater(1, 32 / bits(atom.a));
  const Layout across(4, run * rows);
  const Layout down(8, 1);
  const Layout adjacent(run, rows);
  const Layout lower(rows == 8 ? 1 : 2, 8);
  const Layout further(cols / (4 * run), 4 * run * rows);
  const Layout values = atom.is_wgmma() && operand == Operand::c ? make_layout(adjacent, lower, further)
                                                                 : detail::without_unit_modes(adjacent, lower, further);
  if (!atom.is_wgmma()) return {rows, cols, make_layout(make_layout(across, down), values)};
  return {rows, cols, make_layout(make_layout(across, down, Layout(4, 16)), values)};
}

}  // namespace heddle
