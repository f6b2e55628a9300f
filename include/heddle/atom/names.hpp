// Atoms by name: heddle's "mma.m16n8k16.f32.f16.f16.f32", the full PTX spelling, or CuTe's
// SM80_16x8x16_F32F16F16F32_TN.
#pragma once

#include "heddle/atom/copy.hpp"
#include "heddle/atom/mma.hpp"
#include "heddle/atom/tmem.hpp"

namespace heddle {

/// The MMA or copy atom that a name stands for, or the reason why it stands for none.
struct NamedAtom {
  enum class Kind { unknown, mma, copy, tmem_copy };
  /// CuTe has two names for each wgmma, which tell where operand A lies.
  enum class PlaceOfA { unsaid, registers, shared };

  Kind kind = Kind::unknown;  ///< Known as soon as the name has the form of one, even if the hardware lacks it.
  MmaAtom mma = {};
  CopyAtom copy = {};
  PlaceOfA place_of_a = PlaceOfA::unsaid;
  Refusal refusal = {};
  TmemCopyAtom tmem_copy = {};
};

namespace detail {

/// Reads a name from left to right, in any letter case.
class NameReader {
 public:
  HEDDLE_HOST_DEVICE constexpr explicit NameReader(const char* name) : at_(name) {}

  HEDDLE_HOST_DEVICE constexpr bool take(const char* word) {
    const char* at = at_;
    for (; *word != '\0'; ++word, ++at) {
      if ((*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at) != *word) return false;
    }
    at_ = at;
    return true;
  }

  /// Passes over any of these words, in any order.
  template <class... Words>
  HEDDLE_HOST_DEVICE constexpr void skip(Words... words) {
    while ((take(words) || ...)) {
    }
  }

  HEDDLE_HOST_DEVICE constexpr bool number(int& value) {
    const char* start = at_;
    for (value = 0; *at_ >= '0' && *at_ <= '9' && at_ < start + 6; ++at_) value = 10 * value + (*at_ - '0');
    return at_ != start;
  }

  HEDDLE_HOST_DEVICE constexpr bool type(Type& type) {
    for (int i = 0; i < type_count; ++i) {
      type = static_cast<Type>(i);
      if (take(name(type))) return true;
    }
    return false;
  }

  /// The size in bits of a C++ type that CuTe's copies take, or 0.
  HEDDLE_HOST_DEVICE constexpr int cpp_type_bits() {
    skip("cute::", "cutlass::", "std::");
    int width = 0;
    if (take("uint") || take("int")) return !number(width) ? 32 : take("_t") ? width : 32 * width;
    if (take("float")) return number(width) ? 32 * width : 32;
    return take("double") ? 64 : take("half_t") || take("bfloat16_t") ? 16 : 0;
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool done() const { return *at_ == '\0'; }
  /// A C++ name may be followed by template arguments, or be one itself.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool done_in_cpp() const {
    return done() || *at_ == '<' || *at_ == '>' || *at_ == ',' || *at_ == '{';
  }

 private:
  const char* at_;
};

HEDDLE_HOST_DEVICE constexpr NamedAtom named(const MmaAtom& atom) {
  return {.kind = NamedAtom::Kind::mma,
          .mma = atom,
          .place_of_a = atom.is_tcgen05() ? NamedAtom::PlaceOfA::shared : NamedAtom::PlaceOfA::unsaid,
          .refusal = check(atom)};
}

HEDDLE_HOST_DEVICE constexpr NamedAtom named(const TmemCopyAtom& atom) {
  return {.kind = NamedAtom::Kind::tmem_copy, .refusal = check(atom), .tmem_copy = atom};
}

HEDDLE_HOST_DEVICE constexpr NamedAtom named(CopyAtom::Kind kind, int bits, bool transposed = false) {
  const CopyAtom atom{kind, bits / 8, transposed};
  Refusal why = bits % 8 == 0 ? check(atom) : Refusal{"an instruction moves whole bytes, not {} bits", {bits}};
  if (why && atom.is_matrix()) why = {"ldmatrix and stmatrix move 1, 2 or 4 matrices, not {}", {bits / 32}};
  return {.kind = NamedAtom::Kind::copy, .copy = atom, .refusal = why};
}

/// The types that follow the shape, each after `separator`.
HEDDLE_HOST_DEVICE constexpr NamedAtom read_types(NameReader& in, MmaAtom atom, const char* separator) {
  const auto next = [&](Type& type) { return in.take(separator) && in.type(type); };
  if (!next(atom.c) || !next(atom.a) || !next(atom.b)) return {};
  NamedAtom found = named(atom);
  Type addend = atom.c;
  if (!atom.reads_in_place() && !next(addend)) return {};
  if (addend != atom.c) found.refusal = {"the first type, D's, and the last, C's, must be the same"};
  return found;
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_ptx_mma(NameReader& in, MmaAtom::Kind kind) {
  MmaAtom atom{kind};
  in.skip(".mma_async");
  if (!atom.is_tcgen05() && in.take(".sp"))
    atom.kind = atom.is_wgmma() ? MmaAtom::Kind::sparse_wgmma : MmaAtom::Kind::sparse_mma;
  in.skip("::ordered_metadata", ".sync", ".aligned", ".row.col");
  if (!(in.take(".m") && in.number(atom.m) && in.take("n") && in.number(atom.n) && in.take("k") && in.number(atom.k))) {
    return {};
  }
  in.skip(".row.col", ".satfinite");
  const NamedAtom found = read_types(in, atom, ".");
  in.skip(".satfinite");
  return found;
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_ptx_matrix(NameReader& in, CopyAtom::Kind kind) {
  int matrices = 0;
  in.skip(".sync", ".aligned", ".m8n8");
  bool transposed = in.take(".trans");
  if (!in.take(".x") || !in.number(matrices)) return {};
  in.skip(".m8n8");
  transposed |= in.take(".trans");
  in.skip(".m8n8", ".shared::cta", ".shared", ".b16");
  return named(kind, 32 * matrices, transposed);
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_ptx_vector(NameReader& in, CopyAtom::Kind kind) {
  int count = 1;
  int width = 0;
  in.skip(".ca", ".cg", ".shared::cta", ".shared", ".global");
  if (in.take(".v") && (!in.number(count) || count > 8)) return {};
  if (!(in.take(".b") || in.take(".u") || in.take(".s") || in.take(".f")) || !in.number(width)) return {};
  return named(kind, count * width);
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_ptx_tcgen05(NameReader& in) {
  if (in.take("mma")) return read_ptx_mma(in, MmaAtom::Kind::tcgen05);
  TmemCopyAtom atom{.stores = in.take("st")};
  if (!atom.stores && !in.take("ld")) return {};
  in.skip(".sync", ".aligned");
  if (!(in.take(".") && in.number(atom.lanes) && in.take("x") && in.number(atom.bits) && in.take("b"))) return {};
  if (in.take(".x") && !in.number(atom.repeats)) return {};
  in.skip(".b32");
  return named(atom);
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_ptx_name(NameReader& in) {
  using Kind = CopyAtom::Kind;
  if (in.take("tcgen05.")) return read_ptx_tcgen05(in);
  if (in.take("mma")) return read_ptx_mma(in, MmaAtom::Kind::mma);
  if (in.take("wgmma")) return read_ptx_mma(in, MmaAtom::Kind::wgmma);
  if (in.take("ldmatrix")) return read_ptx_matrix(in, Kind::load_matrix);
  if (in.take("stmatrix")) return read_ptx_matrix(in, Kind::store_matrix);
  if (in.take("ld")) return read_ptx_vector(in, Kind::load);
  if (in.take("st")) return read_ptx_vector(in, Kind::store);
  if (in.take("cp.async")) return read_ptx_vector(in, Kind::async);
  Type type = Type::f32;
  if (!in.take("fma")) return {};
  in.skip(".rn");
  if (!in.done() && !(in.take(".") && in.type(type))) return {};
  return named(MmaAtom{.c = type, .a = type, .b = type});
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_cute_mma(NameReader& in) {
  MmaAtom atom;
  const bool sparse = in.take("sparse_");
  if (!(in.number(atom.m) && in.take("x") && in.number(atom.n) && in.take("x") && in.number(atom.k) && in.take("_"))) {
    return {};
  }
  atom.kind = atom.m >= 64 ? MmaAtom::Kind::wgmma : MmaAtom::Kind::mma;
  if (sparse) atom.kind = atom.m >= 64 ? MmaAtom::Kind::sparse_wgmma : MmaAtom::Kind::sparse_mma;
  NamedAtom found = read_types(in, atom, "");
  if (atom.is_wgmma() && in.take("_rs")) found.place_of_a = NamedAtom::PlaceOfA::registers;
  if (atom.is_wgmma() && in.take("_ss")) found.place_of_a = NamedAtom::PlaceOfA::shared;
  if (in.take("_nt") || in.take("_nn") || in.take("_tt")) {
    found.refusal = {"only the _TN form is an atom: copies, not the instruction, deal with the operands' order"};
  }
  in.skip("_tn", "_saturate");
  return found;
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_cute_matrix(NameReader& in) {
  int width = 0;
  int count = 0;
  if (!in.number(width) || !in.take("x") || !in.number(count) || (width != 16 && width != 32)) return {};
  const bool load = in.take("_ldsm");
  if ((!load && !in.take("_stsm")) || !in.take(width == 16 ? "_t" : "_n")) return {};
  return named(load ? CopyAtom::Kind::load_matrix : CopyAtom::Kind::store_matrix, width * count, width == 16);
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_cute_tmem_copy(NameReader& in) {
  TmemCopyAtom atom{.stores = in.take("store_")};
  const bool is_named = (atom.stores || in.take("load_")) && in.number(atom.lanes) && in.take("dp") &&
                        in.number(atom.bits) && in.take("b") && in.number(atom.repeats) && in.take("x");
  return is_named ? named(atom) : NamedAtom{};
}

HEDDLE_HOST_DEVICE constexpr NamedAtom read_cute_name(NameReader& in) {
  in.skip("cute::", "mma_atom<", "copy_atom<", "mma_traits<", "copy_traits<", " ");
  if (in.take("universalfma")) {
    const Type type = in.take("<double") ? Type::f64 : in.take("<int32_t") || in.take("<int") ? Type::s32 : Type::f32;
    return type != Type::f32 || in.take("<float") || in.done() ? named(MmaAtom{.c = type, .a = type, .b = type})
                                                               : NamedAtom{};
  }
  int arch = 0;
  const bool universal = in.take("universalcopy<");
  if (!universal && !(in.take("sm") && in.number(arch) && (in.take("_") || in.take("::gmma::mma_")))) return {};
  if (universal || in.take("cp_async_cache")) {
    in.skip("always", "global", "_zfill", "<");
    const int width = in.cpp_type_bits();
    return width == 0 ? NamedAtom{} : named(universal ? CopyAtom::Kind::load : CopyAtom::Kind::async, width);
  }
  if (in.take("tmem_")) return read_cute_tmem_copy(in);
  return in.take("u") ? read_cute_matrix(in) : read_cute_mma(in);
}

}  // namespace detail

/// Reads an atom's name in heddle's, PTX's or CuTe's spelling. The result is refused if the hardware lacks the atom, or
/// if the text is no atom's name.
HEDDLE_HOST_DEVICE constexpr NamedAtom find_atom(const char* name) {
  detail::NameReader ptx(name);
  if (const NamedAtom found = detail::read_ptx_name(ptx); found.kind != NamedAtom::Kind::unknown && ptx.done()) {
    return found;
  }
  detail::NameReader cute(name);
  const NamedAtom found = detail::read_cute_name(cute);
  if (found.kind != NamedAtom::Kind::unknown && cute.done_in_cpp()) return found;
  return {.refusal = {"no atom has such a name"}};
}

/// CuTe's name for the atom. For a wgmma it is the one with A in registers. For a tcgen05.mma it is the template with A
/// in shared memory, which takes the shape and the types as arguments.
HEDDLE_HOST_DEVICE constexpr Text cute_name(const MmaAtom& atom) {
  if (atom.is_tcgen05()) {
    const char* const kinds[] = {"MXF4", is_integer(atom.a) ? "S8" : "F8F6F4", "F16BF16", "TF32"};
    return text("SM100_MMA_", kinds[detail::floor_log2(bits(atom.a) / 4)], atom.blocks() == 2 ? "_2x1SM_SS" : "_SS");
  }
  if (atom.kind == MmaAtom::Kind::fma) {
    return text("UniversalFMA<", atom.c == Type::f32 ? "float" : atom.c == Type::f64 ? "double" : "int32_t", '>');
  }
  const bool warpgroup = atom.is_wgmma();
  Text out = text("SM", atom.is_volta() ? 70 : detail::first_arch(atom), atom.is_sparse() ? "_SPARSE_" : "_", atom.m,
                  'x', atom.n, 'x', atom.k, '_');
  const Text types = text(atom.c, atom.a, atom.b, warpgroup ? "" : name(atom.c));
  for (int i = 0; i < types.length; ++i) {
    out << static_cast<char>(types.chars[i] >= 'a' ? types.chars[i] - 'a' + 'A' : types.chars[i]);
  }
  return out << (!warpgroup ? "_TN" : bits(atom.a) == 16 ? "_RS" : "_RS_TN");
}

HEDDLE_HOST_DEVICE constexpr Text cute_name(const TmemCopyAtom& atom) {
  return text(atom.stores ? "SM100_TMEM_STORE_" : "SM100_TMEM_LOAD_", atom.lanes, "dp", atom.bits, 'b', atom.repeats,
              'x');
}

HEDDLE_HOST_DEVICE constexpr Text cute_name(const CopyAtom& atom) {
  if (!atom.is_matrix()) {
    const char* stem = atom.kind == CopyAtom::Kind::async ? "SM80_CP_ASYNC_CACHEALWAYS" : "UniversalCopy";
    return text(stem, "<uint", 8 * atom.bytes, "_t>");
  }
  const bool load = atom.kind == CopyAtom::Kind::load_matrix;
  return text(load ? "SM75" : "SM90", atom.transposed ? "_U16x" : "_U32x", atom.bytes / (atom.transposed ? 2 : 4),
              load ? "_LDSM" : "_STSM", atom.transposed ? "_T" : "_N");
}

}  // namespace heddle
