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
  return nearest.empty() || given.size() < 3 ? "" : "did you mean " + nearest + "? ";
}

/// Adds the atom in every shape in which the hardware has it.
void add_shapes(std::vector<MmaAtom>& atoms, MmaAtom atom) {
  const bool warpgroup = atom.is_wgmma();
  for (atom.m = warpgroup ? 64 : 8; atom.m <= (warpgroup ? 64 : 16); atom.m *= 2) {
    for (atom.k = 4; atom.k <= 64; atom.k *= 2) {
      for (atom.n = 8; atom.n <= 256 && (atom.n == 8 || warpgroup); atom.n += 8) {
        if (!check(atom)) atoms.push_back(atom);
      }
    }
  }
}

}  // namespace

std::vector<MmaAtom> all_mma_atoms() {
  std::vector<MmaAtom> atoms;
  using Kind = MmaAtom::Kind;
  for (const Kind kind : {Kind::mma, Kind::wgmma, Kind::sparse_mma, Kind::sparse_wgmma}) {
    for (int a = 0; a < detail::type_count; ++a) {
      for (int b = 0; b < detail::type_count; ++b) {
        for (const Type c : {Type::f32, Type::f16, Type::f64, Type::s32}) {
          const MmaAtom atom{.kind = kind, .c = c, .a = static_cast<Type>(a), .b = static_cast<Type>(b)};
          if (!detail::check_tensor_core_types(atom)) add_shapes(atoms, atom);
        }
      }
    }
  }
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

std::vector<std::string> all_atom_names() {
  std::vector<std::string> names;
  for (const MmaAtom& atom : all_mma_atoms()) names.push_back(str(atom));
  for (const CopyAtom& atom : all_copy_atoms()) names.push_back(str(atom));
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
  if (a_in_shared) cute.replace(cute.find("_RS"), 3, "_SS");
  return {.a = a_in_shared ? detail::shared_ownership(mma, Operand::a) : ownership(mma, Operand::a),
          .b = ownership(mma, Operand::b),
          .c = ownership(mma, Operand::c),
          .e = mma.is_sparse() ? std::optional(ownership(mma, Operand::e)) : std::nullopt,
          .b_in_registers = !mma.is_wgmma(),
          .thread_lanes = mma.is_volta() ? std::optional(detail::thread_ids(mma)) : std::nullopt,
          .cute_name = cute,
          .first_arch = detail::first_arch(mma)};
}

CopyLayouts copy_layouts(const CopyAtom& atom) { return {detail::source_bits(atom), detail::destination_bits(atom)}; }

}  // namespace heddle::analysis
