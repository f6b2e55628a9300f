// The hardware's instructions: their list, their names, and each one as layouts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/atom/names.hpp"

namespace heddle::analysis {

std::vector<MmaAtom> all_mma_atoms();
std::vector<CopyAtom> all_copy_atoms();
/// Blackwell's atoms are apart from those, which every GPU up to Hopper can be asked about.
std::vector<MmaAtom> all_tcgen05_atoms();
std::vector<TmemCopyAtom> all_tmem_copy_atoms();
std::vector<std::string> all_atom_names();

/// Takes heddle's name, the PTX instruction or CuTe's name. For a near miss, the error suggests a name or says what the
/// hardware lacks.
NamedAtom atom_named(const std::string& name);

struct MmaLayouts {
  /// Each maps (thread, value) to row + rows*col. Every thread has all of an operand that wgmma reads in place.
  Ownership a, b, c;
  std::optional<Ownership> e;  ///< The metadata of a sparse atom.
  bool b_in_registers = true;
  std::optional<Layout> thread_lanes;  ///< thread -> lane, if the atom takes only some lanes of a warp.
  std::string cute_name;
  int first_arch = 0;
};
MmaLayouts mma_layouts(const NamedAtom& atom);

/// Each maps (thread, bit) to a bit of the data.
struct CopyLayouts {
  std::string name;
  int threads = 1;
  Layout source_bits, destination_bits;
};
/// For any atom that moves data. Tensor memory's bits are counted along each lane in turn.
CopyLayouts copy_layouts(const NamedAtom& atom);

/// Which of the lanes and columns that one instruction covers each thread of its warp holds.
Ownership warp_ownership(const TmemCopyAtom& atom);

/// heddle's name for an atom of any kind.
std::string name_of(const NamedAtom& atom);

}  // namespace heddle::analysis
