// Works out from the arguments of `heddle draw` what is to be drawn, and makes its picture.
#pragma once

#include "cli/lanes.hpp"
#include "cli/setup.hpp"
#include "draw/picture.hpp"

namespace heddle::cli {

struct SubjectOptions {
  std::optional<std::string> expression;
  std::vector<std::string> integers;
  std::optional<std::string> layout;
  std::optional<std::string> tv;
  std::optional<std::string> thread_layout;
  std::optional<std::string> value_layout;
  std::optional<std::string> copy;
  std::optional<std::string> colour;
  std::optional<int> warp;
  std::optional<int> step;
  TileOptions tile;
  LaneOptions lanes;

  void declare(Arguments& arguments);
  /// `with_addresses` also solves a shared layout for each operand of an MMA, which only a page shows.
  [[nodiscard]] draw::Picture read(bool with_addresses) const;
};

}  // namespace heddle::cli
