// heddle tune: times the planner's candidates, and saves the fastest for later calls to use.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "cli/bench_run.hpp"
#include "cli/json.hpp"
#include "cli/workload.hpp"
#include "ops/core/tuning.hpp"
#include "runtime/environment.hpp"
#include "runtime/file.hpp"

namespace heddle::cli::bench {
namespace {

constexpr std::size_t finalists = 3;
/// A rival must take less than this share of the time of the planner's choice, or the difference may be noise.
constexpr double winning_share = 0.995;
constexpr double most_doubt = 1.5;  ///< The model is not wrong by more than this factor.

/// A plan's text less its sizes, which leaves the words that it uses and the shape of its cluster.
std::string kind_of(const std::string& text) {
  std::string kind;
  std::istringstream words(text.substr(std::min(text.find(','), text.size())));
  for (std::string word; std::getline(words, word, ',');)
    kind += (word.starts_with("cluster=") ? word : word.substr(0, word.find('='))) + ",";
  return kind;
}

// The model's best are often near twins, and it errs most between kinds. So the best of each kind comes first.
void add_candidates(Case& one, const ops::Planner& planner, int count) {
  one.add(planner.best());
  const std::vector<ops::Candidate> ranked = planner.rank(ops::Search::exhaustive);
  std::set<std::string> kinds;
  for (const ops::Candidate& each : ranked) {
    const bool plausible = each.predicted_us <= most_doubt * ranked.front().predicted_us;
    if (plausible && 2 * std::ssize(one.entries) < count && kinds.insert(kind_of(each.text)).second)
      one.add(planner.complete(each.text));
  }
  for (const ops::Candidate& each : ranked) {
    if (std::ssize(one.entries) < count) one.add(planner.complete(each.text));
  }
}

double time_of(const Entry& entry) { return entry.outcome.microseconds.value_or(HUGE_VAL); }

// The planner's choice stays first.
Case finalists_of(Case screened) {
  std::stable_sort(screened.entries.begin() + 1, screened.entries.end(),
                   [](auto& a, auto& b) { return time_of(a) < time_of(b); });
  screened.entries.resize(std::min(screened.entries.size(), finalists + 1));
  while (screened.entries.size() > 1 && !screened.entries.back().outcome.microseconds) screened.entries.pop_back();
  return screened;
}

const Entry* winner_of(const Case& row) {
  if (row.entries.empty()) return nullptr;
  const Entry& fastest = *std::ranges::min_element(row.entries, {}, time_of);
  if (!fastest.outcome.microseconds) return nullptr;
  return time_of(fastest) < winning_share * time_of(row.entries.front()) ? &fastest : row.entries.data();
}

constexpr const char* never_tuned =
    "empty calls are never tuned, nor batch-invariant ones, whose sums must not depend on M";
constexpr const char* tuned_line = "{:<32} {:>6} {:>10} {:>9} {:>6}  {}\n";

/// Tunes the calls of any operation.
struct Tuner {
  std::string output;
  std::string spacing = name_of(harness::Spacing::foreign_kernel);
  std::vector<std::string> plans;
  int candidates = 24;
  bool again = false, json = false;

  void declare(Arguments& arguments) {
    arguments.add("--candidates", candidates, "How many plans to time for each row (default 24)").value("N");
    arguments.add("--plan", plans, "Time this plan too; may be repeated").value("TEXT");
    arguments.add("--spacing", spacing, "What runs between calls (default foreign-kernel, as in a model)")
        .choices({name_of(harness::Spacing::foreign_kernel), name_of(harness::Spacing::back_to_back)});
    arguments.add("--again", again, "Tune even the rows that the file already has");
    arguments.add("-o,--output", output, "The tuning file to add to (default: the one that calls read)").value("FILE");
    arguments.add_json(json);
  }

  [[nodiscard]] harness::Method method(const harness::Protocol& protocol) const {
    const bool back_to_back = spacing == name_of(harness::Spacing::back_to_back);
    return {protocol, back_to_back ? harness::Spacing::back_to_back : harness::Spacing::foreign_kernel};
  }

  // All the plans are timed quickly, and then the fastest few with care. Only the careful times are kept.
  [[nodiscard]] Json tune(Case& row, Session& session, const std::filesystem::path& path,
                          const runtime::DeviceInfo& gpu) const {
    Json out = row.operation->fields();
    out.update(Json{{"plan", nullptr}, {"errors", Json::array()}});
    if (!row.entries.empty()) session.measure(row, method(harness::quick_protocol));
    Case last = row.entries.empty() ? row : finalists_of(row);
    if (!last.entries.empty()) session.measure(last, method(harness::full_protocol));
    for (const Entry& finalist : last.entries) {
      Entry& entry = *std::ranges::find(row.entries, finalist.name, &Entry::name);
      if (entry.outcome.microseconds) entry.outcome = finalist.outcome;
    }
    // A plan that was wrong once is wrong.
    for (Entry& finalist : last.entries) finalist = *std::ranges::find(row.entries, finalist.name, &Entry::name);

    out["timed"] =
        std::ranges::count_if(row.entries, [](const Entry& entry) { return entry.outcome.microseconds.has_value(); });
    out["times"] = Json::array();
    for (const Entry& entry : row.entries) {
      out["times"].push_back({{"plan", entry.name}, {"us", or_null(entry.outcome.microseconds)}});
      if (const std::string fault = trouble(entry.outcome); !fault.empty())
        out["errors"].push_back(entry.name + ": " + fault);
    }
    const Entry* const winner = winner_of(last);
    if (winner == nullptr) {
      out["skipped"] = last.skipped.empty() ? "no plan gave a right result" : last.skipped;
      return out;
    }
    const Entry& untuned = last.entries.front();
    out.update(Json{{"plan", winner->name},
                    {"us", time_of(*winner)},
                    {"untuned_plan", untuned.name},
                    {"untuned_us", or_null(untuned.outcome.microseconds)}});
    ops::save_tuned(path, {ops::gpu_key(gpu), row.operation->planner(gpu).tuning_key(), winner->name,
                           fmt::format("{:.2f} us against {:.2f} untuned", time_of(*winner), time_of(untuned))});
    return out;
  }

  static void print(const Case& row, const Json& result) {
    const std::string label = row.operation->label();
    if (result.contains("skipped")) {
      fmt::print(tuned_line, label, "-", "-", "-", "-", result["skipped"].get<std::string>());
    } else {
      const double us = result["us"];
      const double untuned = result["untuned_us"].is_null() ? NAN : result["untuned_us"].get<double>();
      fmt::print(tuned_line, label, result["timed"].get<int>(), fmt::format("{:.1f}", untuned),
                 fmt::format("{:.1f}", us), fmt::format("{:.3f}", untuned / us), result["plan"].get<std::string>());
    }
    for (const Json& error : result["errors"]) fmt::print("    {}\n", error.get<std::string>());
    std::fflush(stdout);
  }

  [[nodiscard]] std::filesystem::path file_to_add_to() const {
    if (!output.empty()) return output;
    std::filesystem::path path = ops::tuning_path();
    if (path.empty()) throw Error("calls here read no tuning file; name one with -o");
    if (runtime::environment("HEDDLE_TUNING").empty()) runtime::make_private_folder(path.parent_path());
    return path;
  }

  [[nodiscard]] Status run(std::vector<Case> rows) const {
    const auto start = Session::Clock::now();
    if (candidates < 1) throw Error("--candidates must be at least 1");
    runtime::Device& gpu =
        require_gpu("tune", "--explain on `heddle gemm` and its like shows the planner's candidates without one");
    const std::filesystem::path path = file_to_add_to();
    const ops::Tuning known = ops::read_tuning(path);
    runtime::require_writable(path);

    std::set<std::string> seen;
    add_plans(rows, gpu.info(), plans, [&](Case& row, const ops::Planner& planner) {
      if (planner.tuning_key().empty()) throw Error(never_tuned);
      add_candidates(row, planner, candidates);
      row.tuned = !seen.insert(planner.tuning_key()).second || (!again && known.find(planner));
    });
    if (std::ranges::all_of(rows, [](const Case& row) { return row.entries.empty(); }))
      throw Error(rows.front().skipped);
    const std::size_t kept = std::erase_if(rows, [](const Case& row) { return row.tuned; });
    if (known.damaged_lines > 0) {
      fmt::print(stderr, "heddle: {} has {} damaged line(s), which calls ignore\n", path.string(), known.damaged_lines);
    }

    Session session(gpu, rows, start);
    if (!json && !rows.empty()) fmt::print(tuned_line, "problem", "plans", "untuned µs", "tuned µs", "gain", "plan");
    Json results = Json::array();
    for (Case& row : rows) {
      session.announce(results.size(), row);
      results.push_back(tune(row, session, path, gpu.info()));
      session.progress.clear();
      if (!json) print(row, results.back());
    }
    const auto saved = std::ranges::count_if(results, [](const Json& result) { return !result["plan"].is_null(); });
    if (json) {
      print_json({{"device", gpu.info().name},
                  {"file", path.string()},
                  {"spacing", spacing},
                  {"saved", saved},
                  {"already_tuned", kept},
                  {"rows", results}});
    } else {
      fmt::print("{} saved for {} in {}{}\n", saved, gpu.info().name, path.string(),
                 kept == 0 ? "" : fmt::format("; {} already there, which --again would tune afresh", kept));
      if (path != ops::tuning_path()) fmt::print("Set HEDDLE_TUNING to that file for calls to use it.\n");
    }
    return std::ranges::any_of(rows, &Case::failed) ? Status::fault : Status::success;
  }
};

struct TuneSuite {
  Workload workload;
  Tuner tuner;

  void declare(Arguments& arguments) {
    workload.declare_with_variants(arguments);
    tuner.declare(arguments);
  }

  [[nodiscard]] Status run() const {
    if (workload.variant.options.sum_order == SumOrder::batch_invariant) throw Error(never_tuned);
    std::vector<Case> cases;
    for (const harness::SuiteRow& row : workload.read()) cases.push_back({workload.operation(row.problem), row.plans});
    return tuner.run(std::move(cases));
  }
};

struct TuneOperation {
  std::shared_ptr<OperationOptions> options;
  Tuner tuner = {};

  void declare(Arguments& arguments) {
    options->declare(arguments);
    tuner.declare(arguments);
  }

  [[nodiscard]] Status run() const { return tuner.run({{options->read("")}}); }
};

const Register<TuneSuite> tune_command({
    .name = "tune",
    .summary = "Time the planner's candidates on the GPU, and save the fastest for later calls",
    .examples = "heddle tune 16x6144x4096\n"
                "heddle tune 128x7168x7168 --type e4m3 --a-scale rows --b-scale columns\n"
                "heddle tune 16x6144x4096 --bias --epilogue 'gelu(acc) + r' --input r=MxN\n"
                "heddle tune chain 65536x128x512x128 --activation relu\n"
                "heddle tune bench/suite.tsv --group decode --candidates 40 -o tuning.tsv",
    .details = "`heddle tune gemm`, `chain`, `conv`, `grouped` and `moe` take that command's options.\n"
               "Every plan is verified first; a wrong one is never saved, and gives status 1. Each row is saved as it\n"
               "ends, so the same command carries on after an interruption. An entry serves only calls of the same\n"
               "shape, types, orders and options on the same model of GPU.",
});

}  // namespace
}  // namespace heddle::cli::bench

std::function<heddle::cli::Status()> heddle::cli::prepare_to_tune(std::shared_ptr<OperationOptions> options,
                                                                  Arguments& arguments) {
  return prepared(bench::TuneOperation{std::move(options)}, arguments);
}
