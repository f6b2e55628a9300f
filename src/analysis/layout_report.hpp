// What each use of a shared tile costs in one layout.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/banks.hpp"
#include "analysis/tile_problem.hpp"
#include "heddle/solve/xor_layout.hpp"

namespace heddle::analysis {

/// The first instruction that has a use's worst bank conflict.
struct Conflict {
  int warp = 0;
  i64 instruction = 0;
  Collision collision;
};

/// The counts are sums over all warps and instructions. They are 0 if the use is not legal, and for TMA and wgmma.
struct UseReport {
  std::string label;
  std::string op;            ///< The instruction, or "tma", "wgmma" or "tcgen05.mma".
  int bytes_per_thread = 0;  ///< The width of that instruction.
  bool legal = true;
  i64 instructions = 0;
  BankCount total = {};
  std::optional<Layout> tv = {};  ///< The elements that each thread addresses, in the order of its instructions.
  std::optional<Conflict> conflict = {};
  /// Why the use is not legal, which lanes collide, or the box or descriptor that the hardware gets. It may be empty.
  std::string message = {};
};

struct LayoutReport {
  XorLayout layout;
  std::vector<UseReport> uses;
  bool legal = true;
  i64 instructions = 0;
  BankCount total;
  i64 bytes = 0;

  [[nodiscard]] bool conflict_free() const { return legal && total.wavefronts == total.ideal; }
  [[nodiscard]] i64 cost() const { return instructions + total.wavefronts; }
};

/// Counts every instruction of every use.
LayoutReport report_on(const TileProblem& problem, const XorLayout& layout);

}  // namespace heddle::analysis
