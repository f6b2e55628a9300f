#include "analysis/atoms.hpp"

#include "analysis/message.hpp"
#include "heddle/atom/tiled_mma.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

constexpr std::size_t max_name_length = 200;

std::string suggestion(const std::string& given) {
  std::string nearest;
  std::size_t least = 1 + given.size() / 3;
  const auto consider = [&](const auto& atom) {
    for (const std::string& name : {str(atom), str(cute_name(atom))}) {
      if (const std::size_t edits = edit_distance(given, name, Match::prefix); edits < least) {
        least = edits;
        nearest = name;
      }
    }
  };
  for (const MmaAtom& atom : all_mma_atoms()) consider(atom);
  for (const CopyAtom& atom : all_copy_atoms()) consider(atom);
  for (const TmemCopyAtom& atom : all_tmem_copy_atoms()) consider(atom);
  if (given.starts_with("tcgen05.m") || given.starts_with("SM100_MMA"))
    return "name a tcgen05.mma by its shape and types, as in tcgen05.mma.m128n256k16.f32.bf16.bf16; ";
  return nearest.empty() || given.size() < 3 ? "" : "did you mean " + nearest + "? ";
}

/// Adds the atom in every shape in which the hardware has it.
void add_shapes(std::vector<MmaAtom>& atoms, MmaAtom atom) {
  const bool warpgroup = atom.is_wgmma();
  const int least_m = atom.is_tcgen05() ? 128 : warpgroup ? 64 : 8;
  for (atom.m = least_m; atom.m <= (warpgroup ? 1 : 2) * least_m; atom.m *= 2) {
    for (atom.k = 4; atom.k <= 64; atom.k *= 2) {
      for (atom.n = 8; atom.n <= 256 && (atom.n == 8 || atom.reads_in_place()); atom.n += 8) {
        if (!check(atom)) atoms.push_back(atom);
      }
    }
  }
}

std::vector<MmaAtom> atoms_of(std::initializer_list<MmaAtom::Kind> kinds) {
  std::vector<MmaAtom> atoms;
  for (const MmaAtom::Kind kind : kinds) {
    for (int a = 0; a < detail::type_count; ++a) {
      for (int b = 0; b < detail::type_count; ++b) {
        for (const Type c : {Type::f32, Type::f16, Type::f64, Type::s32}) {
          const MmaAtom atom{.kind = kind, .c = c, .a = static_cast<Type>(a), .b = static_cast<Type>(b)};
          if (!detail::check_tensor_core_types(atom)) add_shapes(atoms, atom);
        }
      }
    }
  }
  return atoms;
}

}  // namespace

std::vector<MmaAtom> all_mma_atoms() {
  using Kind = MmaAtom::Kind;
  std::vector<MmaAtom> atoms = atoms_of({Kind::mma, Kind::wgmma, Kind::sparse_mma, Kind::sparse_wgmma});
  for (const Type type : {Type::f32, Type::f64, Type::s32}) atoms.push_back({.c = type, .a = type, .b = type});
  return atoms;
}

std::vector<CopyAtom> all_copy_atoms() {
  using Kind = CopyAtom::Kind;
  std::vector<CopyAtom> atoms;
  for (const Kind kind : {Kind::load, Kind::store, Kind::async, Kind::load_matrix, Kind::store_matrix}) {
    for (const bool transposed : {false, true}) {
      for (int bytes = 1; bytes <= 16; bytes *= 2) {
        if (const CopyAtom atom{kind, bytes, transposed}; !check(atom)) atoms.push_back(atom);
      }
    }
  }
  return atoms;
}

std::vector<MmaAtom> all_tcgen05_atoms() { return atoms_of({MmaAtom::Kind::tcgen05}); }

std::vector<TmemCopyAtom> all_tmem_copy_atoms() {
  std::vector<TmemCopyAtom> atoms;
  for (const bool stores : {false, true}) {
    for (int bits = 32; bits <= 256; bits *= 2) {
      for (TmemCopyAtom atom{bits == 32 ? 32 : 16, bits, 1, stores}; !check(atom); atom.repeats *= 2)
        atoms.push_back(atom);
    }
  }
  return atoms;
}

std::vector<std::string> all_atom_names() {
  std::vector<std::string> names;
  for (const MmaAtom& atom : all_mma_atoms()) names.push_back(str(atom));
  for (const CopyAtom& atom : all_copy_atoms()) names.push_back(str(atom));
  for (const MmaAtom& atom : all_tcgen05_atoms()) names.push_back(str(atom));
  for (const TmemCopyAtom& atom : all_tmem_copy_atoms()) names.push_back(str(atom));
  return names;
}

NamedAtom atom_named(const std::string& name) {
  if (name.size() > max_name_length) throw Error(text("an atom's name has at most ", i64{max_name_length}, " letters"));
  const std::string bare = trimmed(name);
  const NamedAtom found = find_atom(bare.c_str());
  if (found.kind == NamedAtom::Kind::unknown) {
    throw InputError("there is no atom '" + bare + "'; " + suggestion(bare) + entry_point::list_atoms + " lists them");
  }
  if (found.refusal) throw Error("there is no atom '" + bare + "': " + str(found.refusal));
  return found;
}

MmaLayouts mma_layouts(const NamedAtom& atom) {
  const MmaAtom& mma = atom.mma;
  const bool a_in_shared = atom.place_of_a == NamedAtom::PlaceOfA::shared;
  std::string cute = str(cute_name(mma));
  if (a_in_shared && mma.is_wgmma()) cute.replace(cute.find("_RS"), 3, "_SS");
  return {.a = a_in_shared ? detail::shared_ownership(mma, Operand::a) : ownership(mma, Operand::a),
          .b = ownership(mma, Operand::b),
          .c = ownership(mma, Operand::c),
          .e = mma.is_sparse() ? std::optional(ownership(mma, Operand::e)) : std::nullopt,
          .b_in_registers = !mma.reads_in_place(),
          .thread_lanes = mma.is_volta() ? std::optional(detail::thread_ids(mma)) : std::nullopt,
          .cute_name = cute,
          .first_arch = detail::first_arch(mma)};
}

Ownership warp_ownership(const TmemCopyAtom& atom) {
  const Layout warpgroup = ownership(atom, atom.columns()).tv;
  const Layout first = composition(warpgroup, make_layout(Layout(32, 1), Layout(atom.registers(), tmem_lanes)));
  const Layout narrowed = make_layout(Layout(tmem_lanes, 1), Layout(atom.columns(), atom.lanes));
  return {atom.lanes, atom.columns(), coalesce_modes(composition(narrowed, first))};
}

CopyLayouts copy_layouts(const NamedAtom& atom) {
  if (atom.kind == NamedAtom::Kind::copy)
    return {str(atom.copy), atom.copy.threads(), detail::source_bits(atom.copy), detail::destination_bits(atom.copy)};
  const TmemCopyAtom& copy = atom.tmem_copy;
  const i64 lane_bits = i64{32} * copy.columns();
  const Layout words =
      composition(make_layout(Layout(copy.lanes, lane_bits), Layout(copy.columns(), 32)), warp_ownership(copy).tv);
  const Layout registers = coalesce_modes(make_layout(mode(words, 0), make_layout(Layout(32, 1), mode(words, 1))));
  // The whole warp gives one address, so on that side every thread has every bit.
  const Layout memory = make_layout(Layout(32, 0), Layout(copy.lanes * lane_bits, 1));
  return {str(copy), 32, copy.stores ? registers : memory, copy.stores ? memory : registers};
}

std::string name_of(const NamedAtom& atom) {
  if (atom.kind == NamedAtom::Kind::tmem_copy) return str(atom.tmem_copy);
  return atom.kind == NamedAtom::Kind::mma ? str(atom.mma) : str(atom.copy);
}

}  // namespace heddle::analysis
