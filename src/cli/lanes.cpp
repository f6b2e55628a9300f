#include "cli/lanes.hpp"

#include <algorithm>
#include <sstream>

#include "cli/setup.hpp"

namespace heddle::cli {
namespace {

constexpr i64 max_address = i64{1} << 32;

std::vector<i64> read_list(std::string list) {
  std::ranges::replace_if(list, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
  std::vector<i64> numbers;
  std::istringstream words(list);
  for (std::string word; words >> word;) {
    try {
      read_value(word, numbers.emplace_back());
    } catch (const Error& error) {
      throw Error(text("--addresses, lane ", static_cast<int>(numbers.size()) - 1, ": ", error.what()));
    }
  }
  return numbers;
}

WarpAddresses to_warp(const CopyAtom& atom, const std::vector<i64>& numbers) {
  const auto count = static_cast<i64>(numbers.size());
  if (count != 32 && count != atom.addressing_lanes()) {
    throw Error(text("--addresses needs one for each of the 32 lanes, with -1 for an inactive one, but has ", count));
  }
  WarpAddresses addresses;
  for (int lane = 0; lane < 32; ++lane) {
    const i64 address = addresses.lanes[lane] = lane < atom.addressing_lanes() ? numbers[lane] : -1;
    if (address < -1 || address >= max_address) {
      throw Error(text("an address is 0 to 2^32 - 1, or -1 for an inactive lane, but lane ", lane, " has ", address));
    }
    if (address > 0 && address % atom.addressed_bytes() != 0) {
      throw Error(text(atom, " needs addresses aligned to ", atom.addressed_bytes(), " bytes, but lane ", lane, " has ",
                       address));
    }
  }
  return addresses;
}

}  // namespace

Argument& LaneOptions::declare(Arguments& arguments) {
  Argument& instruction = arguments.add("--op", op, "The instruction, such as ld.b64 or ldmatrix.x4").value("OP");
  arguments.add("--addresses", list, "The 32 lanes' byte addresses; -1 is an inactive lane").value("A,B,...");
  arguments.add("--stride", stride, "Instead: lane l has address l * BYTES").value("BYTES");
  return instruction;
}

std::pair<CopyAtom, WarpAddresses> LaneOptions::read() const {
  if (!op) throw Error("--addresses and --stride go with --op");
  const CopyAtom atom = read_copy_atom("--op", *op);
  if (list.has_value() == stride.has_value()) throw Error("give --addresses or --stride (see heddle banks --help)");
  std::vector<i64> numbers = read_list(list.value_or(""));
  for (i64 lane = 0; stride && lane < 32; ++lane) numbers.push_back(lane * *stride);
  return {atom, to_warp(atom, numbers)};
}

}  // namespace heddle::cli
