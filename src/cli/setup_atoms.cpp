// Atoms by name, with help for a name that is nearly right.
#include <algorithm>
#include <cctype>
#include <utility>

#include "cli/setup.hpp"

namespace heddle::cli {
namespace {

constexpr std::size_t max_name_length = 200;

/// The edits that turn `given` into `name`, in any letter case. What the name has beyond the end is free.
int distance(const std::string& given, const std::string& name) {
  std::vector<int> row(given.size() + 1);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = static_cast<int>(i);
  for (const unsigned char letter : name) {
    int diagonal = row[0];
    ++row[0];
    for (std::size_t i = 1; i < row.size(); ++i) {
      const bool same = std::tolower(static_cast<unsigned char>(given[i - 1])) == std::tolower(letter);
      const int best = std::min({diagonal + (same ? 0 : 1), row[i] + (i == given.size() ? 0 : 1), row[i - 1] + 1});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

std::string suggestion(const std::string& given) {
  std::string nearest;
  int least = 1 + static_cast<int>(given.size()) / 3;
  const auto consider = [&](const auto& atom) {
    for (const std::string& name : {str(atom), str(cute_name(atom))}) {
      if (const int edits = distance(given, name); edits < least) {
        least = edits;
        nearest = name;
      }
    }
  };
  for (const MmaAtom& atom : all_mma_atoms()) consider(atom);
  for (const CopyAtom& atom : all_copy_atoms()) consider(atom);
  return nearest.empty() || given.size() < 3 ? "" : "did you mean " + nearest + "? ";
}

void add_shapes(std::vector<MmaAtom>& atoms, MmaAtom atom) {
  const bool warpgroup = atom.kind == MmaAtom::Kind::wgmma;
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
  for (const auto kind : {MmaAtom::Kind::mma, MmaAtom::Kind::wgmma}) {
    for (int a = 0; a < detail::type_count; ++a) {
      for (int b = 0; b < detail::type_count; ++b) {
        for (const Type c : {Type::f32, Type::f16, Type::f64, Type::s32}) {
          const MmaAtom atom{.kind = kind, .c = c, .a = static_cast<Type>(a), .b = static_cast<Type>(b)};
          if (!heddle::detail::check_tensor_core_types(atom)) add_shapes(atoms, atom);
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

NamedAtom read_atom(const std::string& name) {
  if (name.size() > max_name_length) throw Error(text("an atom's name has at most ", i64{max_name_length}, " letters"));
  const std::size_t first = std::min(name.find_first_not_of(" \t\r\n"), name.size());
  const std::string bare = name.substr(first, name.find_last_not_of(" \t\r\n") + 1 - first);
  const NamedAtom found = find_atom(bare.c_str());
  if (found.kind == NamedAtom::Kind::unknown) {
    throw Error("there is no atom '" + bare + "'; " + suggestion(bare) + "`heddle atom` lists them");
  }
  if (found.refusal) throw Error("there is no atom '" + bare + "': " + str(found.refusal));
  return found;
}

CopyAtom read_copy_atom(const std::string& option, const std::string& name) {
  const NamedAtom found = read_atom(name);
  if (found.kind == NamedAtom::Kind::copy) return found.copy;
  throw Error(option + " takes an instruction that moves data, such as ld.b128 or ldmatrix.x4, not " + str(found.mma));
}

}  // namespace heddle::cli
