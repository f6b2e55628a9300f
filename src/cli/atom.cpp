// heddle atom: one instruction as layouts, or the list of them all.
#include <fmt/format.h>

#include "analysis/atoms.hpp"
#include "cli/command.hpp"
#include "cli/json.hpp"
#include "runtime/text.hpp"

namespace heddle::cli {
namespace {

Json to_json(const NamedAtom& atom) {
  if (atom.kind != NamedAtom::Kind::mma) {
    const analysis::CopyLayouts layouts = analysis::copy_layouts(atom);
    return {{"name", layouts.name},
            {"threads", layouts.threads},
            {"src_bits", str(layouts.source_bits)},
            {"dst_bits", str(layouts.destination_bits)}};
  }
  const MmaAtom& mma = atom.mma;
  const analysis::MmaLayouts layouts = analysis::mma_layouts(atom);
  Json json = {{"name", str(mma)}, {"shape_mnk", {mma.m, mma.n, mma.k}}, {"threads", mma.threads()}};
  json["a"] = str(layouts.a.tv);
  if (layouts.b_in_registers) json["b"] = str(layouts.b.tv);
  json["c"] = str(layouts.c.tv);
  if (layouts.e) json["e"] = str(layouts.e->tv);
  if (layouts.thread_lanes) json["thread_ids"] = str(*layouts.thread_lanes);
  return json;
}

void print_operand(const MmaAtom& mma, Operand operand, const Ownership& owners) {
  fmt::print("  {}  {:<12} {}\n", str(operand), str(owners.rows, 'x', owners.cols, ' ', mma.type(operand)),
             str(owners.tv));
  if (mma.is_tcgen05()) {
    const char* const place = operand == Operand::c ? "in tensor memory, a row in each lane" : "in shared memory";
    return fmt::print("{:18}{}{}\n", "", mma.blocks() == 2 ? "each block has half the rows " : "", place);
  }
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
  const analysis::MmaLayouts layouts = analysis::mma_layouts(atom);
  const std::string who = !mma.is_tcgen05()   ? counted(mma.threads(), "thread")
                          : mma.blocks() == 2 ? "one thread for a pair of blocks"
                                              : "one thread for its block";
  fmt::print("{}\nM = {}, N = {}, K = {}, by {}, on sm_{}{}. CuTe: {}\n\n", str(mma), mma.m, mma.n, mma.k, who,
             layouts.first_arch, mma.reads_in_place() ? "a" : " and later", layouts.cute_name);
  fmt::print("({}, value) -> row + rows*col, where A is MxK, B is NxK and C is MxN:\n",
             mma.is_tcgen05() ? "lane" : "thread");
  print_operand(mma, Operand::a, layouts.a);
  print_operand(mma, Operand::b, layouts.b);
  print_operand(mma, Operand::c, layouts.c);
  if (layouts.e) {
    print_operand(mma, Operand::e, *layouts.e);
    fmt::print("\nA has only the two that are kept of each four along K, and an element of E has their positions.\n");
  }
  if (layouts.thread_lanes) fmt::print("\nthread -> lane: {}\n", str(*layouts.thread_lanes));
}

void print_tmem_copy(const TmemCopyAtom& atom) {
  const Ownership held = analysis::warp_ownership(atom);
  fmt::print("{}\n{} for each thread of a warp, on sm_100a. CuTe: {}\n\n", str(atom),
             counted(atom.registers(), "register"), str(cute_name(atom)));
  fmt::print("Warp w of a warpgroup reaches lanes 32w to 32w + 31 of tensor memory, and this moves {} of {} of them.\n",
             counted(held.cols, "column"), held.rows);
  fmt::print("(thread, register) -> lane + {}*column:\n  {}\n", held.rows, str(held.tv));
}

void print_copy(const NamedAtom& named) {
  if (named.kind == NamedAtom::Kind::tmem_copy) return print_tmem_copy(named.tmem_copy);
  const CopyAtom& atom = named.copy;
  const analysis::CopyLayouts layouts = analysis::copy_layouts(named);
  fmt::print("{}\n{} for each thread. CuTe: {}\n\n", str(atom), counted(atom.bytes, "byte"), str(cute_name(atom)));
  if (atom.is_matrix()) {
    fmt::print("Lanes 0 to {} each give the address of one row of 16 bytes.\n", atom.addressing_lanes() - 1);
  }
  fmt::print("(thread, bit) -> {}:\n  source       {}\n  destination  {}\n",
             atom.is_matrix() ? "1024*matrix + 128*row + bit" : "bit", str(layouts.source_bits),
             str(layouts.destination_bits));
}

/// Each wgmma and tcgen05 instruction has one line for all its widths.
void print_list() {
  for (const MmaAtom& atom : analysis::all_mma_atoms()) {
    if (!atom.is_wgmma()) {
      fmt::print("{:<40}{}\n", str(atom), str(cute_name(atom)));
    } else if (atom.n == 8) {
      fmt::print("{:<40}N = {}\n",
                 str(atom.is_sparse() ? "wgmma.sp" : "wgmma", ".m64nNk", atom.k, '.', atom.c, '.', atom.a, '.', atom.b),
                 is_integer(atom.a) ? "8, 16, 24, and 32 to 256 by 16" : "8 to 256 by 8");
    }
  }
  for (const CopyAtom& atom : analysis::all_copy_atoms()) fmt::print("{:<40}{}\n", str(atom), str(cute_name(atom)));
  for (const MmaAtom& atom : analysis::all_tcgen05_atoms()) {
    if (atom.n != 256) continue;
    const int step = (is_integer(atom.a) ? 16 : 8) * atom.blocks();
    fmt::print("{:<40}N = {} to 256 by {}\n",
               str("tcgen05.mma.m", atom.m, "nNk", atom.k, '.', atom.c, '.', atom.a, '.', atom.b),
               is_integer(atom.a) && atom.blocks() == 1 ? "8, 16, 24, and 32" : std::to_string(step), step);
  }
  for (const TmemCopyAtom& atom : analysis::all_tmem_copy_atoms()) {
    if (atom.registers() == 128)
      fmt::print("{:<40}N = 1, 2, 4 and so on to {}\n",
                 str(atom.stores ? "tcgen05.st." : "tcgen05.ld.", atom.lanes, 'x', atom.bits, "b.xN"), atom.repeats);
  }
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
      const NamedAtom atom = analysis::atom_named(*name);
      if (json) print_json(to_json(atom));
      if (!json) atom.kind == NamedAtom::Kind::mma ? print_mma(atom) : print_copy(atom);
    } else if (json) {
      print_json({{"atoms", analysis::all_atom_names()}});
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
                "heddle atom tcgen05.mma.m256n256k16.f32.bf16.bf16\n"
                "heddle atom ldmatrix.x4.trans --json\n"
                "heddle atom",
    .details = "The types in a name are D.A.B.C for mma and D.A.B for wgmma and tcgen05.mma. A wgmma has A in\n"
               "registers, unless it is given by CuTe's name with _SS.",
});

}  // namespace
}  // namespace heddle::cli
