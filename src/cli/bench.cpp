// heddle bench: a suite of matrix products, each verified and then timed beside cuBLASLt.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/command.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "harness/kernels.hpp"
#include "harness/race.hpp"
#include "harness/suite.hpp"
#include "ops/gemm.hpp"

namespace heddle::cli {
namespace {

using harness::Outcome;

struct Entry {
  std::string name;
  std::optional<ops::GemmPlan> plan;  ///< Absent if the text of a plan does not suit this row.
  Outcome outcome = {};
  std::string resources = {};
};

struct Row {
  harness::SuiteRow suite;
  std::vector<Entry> entries = {};  ///< The first is the planner's own choice.
  std::string skipped = {};
  Outcome peer = {};

  [[nodiscard]] std::optional<double> ratio(const Outcome& ours) const {
    if (!ours.microseconds || !peer.microseconds) return std::nullopt;
    return *peer.microseconds / *ours.microseconds;
  }
  [[nodiscard]] Outcome ours() const { return entries.empty() ? Outcome{} : entries.front().outcome; }
  [[nodiscard]] bool failed() const {
    return std::ranges::any_of(entries, [](const Entry& entry) {
      return entry.plan && (entry.outcome.verdict ? !entry.outcome.microseconds : !entry.outcome.failure.empty());
    });
  }
};

struct Group {
  std::string name;
  int rows = 0;
  int compared = 0;
  double log_ratio = 0, log_best_ratio = 0;

  [[nodiscard]] std::optional<double> mean(double logs) const {
    return compared == 0 ? std::nullopt : std::optional(std::exp(logs / compared));
  }
};

std::vector<Group> groups_of(const std::vector<Row>& rows) {
  std::vector<Group> groups;
  for (const Row& row : rows) {
    auto group = std::ranges::find(groups, row.suite.group, &Group::name);
    if (group == groups.end()) group = groups.insert(group, {row.suite.group});
    ++group->rows;
    const std::optional<double> ratio = row.ratio(row.ours());
    if (!ratio) continue;
    double best = 0;
    for (const Entry& entry : row.entries) best = std::max(best, row.ratio(entry.outcome).value_or(0));
    ++group->compared;
    group->log_ratio += std::log(*ratio);
    group->log_best_ratio += std::log(best);
  }
  return groups;
}

std::string figure(std::optional<double> value, int decimals) {
  return value ? fmt::format("{:.{}f}", *value, decimals) : "-";
}

std::optional<double> teraflops(const Row& row, const Outcome& outcome) {
  if (!outcome.microseconds) return std::nullopt;
  return row.suite.problem.flops() / *outcome.microseconds / 1e6;
}

std::string trouble(const Outcome& outcome) {
  return outcome.verdict && !outcome.verdict->correct() ? to_string(*outcome.verdict) : outcome.failure;
}

constexpr const char* line_format = "{:<12} {:<32} {:>8} {:>8} {:>8} {:>6}  {}\n";

void print_row(const Row& row) {
  const auto print = [&](bool first, const Outcome& ours, const std::string& note) {
    fmt::print(line_format, first ? row.suite.group : "", first ? row.suite.problem.label() : "",
               figure(ours.microseconds, 1), figure(teraflops(row, ours), 1),
               first ? figure(row.peer.microseconds, 1) : "", figure(row.ratio(ours), 3), note);
  };
  if (row.entries.empty()) print(true, {}, "not run: " + row.skipped);
  for (const Entry& entry : row.entries) {
    std::string note = entry.name;
    for (const std::string& remark : {entry.resources, trouble(entry.outcome)})
      note += remark.empty() ? "" : "; " + remark;
    print(&entry == row.entries.data(), entry.outcome, note);
  }
  if (const std::string remark = trouble(row.peer); !remark.empty()) fmt::print("{:<13}the peer: {}\n", "", remark);
  std::fflush(stdout);
}

void print_groups(const std::vector<Row>& rows) {
  const bool several = std::ranges::any_of(rows, [](const Row& row) { return row.entries.size() > 1; });
  fmt::print("\nGeometric mean of the peer's time over ours\n");
  for (const Group& group : groups_of(rows)) {
    fmt::print("{:<13}{:>6}  over {} of {} rows{}\n", group.name, figure(group.mean(group.log_ratio), 3),
               group.compared, group.rows,
               several ? "; the best plans give " + figure(group.mean(group.log_best_ratio), 3) : "");
  }
}

void add_outcome(Json& out, const Row& row, const Outcome& ours) {
  out["us"] = or_null(ours.microseconds);
  out["tflops"] = or_null(teraflops(row, ours));
  out["ratio"] = or_null(row.ratio(ours));
  out["correct"] = ours.verdict ? Json(ours.verdict->correct()) : Json();
  if (!trouble(ours).empty()) out["error"] = trouble(ours);
}

Json to_json(const Row& row) {
  const harness::Problem& problem = row.suite.problem;
  Json out = {{"group", row.suite.group},
              {"type", name(problem.type)},
              {"m", problem.m},
              {"n", problem.n},
              {"k", problem.k},
              {"a", harness::name(problem.a)},
              {"b", harness::name(problem.b)}};
  for (const auto& [column, cell] : row.suite.other_columns) out[column] = cell;
  add_outcome(out, row, row.ours());
  out["peer_us"] = or_null(row.peer.microseconds);
  if (!trouble(row.peer).empty()) out["peer_error"] = trouble(row.peer);
  if (row.entries.empty()) out["skipped"] = row.skipped;
  if (!row.entries.empty()) out["plan"] = row.entries.front().name;
  if (row.entries.size() < 2) return out;
  out["candidates"] = Json::array();
  for (const Entry& entry : row.entries) {
    Json candidate = {{"plan", entry.name}};
    add_outcome(candidate, row, entry.outcome);
    out["candidates"].push_back(candidate);
  }
  return out;
}

void print_as_json(const std::vector<Row>& rows, const std::string& device, const harness::Peer* peer) {
  Json out = {{"device", device}, {"peer", peer != nullptr ? Json(peer->name()) : Json()}, {"rows", Json::array()}};
  for (const Row& row : rows) out["rows"].push_back(to_json(row));
  for (const Group& group : groups_of(rows)) {
    out["groups"].push_back({{"group", group.name},
                             {"rows", group.rows},
                             {"compared", group.compared},
                             {"geomean", or_null(group.mean(group.log_ratio))}});
  }
  print_json(out);
}

void measure(Row& row, runtime::Device& gpu, const harness::Peer* peer) {
  std::vector<harness::Contender> contenders;
  for (const Entry& entry : row.entries) {
    if (!entry.plan) continue;
    contenders.emplace_back([&gpu, &plan = *entry.plan](const auto& a, const auto& b, const auto& d, Stream stream) {
      ops::gemm(gpu, plan, a, b, d, {.stream = stream});
    });
  }
  const harness::RaceResult result = harness::race(gpu, row.suite.problem, contenders, peer);
  row.peer = result.peer;
  auto outcome = result.ours.begin();
  for (Entry& entry : row.entries) {
    if (!entry.plan) continue;
    entry.outcome = *outcome++;
    if (!entry.outcome.verdict) continue;
    const runtime::Resources& resources = gpu.kernel(ops::kernel_sources(*entry.plan).front()).resources;
    if (!resources.clean()) entry.resources = to_string(resources);
  }
}

struct Bench {
  std::string suite;
  std::vector<std::string> groups, shapes, plans;
  int candidates = 1;
  bool list = false, no_peer = false, all_peers = false, json = false;

  void declare(Arguments& arguments) {
    arguments.add("SUITE", suite, "A table with the columns group, type, m, n, k, a and b").required();
    arguments.add("--group", groups, "Only this group's rows; may be repeated").value("NAME");
    arguments.add("--shape", shapes, "Only rows of this shape; may be repeated").value("MxNxK");
    arguments.add("--candidates", candidates, "Time the planner's N best plans for each row").value("N");
    arguments.add("--plan", plans, "Time this plan too; may be repeated").value("TEXT");
    arguments.add("--no-peer", no_peer, "Leave cuBLASLt out");
    arguments.add("--all-peers", all_peers, "Time cuBLASLt even on the rows that heddle cannot run");
    arguments.add("--list", list, "Only show the rows and their plans for an H100; needs no GPU");
    arguments.add_json(json);
  }

  [[nodiscard]] std::vector<Row> chosen_rows() const {
    std::vector<harness::SuiteRow> all = harness::read_suite(suite);
    const auto keep = [&](const std::vector<std::string>& wanted, const char* what, auto spelled, auto key_of) {
      std::vector<std::string> keys;
      for (const std::string& word : wanted) {
        if (std::ranges::count(all, keys.emplace_back(spelled(word)), key_of) == 0) {
          throw Error(fmt::format("no chosen row of {} has the {} {}", suite, what, word));
        }
      }
      if (!keys.empty())
        std::erase_if(all, [&](const auto& row) { return std::ranges::count(keys, key_of(row)) == 0; });
    };
    keep(groups, "group", harness::lower_case, [](const harness::SuiteRow& row) { return row.group; });
    keep(
        shapes, "shape", [](const std::string& word) { return harness::parse_shape(word).shape(); },
        [](const harness::SuiteRow& row) { return row.problem.shape(); });
    std::vector<Row> rows(all.size());
    std::ranges::transform(all, rows.begin(), [](const harness::SuiteRow& row) { return Row{row}; });
    return rows;
  }

  void plan(Row& row, const runtime::DeviceInfo& info) const try {
    const auto [a, b, c, d] = harness::Operands(row.suite.problem, harness::Pitch::tight).placeholders();
    const ops::GemmProblem problem = ops::describe_gemm(a, b, d, {});
    for (const ops::GemmPlan& candidate : ops::plan_gemm(problem, info)) {
      if (std::ssize(row.entries) < candidates) row.entries.push_back({ops::to_string(candidate), candidate});
    }
    for (const std::string& words : plans) {
      try {
        const ops::GemmPlan given = ops::parse_plan(words, problem, info);
        row.entries.push_back({ops::to_string(given), given});
      } catch (const Error& error) {
        row.entries.push_back({words, std::nullopt, {.failure = error.what()}});
      }
    }
  } catch (const Error& error) {
    row.skipped = error.what();
  }

  // A plan may not suit every row, but one that suits none is a mistake.
  void require_plans_used(const std::vector<Row>& rows) const {
    for (std::size_t from_end = 1; from_end <= plans.size(); ++from_end) {
      std::string failure;
      const bool used = std::ranges::any_of(rows, [&](const Row& row) {
        if (row.entries.empty()) return false;
        const Entry& entry = row.entries[row.entries.size() - from_end];
        failure = entry.outcome.failure;
        return entry.plan.has_value();
      });
      if (!used && !failure.empty()) throw Error("--plan " + plans[plans.size() - from_end] + ": " + failure);
    }
  }

  [[nodiscard]] Status list_rows(std::vector<Row> rows) const {
    const runtime::DeviceInfo info = runtime::nominal_device();
    for (Row& row : rows) plan(row, info);
    require_plans_used(rows);
    if (json) {
      print_as_json(rows, info.name, nullptr);
    } else {
      std::ranges::for_each(rows, print_row);
    }
    return Status::success;
  }

  [[nodiscard]] Status run() const {
    if (candidates < 1) throw Error("--candidates must be at least 1");
    std::vector<Row> rows = chosen_rows();
    if (list) return list_rows(std::move(rows));
    if (const std::string reason = runtime::why_no_gpu(); !reason.empty()) {
      throw Error("bench needs a GPU, but " + reason + "; --list shows the plans without one");
    }
    runtime::Device& gpu = runtime::current_gpu();
    std::vector<runtime::KernelSource> sources = {harness::randomize_source(), harness::verify_source()};
    for (Row& row : rows) {
      plan(row, gpu.info());
      for (const Entry& entry : row.entries) {
        if (entry.plan) std::ranges::copy(ops::kernel_sources(*entry.plan), std::back_inserter(sources));
      }
    }
    require_plans_used(rows);
    const std::string compiler = runtime::compiler_version();
    const auto peer = no_peer ? nullptr : std::make_unique<harness::Peer>(gpu);

    Progress progress;
    progress.show("compiling");
    gpu.prepare(sources);
    progress.clear();
    if (!json) {
      fmt::print("{}, {}, {}\n", gpu.info().name, compiler, peer ? peer->name() : "no peer");
      fmt::print(line_format, "group", "problem", "µs", "TFLOP/s", "peer µs", "ratio", "plan");
    }
    for (Row& row : rows) {
      // The table is its own progress report, unless it is held back or the terminal would sit still.
      if (json || progress.on_terminal()) {
        progress.show(fmt::format("[{}/{}] {}", &row - rows.data() + 1, rows.size(), row.suite.problem.label()));
      }
      try {
        if (!row.entries.empty() || all_peers) measure(row, gpu, peer.get());
      } catch (const runtime::KernelFault& fault) {
        throw runtime::KernelFault(row.suite.problem.label() + ": " + fault.what());
      } catch (const runtime::OutOfMemory& error) {
        row.entries.clear();
        row.skipped = error.what();
      }
      progress.clear();
      if (!json) print_row(row);
    }
    if (json) {
      print_as_json(rows, gpu.info().name, peer.get());
    } else {
      print_groups(rows);
    }
    return std::ranges::any_of(rows, &Row::failed) ? Status::fault : Status::success;
  }
};

const Register<Bench> registered({
    .name = "bench",
    .summary = "Time a suite of matrix products on the GPU, beside cuBLASLt",
    .examples = "heddle bench bench/suite.tsv\n"
                "heddle bench bench/suite.tsv --group square --group prefill --json\n"
                "heddle bench bench/suite.tsv --shape 4096x4096x4096 --candidates 8",
    .details = "Each result is verified first; a wrong one gives status 1. A time is the median of 7 replays of a\n"
               "CUDA graph, each after a rest, over buffers that overflow the L2. The peer is the fastest of\n"
               "cuBLASLt's top 8 choices. A ratio above 1 means that heddle is faster.",
});

}  // namespace
}  // namespace heddle::cli
