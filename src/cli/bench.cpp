// heddle bench: a suite of matrix products, each verified and then timed beside cuBLASLt.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <span>

#include "cli/bench_report.hpp"
#include "cli/command.hpp"
#include "cli/gemm_words.hpp"
#include "cli/progress.hpp"
#include "harness/compile_ahead.hpp"
#include "harness/kernels.hpp"
#include "ops/gemm.hpp"
#include "runtime/file.hpp"

namespace heddle::cli::bench {
namespace {

std::vector<runtime::KernelSource> sources_of(std::span<const Row> rows) {
  std::vector<runtime::KernelSource> sources = {harness::randomize_source(), harness::verify_source()};
  for (const Row& row : rows) {
    for (const Entry& entry : row.entries) {
      if (entry.plan) std::ranges::move(ops::kernel_sources(*entry.plan), std::back_inserter(sources));
    }
  }
  return sources;
}

class Stopwatch {
 public:
  /// The seconds since the last lap.
  double lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

struct Bench {
  std::string suite, csv;
  std::string kernel = "auto";
  std::vector<std::string> groups, shapes, plans;
  int candidates = 1;
  bool quick = false, list = false, no_peer = false, all_peers = false, json = false;

  void declare(Arguments& arguments) {
    arguments.add("SUITE", suite, "A table with the columns group, type, m, n, k, a and b").required();
    arguments.add("--group", groups, "Only this group's rows; may be repeated").value("NAME");
    arguments.add("--shape", shapes, "Only rows of this shape; may be repeated").value("MxNxK");
    arguments.add("--candidates", candidates, "Time the planner's N best plans for each row").value("N");
    arguments.add("--plan", plans, "Time this plan too; may be repeated").value("TEXT");
    arguments.add("--kernel", kernel, "Which family of kernels").choices(kernel_words.all);
    arguments.add("--quick", quick, "Shorter rests and fewer rounds, for comparing many plans");
    arguments.add("--csv", csv, "Also write a line for each row and plan, as each row ends").value("FILE");
    arguments.add("--no-peer", no_peer, "Leave cuBLASLt out");
    arguments.add("--all-peers", all_peers, "Time cuBLASLt even on the rows that heddle cannot run");
    arguments.add("--list", list, "Only show the rows and their plans for an H100; needs no GPU");
    arguments.add_json(json);
  }

  [[nodiscard]] const harness::Protocol& protocol() const {
    return quick ? harness::quick_protocol : harness::full_protocol;
  }
  [[nodiscard]] GemmOptions options() const { return {.kernel = kernel_words.read(kernel)}; }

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

  // Returns, for each --plan, why it does not suit the row, or nothing if it does.
  std::vector<std::string> plan(Row& row, const runtime::DeviceInfo& info) const try {
    const auto [a, b, c, d] = harness::Operands(row.suite.problem, harness::Pitch::tight).placeholders();
    const ops::GemmProblem problem = ops::describe_gemm(a, b, d, options());
    for (const ops::GemmPlan& candidate : ops::plan_gemm(problem, info)) {
      if (std::ssize(row.entries) < candidates) row.entries.push_back({ops::to_string(candidate), candidate});
    }
    const auto add = [&](const std::string& words) -> std::string {
      try {
        const ops::GemmPlan given = ops::parse_plan(words, problem, info);
        const std::string name = ops::to_string(given);
        if (std::ranges::count(row.entries, name, &Entry::name) == 0) row.entries.push_back({name, given});
        return {};
      } catch (const Error& error) {
        row.entries.push_back({words, std::nullopt, {.failure = error.what()}});
        return error.what();
      }
    };
    std::ranges::for_each(row.suite.plans, add);
    std::vector<std::string> refusals(plans.size());
    std::ranges::transform(plans, refusals.begin(), add);
    return refusals;
  } catch (const Error& error) {
    row.skipped = error.what();
    return {plans.size(), row.skipped};
  }

  // A plan may not suit every row, but one that suits none is a mistake.
  void plan_all(std::vector<Row>& rows, const runtime::DeviceInfo& info) const {
    std::vector<std::string> refusals(plans.size(), "there are no rows");
    for (Row& row : rows) {
      const std::vector<std::string> of_row = plan(row, info);
      for (std::size_t i = 0; i < plans.size(); ++i) {
        if (!refusals[i].empty()) refusals[i] = of_row[i];
      }
    }
    for (std::size_t i = 0; i < plans.size(); ++i) {
      if (!refusals[i].empty()) throw Error("--plan " + plans[i] + ": " + refusals[i]);
    }
  }

  void measure(Row& row, runtime::Device& gpu, const harness::Peer* peer) const {
    std::size_t workspace_bytes = 0;
    for (const Entry& entry : row.entries) {
      if (entry.plan) workspace_bytes = std::max<std::size_t>(workspace_bytes, entry.plan->workspace_bytes);
    }
    const runtime::Buffer workspace(gpu, workspace_bytes);
    workspace.fill(0xff);
    GemmOptions call = options();
    call.workspace = Workspace{workspace.data(), workspace.size()};

    std::vector<harness::Contender> contenders;
    std::vector<std::string> names;
    for (const Entry& entry : row.entries) {
      if (!entry.plan) continue;
      names.push_back(entry.name);
      contenders.emplace_back([&, &plan = *entry.plan](const auto& a, const auto& b, const auto& d, Stream stream) {
        call.stream = stream;
        ops::gemm(gpu, plan, a, b, d, call);
      });
    }
    harness::RaceResult result;
    try {
      result = harness::race(gpu, row.suite.problem, contenders, peer, protocol());
    } catch (const harness::ContenderFault& fault) {
      throw runtime::KernelFault(names[fault.index] + ": " + fault.what());
    }
    row.peer = result.peer;
    auto outcome = result.ours.begin();
    for (Entry& entry : row.entries) {
      if (!entry.plan) continue;
      entry.outcome = *outcome++;
      if (!entry.outcome.verdict) continue;
      for (const runtime::KernelSource& source : ops::kernel_sources(*entry.plan)) {
        const runtime::Resources& resources = gpu.kernel(source).resources;
        if (!resources.clean()) entry.resources += (entry.resources.empty() ? "" : "; ") + to_string(resources);
      }
    }
  }

  [[nodiscard]] Status list_rows(std::vector<Row> rows) const {
    const runtime::DeviceInfo info = runtime::nominal_device();
    plan_all(rows, info);
    if (!csv.empty()) {
      CsvFile file(csv, protocol());
      for (const Row& row : rows) file.add(row);
    }
    if (json) {
      print_as_json(rows, {info.name});
    } else {
      std::ranges::for_each(rows, print_row);
    }
    return Status::success;
  }

  [[nodiscard]] Status time_rows(std::vector<Row> rows, runtime::Device& gpu, Stopwatch clock) const {
    plan_all(rows, gpu.info());
    runtime::compiler_version();  // If NVRTC is missing, that is said once.
    harness::CompileAhead ahead(sources_of(rows), gpu.target());
    const auto peer = no_peer ? nullptr : std::make_unique<harness::Peer>(gpu);
    const auto file = csv.empty() ? nullptr : std::make_unique<CsvFile>(csv, protocol());
    const Setting setting = {gpu.info().name, peer ? std::optional(peer->name()) : std::nullopt, protocol()};
    const double starting = clock.lap();
    double compiling = 0, measuring = 0;
    const auto spent = [&] {
      return fmt::format("{:.1f} s starting, {:.1f} s waiting for kernels, {:.1f} s measuring", starting, compiling,
                         measuring);
    };
    Progress progress;
    // The full protocol leaves the host idle while it times.
    if (!quick) {
      progress.show("compiling");
      ahead.wait_for(sources_of(rows));
      progress.clear();
    }
    if (!json) print_heading(setting);
    for (Row& row : rows) {
      // The table is its own progress report, unless it is held back or the terminal would sit still.
      if (json || progress.on_terminal()) {
        progress.show(
            fmt::format("[{}/{}] {} ({})", &row - rows.data() + 1, rows.size(), row.suite.problem.label(), spent()));
      }
      const std::vector<runtime::KernelSource> sources = sources_of({&row, 1});
      ahead.wait_for(sources);
      gpu.prepare(sources);
      compiling += clock.lap();
      try {
        if (!row.entries.empty() || all_peers) measure(row, gpu, peer.get());
      } catch (const runtime::KernelFault& fault) {
        throw runtime::KernelFault(row.suite.problem.label() + ": " + fault.what());
      } catch (const runtime::OutOfMemory& error) {
        row.entries.clear();
        row.skipped = error.what();
      }
      measuring += clock.lap();
      progress.clear();
      if (file) file->add(row);
      if (!json) print_row(row);
    }
    std::fprintf(stderr, "%s\n", spent().c_str());
    if (json) {
      print_as_json(rows, setting);
    } else {
      print_groups(rows);
    }
    return std::ranges::any_of(rows, &Row::failed) ? Status::fault : Status::success;
  }

  [[nodiscard]] Status run() const {
    const Stopwatch clock;
    if (candidates < 1) throw Error("--candidates must be at least 1");
    if (!csv.empty()) {
      std::error_code absent;
      if (std::filesystem::equivalent(csv, suite, absent)) throw Error("--csv " + csv + " would replace the suite");
      runtime::require_writable(csv);
    }
    std::vector<Row> rows = chosen_rows();
    if (list) return list_rows(std::move(rows));
    if (const std::string reason = runtime::why_no_gpu(); !reason.empty()) {
      throw Error("bench needs a GPU, but " + reason + "; --list shows the plans without one");
    }
    return time_rows(std::move(rows), runtime::current_gpu(), clock);
  }
};

const Register<Bench> registered({
    .name = "bench",
    .summary = "Time a suite of matrix products on the GPU, beside cuBLASLt",
    .examples = "heddle bench bench/suite.tsv\n"
                "heddle bench bench/suite.tsv --group square --group prefill --json\n"
                "heddle bench bench/suite.tsv --shape 4096x4096x4096 --candidates 8 --quick --csv plans.csv",
    .details = "Each result is verified first; a wrong one gives status 1. A time is the median of 7 replays of a\n"
               "CUDA graph, each after a rest, over buffers that overflow the L2. The peer is the fastest of\n"
               "cuBLASLt's top 8 choices. A ratio above 1 means that heddle is faster.",
});

}  // namespace
}  // namespace heddle::cli::bench
