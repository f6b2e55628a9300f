// heddle atom: one instruction as layouts, or the list of them all.
#include <fmt/format.h>

#include "cli/json.hpp"
#include "cli/setup.hpp"

namespace heddle::cli {
namespace {

Ownership operand_of(const NamedAtom& atom, Operand operand) {
  const bool shared = operand == Operand::a && atom.place_of_a == NamedAtom::PlaceOfA::shared;
  return shared ? detail::shared_ownership(atom.mma, operand) : ownership(atom.mma, operand);
}

Json to_json(const NamedAtom& atom) {
  if (atom.kind == NamedAtom::Kind::copy) {
    return {{"name", str(atom.copy)},
            {"threads", atom.copy.threads()},
            {"src_bits", str(detail::source_bits(atom.copy))},
            {"dst_bits", str(detail::destination_bits(atom.copy))}};
  }
  const MmaAtom& mma = atom.mma;
  Json json = {{"name", str(mma)}, {"shape_mnk", {mma.m, mma.n, mma.k}}, {"threads", mma.threads()}};
  json["a"] = str(operand_of(atom, Operand::a).tv);
  if (mma.kind != MmaAtom::Kind::wgmma) json["b"] = str(operand_of(atom, Operand::b).tv);
  json["c"] = str(operand_of(atom, Operand::c).tv);
  if (mma.is_volta()) json["thread_ids"] = str(detail::thread_ids(mma));
  return json;
}

void print_operand(const NamedAtom& atom, Operand operand) {
  const Ownership owners = operand_of(atom, operand);
  fmt::print("  {}  {:<12} {}\n", str(operand), str(owners.rows, 'x', owners.cols, ' ', atom.mma.type(operand)),
             str(owners.tv));
  if (owners.threads() > 1 && owners.values() == owners.rows * owners.cols) {
    return fmt::print("{:18}read whole from shared memory\n", "");
  }
  std::string held;
  for (int value = 0; value < std::min(owners.values(), 8); ++value) held += str(' ', owners.at(0, value));
  fmt::print("{:18}thread 0 holds{}{}\n", "", held,
             owners.values() > 8 ? str(" ... ", owners.values(), " in all") : "");
}

void print_mma(const NamedAtom& atom) {
  const MmaAtom& mma = atom.mma;
  std::string cute = str(cute_name(mma));
  if (atom.place_of_a == NamedAtom::PlaceOfA::shared) cute.replace(cute.find("_RS"), 3, "_SS");
  fmt::print("{}\nM = {}, N = {}, K = {}, by {} thread{}, on sm_{}{}. CuTe: {}\n\n", str(mma), mma.m, mma.n, mma.k,
             mma.threads(), mma.threads() == 1 ? "" : "s", detail::first_arch(mma),
             mma.kind == MmaAtom::Kind::wgmma ? "a" : " and later", cute);
  fmt::print("(thread, value) -> row + rows*col, where A is MxK, B is NxK and C is MxN:\n");
  for (const Operand operand : {Operand::a, Operand::b, Operand::c}) print_operand(atom, operand);
  if (mma.is_volta()) fmt::print("\nthread -> lane: {}\n", str(detail::thread_ids(mma)));
}

void print_copy(const CopyAtom& atom) {
  fmt::print("{}\n{} byte{} for each thread. CuTe: {}\n\n", str(atom), atom.bytes, atom.bytes == 1 ? "" : "s",
             str(cute_name(atom)));
  if (atom.is_matrix()) {
    fmt::print("Lanes 0 to {} each give the address of one row of 16 bytes.\n", atom.addressing_lanes() - 1);
  }
  fmt::print("(thread, bit) -> {}:\n  source       {}\n  destination  {}\n",
             atom.is_matrix() ? "1024*matrix + 128*row + bit" : "bit", str(detail::source_bits(atom)),
             str(detail::destination_bits(atom)));
}

/// Each wgmma has one line for all its widths.
void print_list() {
  for (const MmaAtom& atom : all_mma_atoms()) {
    if (atom.kind != MmaAtom::Kind::wgmma) {
      fmt::print("{:<38}{}\n", str(atom), str(cute_name(atom)));
    } else if (atom.n == 8) {
      fmt::print("{:<38}N = {}\n", str("wgmma.m64nNk", atom.k, '.', atom.c, '.', atom.a, '.', atom.b),
                 is_integer(atom.a) ? "8, 16, 24, and 32 to 256 by 16" : "8 to 256 by 8");
    }
  }
  for (const CopyAtom& atom : all_copy_atoms()) fmt::print("{:<38}{}\n", str(atom), str(cute_name(atom)));
}

struct Atom {
  std::optional<std::string> name;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments.add("NAME", name, "heddle's name, the PTX instruction, or CuTe's name; none lists them all");
    arguments.add_json(json);
  }

  [[nodiscard]] Status run() const {
    if (name) {
      const NamedAtom atom = read_atom(*name);
      if (json) print_json(to_json(atom));
      if (!json) atom.kind == NamedAtom::Kind::mma ? print_mma(atom) : print_copy(atom.copy);
    } else if (json) {
      std::vector<std::string> names;
      for (const MmaAtom& atom : all_mma_atoms()) names.push_back(str(atom));
      for (const CopyAtom& atom : all_copy_atoms()) names.push_back(str(atom));
      print_json({{"atoms", names}});
    } else {
      print_list();
    }
    return Status::success;
  }
};

const Register<Atom> atom_command({
    .name = "atom",
    .summary = "Show which thread holds what in one instruction",
    .examples = "heddle atom mma.m16n8k16.f32.f16.f16.f32\n"
                "heddle atom SM90_64x96x16_F32BF16BF16_SS\n"
                "heddle atom ldmatrix.x4.trans --json\n"
                "heddle atom",
    .details = "The types in a name are D.A.B.C for mma and D.A.B for wgmma. A wgmma has A in registers, unless it is\n"
               "given by CuTe's name with _SS.",
});

}  // namespace
}  // namespace heddle::cli
