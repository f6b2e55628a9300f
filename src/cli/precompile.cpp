// heddle precompile: fills the kernel cache, so that a deployed program's first calls compile nothing.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "cli/device_choice.hpp"
#include "cli/json.hpp"
#include "cli/workload.hpp"
#include "ops/core/selftest_record.hpp"
#include "ops/core/tuning.hpp"
#include "runtime/cache.hpp"

namespace heddle::cli {
namespace {

/// The calls of one layer at each of a range of sizes.
struct Calls {
  harness::Range sizes;
  std::function<std::shared_ptr<const Operation>(std::int64_t size)> at;

  [[nodiscard]] std::int64_t count() const { return sizes.last - sizes.first + 1; }
};

/// Returns how many of the kernels were not there before.
std::ptrdiff_t fill_cache(const std::vector<runtime::KernelSource>& sources, runtime::Target target,
                          const std::string& folder) {
  if (!runtime::DiskCache::from_environment().can_store()) {
    throw Error("the kernel cache" + (folder.empty() ? "" : " in " + folder) +
                " is off, cannot be written, or can be written by others; see HEDDLE_CACHE_DIR and HEDDLE_CACHE_MB");
  }
  const auto is_cached = [&](const runtime::KernelSource& source) { return runtime::is_cached(source, target); };
  const std::ptrdiff_t missing = std::ssize(sources) - std::ranges::count_if(sources, is_cached);
  // Kernels that are already cached are requested too, so that a damaged entry is compiled again.
  std::vector<runtime::Compilation> compilations;
  compilations.reserve(sources.size());
  for (const runtime::KernelSource& source : sources) compilations.emplace_back(source, target, "precompile");
  Progress progress;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (missing > 0 && (progress.on_terminal() || i % 16 == 0))
      progress.show(fmt::format("compiling {} of {}", i + 1, sources.size()));
    std::ignore = compilations[i].result();
  }
  if (!std::ranges::all_of(sources, is_cached)) {
    throw Error("the cache in " + folder +
                " did not keep every kernel; raise HEDDLE_CACHE_MB, or make room on the disk");
  }
  return missing;
}

class Precompiler {
 public:
  void declare(Arguments& arguments) {
    arguments.add("--arch", arch_, "Plan for its flagship (default: this machine's GPU, or else an H100)")
        .choices({"sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121"});
    arguments.add("--sms", sms_, "The GPU's number of SMs, if it is not the flagship's").value("N");
    arguments.add("--bandwidth", bandwidth_, "The same for its peak memory bandwidth").value("GB/s");
    arguments.add("--candidates", candidates_, "Compile the planner's N best plans for each row").value("N");
    arguments.add_json(json_);
  }

  [[nodiscard]] Status run(const std::vector<Calls>& all) const {
    if (candidates_ < 1) throw Error("--candidates must be at least 1");
    const runtime::DeviceInfo info = device();
    std::int64_t problems = 0;
    for (const Calls& calls : all) problems += calls.count();
    const std::vector<runtime::KernelSource> sources = kernels_for(all, problems, info);
    const std::string compiler = runtime::compiler_version();
    const std::string folder = runtime::cache_folder().string();
    const std::ptrdiff_t compiled = fill_cache(sources, {info.arch}, folder);
    if (json_) {
      print_json({{"device", info.name},
                  {"arch", "sm_" + std::to_string(info.arch)},
                  {"sms", info.sm_count},
                  {"compiler", compiler},
                  {"cache", folder},
                  {"problems", problems},
                  {"kernels", sources.size()},
                  {"compiled", compiled}});
    } else {
      fmt::print("device   {} (sm_{}, {} SMs)\nkernels  {}, of which {} were already there\ncache    {}, for {}\n",
                 info.name, info.arch, info.sm_count, sources.size(), std::ssize(sources) - compiled, folder, compiler);
    }
    return Status::success;
  }

 private:
  [[nodiscard]] runtime::DeviceInfo device() const {
    runtime::DeviceInfo info = device_to_plan_for({.arch = arch_});
    info.sm_count = sms_.value_or(info.sm_count);
    if (sms_) info.cluster_counts.reset();
    info.memory_bytes_per_ns = bandwidth_.value_or(info.memory_bytes_per_ns);
    if (info.sm_count < 1 || info.sm_count > 4096) throw Error("--sms must be 1 to 4096");
    if (info.memory_bytes_per_ns < 1) throw Error("--bandwidth must be at least 1");
    return info;
  }

  /// The machine that gets the cache may have passed the self-test, which changes the planner's choices. So a flagship
  /// is planned for twice if the record has a pass for some GPU of its architecture.
  [[nodiscard]] std::vector<runtime::DeviceInfo> with_and_without_pass(const runtime::DeviceInfo& info) const {
    std::vector<runtime::DeviceInfo> devices = {info};
    if (arch_.empty()) return devices;
    for (const ops::SelftestPass& pass : ops::selftest_passes_in_use()) {
      if (pass.arch != info.arch || pass.family != "blackwell") continue;
      devices.emplace_back(info).name = pass.gpu;
      break;
    }
    return devices;
  }

  /// A layer's first call loads the stand-ins too, so a program would compile those if they were left out.
  [[nodiscard]] std::vector<runtime::KernelSource> kernels_for(const ops::Planner& planner,
                                                               const ops::Tuning& tuning) const {
    std::vector<runtime::KernelSource> sources = planner.stand_in_kernels();
    planner.best().add_kernels_to(sources);
    for (const ops::Plan& plan : tuning.find_all(planner)) plan.add_kernels_to(sources);
    if (candidates_ == 1) return sources;
    for (const ops::Candidate& each : planner.rank(ops::Search::quick, candidates_))
      planner.complete(each.text).add_kernels_to(sources);
    return sources;
  }

  [[nodiscard]] std::vector<runtime::KernelSource> kernels_for(const std::vector<Calls>& all, std::int64_t problems,
                                                               const runtime::DeviceInfo& info) const {
    const ops::Tuning tuning = ops::read_tuning(ops::tuning_path());
    const std::vector<runtime::DeviceInfo> devices = with_and_without_pass(info);
    std::vector<runtime::KernelSource> sources;
    std::unordered_set<std::string> seen;
    Progress progress;
    std::int64_t planned = 0;
    for (const Calls& calls : all) {
      for (std::int64_t size = calls.sizes.first; size <= calls.sizes.last; ++size) {
        if (++planned % (progress.on_terminal() ? 256 : 16384) == 0)
          progress.show(fmt::format("planning {} of {}", planned, problems));
        const std::shared_ptr<const Operation> operation = calls.at(size);
        try {
          for (const runtime::DeviceInfo& each : devices) {
            for (runtime::KernelSource& source : kernels_for(operation->planner(each), tuning)) {
              if (seen.insert(source.text).second) sources.push_back(std::move(source));
            }
          }
        } catch (const Error& error) {
          throw Error(operation->label() + ": " + error.what());
        }
      }
    }
    return sources;
  }

  std::string arch_;
  std::optional<int> sms_;
  std::optional<double> bandwidth_;
  int candidates_ = 1;
  bool json_ = false;
};

struct PrecompileSuite {
  Workload workload;
  Precompiler precompiler;

  void declare(Arguments& arguments) {
    workload.declare_with_variants(arguments);
    precompiler.declare(arguments);
  }

  [[nodiscard]] Status run() const {
    std::vector<Calls> all;
    for (const harness::SuiteRow& row : workload.read(harness::RangesOfM::allowed)) {
      all.push_back(
          {{row.first_m.value_or(row.problem.m), row.problem.m}, [this, problem = row.problem](std::int64_t m) mutable {
             problem.m = m;
             return workload.operation(problem);
           }});
    }
    return precompiler.run(all);
  }
};

struct PrecompileOperation {
  std::shared_ptr<OperationOptions> options;
  Precompiler precompiler = {};

  void declare(Arguments& arguments) {
    options->declare(arguments);
    precompiler.declare(arguments);
  }

  [[nodiscard]] Status run() const {
    std::string& shape = options->operands().front();
    const std::optional<harness::Range> range = harness::lower_case(shape).ends_with(".npy")
                                                    ? std::nullopt
                                                    : harness::take_range(shape, harness::RangesOfM::allowed);
    const std::string other_extents = shape.substr(std::min(shape.find_first_of("xX"), shape.size()));
    const auto at = [&](std::int64_t size) {
      if (range) shape = std::to_string(size) + other_extents;
      return options->read("");
    };
    return precompiler.run({{range.value_or(harness::Range{}), at}});
  }
};

const Register<PrecompileSuite> precompile_command({
    .name = "precompile",
    .summary = "Fill the kernel cache for deployment; needs no GPU",
    .examples = "heddle precompile bench/suite.tsv --group decode --arch sm_90\n"
                "heddle precompile 1-2048x4096x4096 --bias\n"
                "heddle precompile 16x6144x4096 --type e4m3 --a-scale one --b-scale one\n"
                "heddle precompile chain 1-2048x128x512x128 --activation relu\n"
                "heddle precompile shapes.csv --arch sm_90 --sms 114 --bandwidth 2000",
    .details =
        "M may be a range, FIRST-LAST. `heddle precompile gemm`, `chain`, `conv`, `grouped` and `moe` take that\n"
        "command's options.\n"
        "It compiles what calls would: the planner's choice, the stand-ins, and any plans in the tuning file for\n"
        "that architecture. Copy $HEDDLE_CACHE_DIR to the other machine, which needs the same heddle and NVRTC.",
});

}  // namespace

std::function<Status()> prepare_to_precompile(std::shared_ptr<OperationOptions> options, Arguments& arguments) {
  return prepared(PrecompileOperation{std::move(options)}, arguments);
}

}  // namespace heddle::cli
