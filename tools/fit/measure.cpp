// Times plans on a GPU, for the fit: `fit_measure [OPTIONS] < shapes.tsv > timings.tsv`. See README.md beside this
// file.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <deque>
#include <iostream>
#include <random>
#include <set>

#include "harness/kernels.hpp"
#include "harness/quantized.hpp"
#include "harness/timer.hpp"
#include "harness/verify.hpp"
#include "shape.hpp"

namespace heddle::fit {
namespace {

struct Options {
  std::size_t plans = 20;
  double seconds = HUGE_VAL;
  bool back_to_back = false;
  bool only_list = false;
  harness::Protocol protocol = {"fit", 3, 6, 0};
};

struct Row {
  std::string words;
  Shape shape;
  std::vector<ops::Plan> plans = {};
};

/// A plan's text without the numbers, which tells plans of different kinds apart.
std::string kind_of(const std::string& text) {
  std::string kind;
  for (const char* word :
       {"ampere", "swap", "repack", "cluster=1x2", "cluster=2x1", "cluster=2", "cluster_k", "combs", "pingpong",
        "slices", "splits", "stream", "im2col=0", "shared", "keep=7", "tma_epilogue", "strip=32"})
    kind += text.find(word) != std::string::npos ? 'y' : 'n';
  return kind;
}

/// The model's favourites, then the best of each other kind, and then a sample of the rest that leans to the better
/// ones. Without the last two, a fit would never learn about the plans that the model underrates.
std::vector<std::string> choose_plans(const ops::Planner& planner, std::size_t count, std::mt19937& random) {
  std::vector<ops::Candidate> ranked = planner.rank(ops::Search::exhaustive);
  std::erase_if(ranked, [](const ops::Candidate& candidate) { return candidate.text == "gemms"; });
  std::vector<std::string> texts;
  const auto add = [&](const std::string& text) {
    if (texts.size() < count && std::ranges::count(texts, text) == 0) texts.push_back(text);
  };
  if (const std::string best = planner.best().text; best != "gemms") add(best);
  for (std::size_t i = 0; i < std::min(count / 4, ranked.size()); ++i) add(ranked[i].text);
  std::set<std::string> kinds;
  for (const ops::Candidate& candidate : ranked) {
    const bool is_plausible = candidate.predicted_us < 1.25 * ranked.front().predicted_us;
    if (kinds.insert(kind_of(candidate.text)).second && is_plausible && 3 * texts.size() < 2 * count)
      add(candidate.text);
  }
  std::exponential_distribution<double> place(1.0 / (2.0 * static_cast<double>(count)));
  for (std::size_t tries = 0; tries < 20 * count && !ranked.empty(); ++tries)
    add(ranked[static_cast<std::size_t>(place(random)) % ranked.size()].text);
  return texts;
}

/// A line is a shape's words, and after a tab perhaps the plans to time, with spaces between them.
Row read_row(const std::string& line, const runtime::DeviceInfo& device, const Options& options, std::mt19937& random) {
  const std::string words = line.substr(0, line.find('\t'));
  Row row{words, Shape(words)};
  row.shape.with_placeholder_call([&](AnyCall any) {
    const ops::Planner planner = std::visit([&](auto call) { return planner_for(describe(*call), device); }, any);
    std::istringstream given(line.substr(words.size()));
    std::vector<std::string> texts(std::istream_iterator<std::string>(given), {});
    if (texts.empty()) texts = choose_plans(planner, options.plans, random);
    for (const std::string& text : texts) row.plans.push_back(text == "best" ? planner.best() : planner.complete(text));
  });
  return row;
}

/// The matrices of one shape, in so many copies that no run finds its operands in L2.
class Buffers {
 public:
  Buffers(runtime::Device& gpu, const Row& row) {
    std::size_t bytes = 0, workspace_bytes = 0;
    for (const harness::MatrixShape& matrix : row.shape.matrices()) bytes += matrix.bytes();
    copies = static_cast<int>(std::clamp<std::size_t>(2 * gpu.info().l2_bytes / bytes + 1, 2, 256));
    for (const harness::MatrixShape& matrix : row.shape.matrices())
      matrices.emplace_back(gpu, matrix, copies).randomize(matrices.size());
    if (const auto& weight = row.shape.packed()) {
      const std::vector<std::int32_t> words = harness::random_packed(*weight, 1);
      for (int copy = 0; copy < copies; ++copy) gpu.upload(matrices[2].view(copy).data, words.data(), 4 * words.size());
    }
    if (const std::vector<std::int32_t> indices = row.shape.indices(); !indices.empty()) {
      for (int copy = 0; copy < copies; ++copy)
        gpu.upload(matrices.back().view(copy).data, indices.data(), 4 * indices.size());
    }
    for (const ops::Plan& plan : row.plans) workspace_bytes = std::max(workspace_bytes, plan.workspace_bytes());
    workspace = runtime::Buffer(gpu, workspace_bytes);
  }

  [[nodiscard]] std::vector<MatrixView> views(int copy) const {
    std::vector<MatrixView> all;
    all.reserve(matrices.size());
    for (const harness::DeviceMatrix& matrix : matrices) all.push_back(matrix.view(copy));
    return all;
  }

  int copies = 0;
  std::deque<harness::DeviceMatrix> matrices;
  runtime::Buffer workspace;
};

void measure(runtime::Device& gpu, const Row& row, const Options& options) {
  const Buffers buffers(gpu, row);
  const harness::Timer timer(options.protocol);
  std::optional<harness::Verifier> verifier;
  if (row.shape.is_plain_product())
    verifier.emplace(gpu, buffers.matrices[1].view(), buffers.matrices[2].view(), buffers.matrices[0], GemmOptions{});

  std::vector<harness::Timer::Recording> recordings;
  for (const ops::Plan& plan : row.plans) {
    ops::LoadedPlan loaded{plan};
    loaded.load(gpu);
    const harness::Work work = [&](int copy, Stream stream) {
      const Workspace workspace{buffers.workspace.data(), buffers.workspace.size()};
      row.shape.with_call(buffers.views(copy), workspace, stream, [&](AnyCall any) {
        std::visit([&](auto call) { loaded.run(gpu, call, stream, workspace); }, any);
      });
    };
    if (const auto verdict = verifier ? verifier->verify([&] { work(0, nullptr); }) : harness::Verdict{};
        !verdict.correct())
      throw Error(row.words + ", " + plan.text + ": " + verdict.fault, ErrorKind::kernel_fault);
    recordings.push_back(timer.record(work, buffers.copies, harness::Spacing::foreign_kernel));
    if (options.back_to_back) recordings.push_back(timer.record(work, buffers.copies, harness::Spacing::back_to_back));
  }
  for (int round = 0; round < options.protocol.rounds; ++round) {
    for (harness::Timer::Recording& recording : recordings) timer.measure(recording);
  }
  auto recording = recordings.begin();
  for (const ops::Plan& plan : row.plans) {
    fmt::print("{}\t{}\t{:.2f}", row.words, plan.text, recording++->median());
    if (options.back_to_back) fmt::print("\t{:.2f}", recording++->median());
    fmt::print("\n");
  }
  std::fflush(stdout);
}

int run(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  runtime::Device* const gpu = options.only_list ? nullptr : &runtime::current_gpu();
  const runtime::DeviceInfo device = gpu != nullptr ? gpu->info() : runtime::nominal_device();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same model should give the same plans.
  std::vector<Row> rows;
  std::set<std::string> kernels;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    for (const ops::Plan& plan : rows.emplace_back(read_row(line, device, options, random)).plans) {
      for (const ops::Launch& launch : plan.launches) {
        if (kernels.insert(launch.source.text).second && gpu != nullptr) gpu->prepare_in_background(launch.source);
      }
      if (gpu == nullptr) fmt::print("{}\t{}\t{:.2f}\n", rows.back().words, plan.text, plan.predicted_us);
    }
  }
  fmt::print(stderr, "{} shapes need {} kernels on {}\n", rows.size(), kernels.size(), device.name);
  int status = 0;
  for (const Row& row : rows) {
    if (gpu == nullptr || std::chrono::steady_clock::now() - start > std::chrono::duration<double>(options.seconds))
      break;
    try {
      measure(*gpu, row, options);
    } catch (const Error& error) {
      fmt::print(stderr, "fit_measure: {}\n", error.what());
      status = 1;
    }
  }
  return status;
}

}  // namespace
}  // namespace heddle::fit

int main(int argc, char** argv) try {
  heddle::fit::Options options;
  CLI::App app("Times plans for the shapes on standard input, with another library's kernel before each call");
  app.add_option("--plans", options.plans, "How many to time for each shape");
  app.add_option("--rounds", options.protocol.rounds, "How many replays to take the median of")
      ->check(CLI::PositiveNumber);
  app.add_option("--rest", options.protocol.rest_ms, "The milliseconds before each");
  app.add_option("--seconds", options.seconds, "Start no shape after so long");
  app.add_flag("--back-to-back", options.back_to_back, "Add a column of times with nothing between the calls");
  app.add_flag("--list", options.only_list,
               "Only list the plans for an H100, with their predicted times; needs no GPU");
  CLI11_PARSE(app, argc, argv);
  return heddle::fit::run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fit_measure: %s\n", error.what());
  return 2;
}
