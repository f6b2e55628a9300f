// A plan in words: for people, and for `parse_plan`.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ops/gemm_plan.hpp"

namespace heddle::ops {
namespace {

/// NAME=NUMBER, or NAME=NUMBERxNUMBER if there is a second member. NAME alone means NAME=1.
struct Field {
  std::string_view name;
  int GemmChoice::* first;
  int GemmChoice::* second = nullptr;
};

constexpr Field tile_field{"", &GemmChoice::tile_m, &GemmChoice::tile_n};
constexpr Field fields[] = {{"ampere", &GemmChoice::ampere},
                            {"swap", &GemmChoice::swapped},
                            {"repack", &GemmChoice::repack},
                            {"cluster", &GemmChoice::cluster_m, &GemmChoice::cluster_n},
                            {"pingpong", &GemmChoice::ping_pong},
                            {"slices", &GemmChoice::slices},
                            {"cluster_k", &GemmChoice::cluster_k},
                            {"splits", &GemmChoice::splits},
                            {"stream", &GemmChoice::stream},
                            {"consumers", &GemmChoice::consumers},
                            {"warps", &GemmChoice::warps_m, &GemmChoice::warps_n},
                            {"step", &GemmChoice::step_bytes},
                            {"fma", &GemmChoice::fma},
                            {"stages", &GemmChoice::stages},
                            {"staged", &GemmChoice::staged},
                            {"band", &GemmChoice::band},
                            {"blocks", &GemmChoice::blocks},
                            {"defer", &GemmChoice::deferred},
                            {"spacing", &GemmChoice::strip_spacing},
                            {"prefetch", &GemmChoice::prefetch},
                            {"evict", &GemmChoice::evict}};

[[noreturn]] void refuse_plan(std::string_view part) {
  std::string names;
  for (const Field& field : fields) names.append(names.empty() ? "" : ", ").append(field.name);
  throw Error(fmt::format("cannot read '{}' in the plan; write it as 128x256,cluster=2x1,stages=4 with any of {}",
                          part.substr(0, 80), names));
}

int read_number(std::string_view digits, std::string_view part) {
  int number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || number < 0 || number > 1 << 20) refuse_plan(part);
  return number;
}

void read_field(GemmChoice& choice, const Field& field, std::string_view value, std::string_view part) {
  const std::size_t cross = field.second == nullptr ? value.size() : value.find_first_of("xX");
  if (cross == std::string_view::npos) refuse_plan(part);
  choice.*field.first = read_number(value.substr(0, cross), part);
  if (field.second != nullptr) choice.*field.second = read_number(value.substr(cross + 1), part);
}

std::string counted(std::int64_t count, const char* thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string describe(const HopperGemm& kernel) {
  const GemmForm& form = kernel.form;
  const char* const teamwork = kernel.teamwork == Teamwork::tiles ? " in ping-pong" : "";
  return fmt::format(
      "Hopper kernel, tile {}x{}x{}{}, cluster {}x{}\n1 producer and {}{}, {} stages, {} KiB of shared memory{}{}",
      form.tile_m, form.tile_n, kernel.tile_k(), form.swapped ? " of the transposed product" : "", kernel.cluster_m,
      kernel.cluster_n, counted(kernel.consumers, "consumer warpgroup"), teamwork, kernel.stages,
      kernel.shared_bytes() / 1024,
      kernel.loads_a() ? fmt::format("\n{} is transposed on its way into registers", form.swapped ? 'B' : 'A') : "",
      kernel.promotes ? "\neach step's product is added to a full f32 sum" : "");
}

std::string describe(const AmpereGemm& kernel) {
  return fmt::format("Ampere kernel, tile {}x{}x{}, {}\n{}x{} warps, {} stages, {} KiB of shared memory, {} stores",
                     kernel.form.tile_m, kernel.form.tile_n, kernel.tile_k, text(kernel.atom).c_str(), kernel.warps_m,
                     kernel.warps_n, kernel.stages, kernel.shared_bytes() / 1024, kernel.staged ? "staged" : "direct");
}

}  // namespace

std::string to_string(const GemmPlan& plan) {
  const GemmChoice& choice = plan.choice;
  const GemmChoice usual;
  std::string words = fmt::format("{}x{}", choice.tile_m, choice.tile_n);
  for (const auto& [name, first, second] : fields) {
    if (choice.*first == usual.*first && (second == nullptr || choice.*second == usual.*second)) continue;
    words += first == &GemmChoice::ampere ? ",ampere" : fmt::format(",{}={}", name, choice.*first);
    if (second != nullptr) words += fmt::format("x{}", choice.*second);
  }
  return words;
}

GemmPlan parse_plan(std::string_view words, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  GemmPlan plan;
  plan.problem = problem;
  for (std::size_t start = 0; start <= words.size();) {
    const std::size_t end = std::min(words.find(',', start), words.size());
    const std::string_view part = words.substr(start, end - start);
    const std::string_view name = part.substr(0, part.find('='));
    const Field* const field = std::ranges::find(fields, name, &Field::name);
    if (start == 0) {
      read_field(plan.choice, tile_field, part, part);
    } else if (field != std::end(fields)) {
      read_field(plan.choice, *field, name == part ? "1" : part.substr(name.size() + 1), part);
    } else {
      refuse_plan(part);
    }
    start = end + 1;
  }
  if (const Refusal why = complete(plan, device)) throw Error(text("gemm: the plan is illegal: ", why));
  return plan;
}

std::string summary(const GemmPlan& plan) {
  if (plan.problem.empty()) return "nothing to compute";
  const GemmChoice& choice = plan.choice;
  const Schedule& schedule = plan.schedule;
  const int multicast = choice.cluster_m * choice.cluster_n;
  std::string lines = std::visit([](const auto& kernel) { return describe(kernel); }, plan.kernel);
  lines += fmt::format("\n{} on {}",
                       counted((std::int64_t{schedule.whole_tiles} + schedule.shared_tiles) * multicast, "tile"),
                       counted(std::int64_t{plan.workers} * multicast * choice.cluster_k, "block"));
  if (plan.repacks()) {
    lines += fmt::format("\n{} repacked first", choice.repack == 3   ? "A and B are"
                                                : choice.repack == 1 ? "A is"
                                                                     : "B is");
  }
  if (choice.slices > 1) lines += fmt::format("\nK is sliced {} ways within a block", choice.slices);
  if (choice.cluster_k > 1)
    lines += fmt::format("\nK is split {} ways through a cluster's shared memory", choice.cluster_k);
  if (plan.form().sharing == Sharing::all) {
    lines += fmt::format("\nK is split into {} through the workspace", counted(schedule.span / schedule.run, "run"));
  } else if (plan.form().sharing == Sharing::some) {
    lines += fmt::format("\nstream-K: the last {} in {}", counted(schedule.shared_tiles, "tile"),
                         counted(schedule.runs(), "run"));
  }
  if (schedule.atomic) lines += ", added atomically";
  if (plan.workspace_bytes > 0) lines += fmt::format("\n{} KiB of workspace", ceil_div(plan.workspace_bytes, 1024));
  return lines;
}

}  // namespace heddle::ops
