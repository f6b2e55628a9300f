// heddle explain: whether a given layout serves a tile's uses, which lanes collide, and the fix.
#include <fmt/format.h>

#include "cli/tile_json.hpp"
#include "heddle/solve/explain_fragments.hpp"

namespace heddle::cli {
namespace {

struct Explain {
  TileOptions options;
  std::optional<std::string> layout;
  bool direct = false;
  std::optional<std::string> wanted;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments.add("--layout", layout, "Your layout of the shared tile: (rows, cols) -> offset").value("LAYOUT");
    arguments.add("--direct", direct, "Instead: the operand moves straight to or from the --global matrix");
    arguments.add("--wanted", wanted, "Instead: compare the operand's ownership with this one").value("TV");
    options.declare(arguments);
    arguments.add_json(json);
  }

  [[nodiscard]] Status run() const {
    if (static_cast<int>(layout.has_value()) + static_cast<int>(direct) + static_cast<int>(wanted.has_value()) != 1) {
      throw Error("give one of --layout, --direct and --wanted (see heddle explain --help)");
    }
    if (layout) return explain_layout(*layout);
    const TileSetup setup = options.read_setup();
    if (!setup.operand || setup.uses[setup.operand_use].by_hardware()) {
      throw Error("--direct and --wanted need --mma, and an --operand that is held in registers");
    }
    return wanted ? explain_owners(setup, *wanted) : explain_direct(setup);
  }

 private:
  [[nodiscard]] Status verdict(bool legal, const std::string& message) const {
    json ? print_json({{"legal", legal}, {"message", message}}) : fmt::print("{}\n", message);
    return legal ? Status::success : Status::fault;
  }

  [[nodiscard]] Status explain_owners(const TileSetup& setup, const std::string& source) const {
    const Ownership& have = setup.uses[setup.operand_use].owners;
    const Ownership want = make_ownership(setup.rows, setup.cols, read_layout("--wanted", source));
    if (!want.ok()) throw Error(text("--wanted: ", want.tv));
    const Text difference = explain_mismatch(have, want, setup.element_bits);
    return verdict(difference.length == 0, difference.length == 0 ? "The ownerships are the same." : str(difference));
  }

  [[nodiscard]] Status explain_direct(const TileSetup& setup) const {
    if (!setup.global || options.tma) throw Error("--direct needs --global, and does not go with --tma");
    const Use& use = setup.uses[setup.operand_use];
    if (use.owners.partial())
      return verdict(false, str("Not legal: ", heddle::detail::explain_partial(use.owners), '.'));
    const Layout memory = detail::pitched_layout(setup.rows, setup.cols, *setup.global);
    CopyRequest request = heddle::detail::copy_request(use, setup.element_bits);
    request.shared = false;
    const CopyPlan plan = plan_copy(use.owners, memory, request);
    if (plan.refusal) return verdict(false, str(explain_copy(use.owners, memory, request)));
    std::string message = "Legal: each thread makes " + counted(plan.accesses, request.store ? "store" : "load") +
                          str(" by ", plan.atom, '.');
    if (request.demand.bytes == 0 && plan.atom.bytes < 16) {
      request.demand = {CopyDemand::Method::vector, 16};
      if (const detail::AxisPermutation found = detail::permutation_for(use.owners, memory, request)) {
        message += str(" Permuting the ", found.axis == 0 ? "rows" : "columns", " by ", found.layout, " gives ",
                       CopyAtom{plan.atom.kind, 16}, '.');
      }
    }
    return verdict(true, message);
  }

  [[nodiscard]] Status explain_layout(const std::string& source) const {
    TileOptions complete = options;
    if (const Layout given = read_layout("--layout", source); !options.tile) {
      if (rank(given) != 2) throw Error(text("--layout must have the two modes (rows, cols), not ", rank(given)));
      complete.tile = str(size(mode(given, 0)), 'x', size(mode(given, 1)));
    }
    const TileSetup setup = complete.read_setup();
    const LayoutReport own = report_on(setup, {read_tile_layout(setup, source)});
    const SolveReport solved = solve_and_advise(setup);
    const LayoutReport& fix = solved.counts;
    const bool has_fix = solved.solution.best.layout.ok() &&
                         (!own.legal || fix.cost() < own.cost() || (fix.cost() == own.cost() && fix.bytes < own.bytes));
    if (json) {
      print_json(
          {{"layout", str(own.layout)},
           {"legal", own.legal},
           {"conflict_free", own.conflict_free()},
           {"bytes", own.bytes},
           {"accesses", to_json(own.uses)},
           {"fix", has_fix ? Json{{"layout", str(fix.layout)}, {"bytes", fix.bytes}, {"accesses", to_json(fix.uses)}}
                           : Json()},
           {"ways_out", to_json(solved.advice)}});
    } else {
      const char* state = !own.legal            ? "is not legal for every use"
                          : own.conflict_free() ? "is legal and has no bank conflicts"
                                                : "is legal, but has bank conflicts";
      fmt::print("{} {}. It takes {}.\n\n{}", str(own.layout), state, counted(own.bytes, "byte"), table(own));
      if (has_fix)
        fmt::print("\nFix: use {}, which takes {}.\n\n{}", str(fix.layout), counted(fix.bytes, "byte"), table(fix));
      if (const std::string advice = advice_text(setup, solved); !advice.empty()) fmt::print("\n{}", advice);
    }
    return own.legal ? Status::success : Status::fault;
  }
};

const Register<Explain> explain_command({
    .name = "explain",
    .summary = "Check your own layout of a tile: is it legal, which lanes collide, and the fix",
    .examples = "heddle explain --mma mma.m16n8k16.f32.f16.f16.f32 --operand A --global k --layout '(64,64):(64,1)'\n"
                "heddle explain --mma SM80_16x8x32_S32S8S8S32_TN --operand B --instruction ldmatrix.x4.trans --layout "
                "'(32,32):(1,32)'\n"
                "heddle explain --mma SM80_16x8x16_F32F16F16F32_TN --operand C --tile 64x64 --global row --direct\n"
                "heddle explain --type f32 --access 'ld.b32=(32,32):(1,32)' --layout '(32,32):(33,1)' --json",
    .details = "The tile and its uses are given as for heddle solve. The status is 1 if a use is not legal; conflicts\n"
               "alone leave it 0.",
});

}  // namespace
}  // namespace heddle::cli
