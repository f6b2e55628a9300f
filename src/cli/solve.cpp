// heddle solve: the layout of a shared tile, from what is done with it.
#include <fmt/format.h>

#include <stdexcept>

#include "cli/tile_json.hpp"
#include "heddle/layout/cute_source.hpp"

namespace heddle::cli {
namespace {

/// The swizzles as C++, from the offset x in the layout beneath them.
std::string xor_formula(const XorLayout& layout) {
  std::string formula = "x";
  for (const Swizzle& swizzle : layout.swizzles) {
    formula += fmt::format(" ^ (x >> {} & {:#x})", swizzle.shift, ((1 << swizzle.bits) - 1) << swizzle.base);
  }
  return formula;
}

void print_solution(const TileSetup& setup, const SolveReport& report) {
  const XorLayout& best = report.solution.best;
  const Layout& single = report.solution.single.layout;
  const i64 padding = cosize(best.layout) - size(best.layout);
  fmt::print("{}\n{}x{}, {}, {}, {}.\n\n{}\n", str(best), setup.rows, setup.cols, counted(report.counts.bytes, "byte"),
             padding == 0 ? "no padding" : counted(padding, "element") + " of padding",
             report.counts.conflict_free() ? "no bank conflicts" : "with bank conflicts", table(report.counts));
  if (!best.swizzles.empty()) {
    fmt::print("This needs several swizzles: the offset is {}, where x is that of {}.\n", xor_formula(best),
               str(best.layout));
    fmt::print("The best found with one, which is what a Layout holds, takes {} instead of {}:\n",
               counted(report.solution.single.wavefronts(), "wavefront"), report.counts.total.wavefronts);
  }
  fmt::print("heddle: \"{}\"_layout\nCuTe:   {}\n", str(single), str(to_cute_source(single)));
  if (const std::string advice = advice_text(setup, report); !advice.empty()) fmt::print("\n{}", advice);
}

Json describe(const TileSetup& setup, const SolveReport& report) {
  const XorLayout& best = report.solution.best;
  const Solution& single = report.solution.single;
  Json json = {{"layout", str(best)},
               {"cute", best.swizzles.empty() ? Json(str(to_cute_source(best.layout))) : Json()},
               {"bytes", report.counts.bytes},
               {"conflict_free", report.counts.conflict_free()},
               {"accesses", to_json(report.counts.uses)},
               {"colliding", report.colliding},
               {"ways_out", to_json(report.advice)}};
  if (!best.swizzles.empty()) {
    json["one_swizzle"] = {{"layout", str(single.layout)},
                           {"cute", str(to_cute_source(single.layout))},
                           {"wavefronts", single.wavefronts()}};
  }
  std::vector<i64> offsets(static_cast<std::size_t>(setup.rows) * setup.cols);
  for (std::size_t index = 0; index < offsets.size(); ++index) offsets[index] = best(static_cast<i64>(index));
  json["offsets"] = offsets;
  return json;
}

struct Solve {
  TileOptions options;
  bool json = false;

  void declare(Arguments& arguments) {
    options.declare(arguments);
    arguments.add_json(json);
  }

  [[nodiscard]] Status run() const {
    const TileSetup setup = options.read_setup();
    const SolveReport report = solve_and_advise(setup);
    if (!report.solution.best.layout.ok()) {
      std::string why = advice_text(setup, report);
      why.pop_back();
      throw std::runtime_error(why);  // It can be longer than an Error holds.
    }
    json ? print_json(describe(setup, report)) : print_solution(setup, report);
    return Status::success;
  }
};

const Register<Solve> solve_command({
    .name = "solve",
    .summary = "Find the layout of a shared tile from the accesses made to it",
    .examples =
        "heddle solve --mma mma.m16n8k16.f32.f16.f16.f32 --atoms 2x2x1 --operand A --tile 128x96 --global k\n"
        "heddle solve --mma mma.m16n8k32.s32.s8.s8.s32 --operand B --tile 64x32 --global n\n"
        "heddle solve --mma wgmma.m64n96k16.f32.f16.f16 --atoms 1x2x1 --operand B --tile 192x64 --global n --tma\n"
        "heddle solve --type f32 --tile 32x32 --access 'st.b32=(32,32):(32,1)' --access 'ld.b32=(32,32):(1,32)' --json",
    .details =
        "With --mma, operands A and B are loaded from the tile and C is stored to it. wgmma reads B in place, and A "
        "too\n"
        "unless its name has _RS or an instruction is demanded. In --access, a thread's values are cut in order into\n"
        "accesses of the instruction's width; for ldmatrix and stmatrix they are the 16 bytes that the lane "
        "addresses.\n"
        "Counts are sums over all warps and instructions. If no layout is legal for all uses, the status is 2.",
});

}  // namespace
}  // namespace heddle::cli
