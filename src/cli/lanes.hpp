// Reads one instruction and its lanes' addresses from a command's arguments.
#pragma once

#include "cli/command.hpp"
#include "heddle/solve/banks.hpp"

namespace heddle::cli {

/// --op, with --addresses or --stride.
struct LaneOptions {
  std::optional<std::string> op;
  std::optional<std::string> list;
  std::optional<int> stride;

  /// Gives the argument --op.
  Argument& declare(Arguments& arguments);
  [[nodiscard]] std::pair<CopyAtom, WarpAddresses> read() const;
};

}  // namespace heddle::cli
