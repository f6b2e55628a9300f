// heddle banks: the wavefronts of one shared-memory instruction, and which lanes collide.
#include "heddle/solve/banks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cli/json.hpp"
#include "cli/tile_report.hpp"

namespace heddle::cli {
namespace {

constexpr i64 max_address = i64{1} << 32;

std::vector<i64> read_list(std::string list) {
  std::ranges::replace_if(list, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
  std::vector<i64> numbers;
  std::istringstream words(list);
  for (std::string word; words >> word;) {
    try {
      cli::detail::read(word, numbers.emplace_back());
    } catch (const Error& error) {
      throw Error(fmt::format("--addresses, lane {}: {}", numbers.size() - 1, error.what()));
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

struct Banks {
  std::string op;
  std::optional<std::string> list;
  std::optional<int> stride;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments.add("--op", op, "The instruction, such as ld.b64 or ldmatrix.x4").value("OP").required();
    arguments.add("--addresses", list, "The 32 lanes' byte addresses; -1 is an inactive lane").value("A,B,...");
    arguments.add("--stride", stride, "Instead: lane l has address l * BYTES").value("BYTES");
    arguments.add_json(json);
  }

  [[nodiscard]] Status run() const {
    const CopyAtom atom = read_copy_atom("--op", op);
    if (list.has_value() == stride.has_value()) throw Error("give --addresses or --stride (see heddle banks --help)");
    std::vector<i64> numbers = read_list(list.value_or(""));
    for (i64 lane = 0; stride && lane < 32; ++lane) numbers.push_back(lane * *stride);
    const WarpAddresses addresses = to_warp(atom, numbers);
    const BankCount count = count_wavefronts(atom, addresses);
    if (!json) {
      fmt::print("{}: {}, {}\n", str(atom), counted(count.wavefronts, "wavefront"),
                 count.wavefronts == count.ideal ? "no conflict" : str("where the ideal is ", count.ideal));
    }
    Json phases = Json::array();
    const int lanes = phase_lanes(atom, addresses);
    for (int first = 0; first < atom.addressing_lanes(); first += lanes) {
      const BankConflict conflict = busiest_bank(addresses, first, lanes);
      Json phase = {{"first_lane", first}, {"lanes", lanes}, {"wavefronts", conflict.words}};
      std::string cause;
      if (conflict.words > 1) {
        phase.update({{"bank", conflict.bank}, {"colliding_lanes", lanes_of(conflict)}});
        cause = fmt::format(": lanes {} ask bank {} for different words", listed(lanes_of(conflict)), conflict.bank);
      }
      phases.push_back(phase);
      if (!json) fmt::print("  lanes {:>2} to {:>2}: {}{}\n", first, first + lanes - 1, conflict.words, cause);
    }
    if (json) print_json({{"wavefronts", count.wavefronts}, {"ideal", count.ideal}, {"phases", phases}});
    return Status::success;
  }
};

const Register<Banks> command({
    .name = "banks",
    .summary = "Count the wavefronts of one shared-memory instruction",
    .examples = "heddle banks --op ldmatrix.x4 --stride 128\n"
                "heddle banks --op ldmatrix.x1 --addresses=0,144,288,432,576,720,864,1008 --json",
    .details =
        "Lanes are served in phases of 32, 16 or 8, for up to 4, 8 or 16 bytes each. A phase takes as many\n"
        "wavefronts as its busiest bank has different words. Loads of 8 or 16 bytes have phases twice as long if\n"
        "every lane l has the address of lane l^1, or every one that of lane l^2.",
});

}  // namespace
}  // namespace heddle::cli
