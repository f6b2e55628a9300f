// heddle banks: the wavefronts of one shared-memory instruction, and which lanes collide.
#include "heddle/solve/banks.hpp"

#include <fmt/format.h>

#include "cli/json.hpp"
#include "cli/lanes.hpp"
#include "cli/tile_report.hpp"

namespace heddle::cli {
namespace {

struct Banks {
  LaneOptions options;
  bool json = false;

  void declare(Arguments& arguments) {
    options.declare(arguments).required();
    arguments.add_json(json);
  }

  [[nodiscard]] Status run() const {
    const auto [atom, addresses] = options.read();
    const BankCount count = count_wavefronts(atom, addresses);
    if (!json) {
      fmt::print("{}: {}, {}\n", str(atom), counted(count.wavefronts, "wavefront"),
                 count.wavefronts == count.ideal ? "no conflict" : str("where the ideal is ", count.ideal));
    }
    Json phases = Json::array();
    const int lanes = detail::phase_lanes(atom, addresses);
    for (int first = 0; first < atom.addressing_lanes(); first += lanes) {
      const detail::BankConflict conflict = detail::busiest_bank(addresses, first, lanes);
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

const Register<Banks> banks_command({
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
