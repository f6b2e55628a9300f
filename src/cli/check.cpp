// heddle check: runs a CUDA program against the stand-in runtime, or one kernel by itself, on the emulator, and
// reports.
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "cli/check_kernel.hpp"
#include "cli/check_report.hpp"
#include "cli/check_selection.hpp"
#include "cli/command.hpp"
#include "emulator/cudart/protocol.hpp"
#include "heddle/layout/error.hpp"
#include "runtime/file.hpp"

namespace heddle::cli {
namespace {

namespace fs = std::filesystem;

struct Check {
  std::string source;
  std::string report_file, sarif_file;
  std::vector<std::string> suppression_files;
  std::string arch;
  std::vector<std::string> program_arguments;
  std::vector<std::string> nvcc_flags;
  std::optional<int> sm_count;
  KernelOptions kernel;
  SelectionOptions selection;
  bool no_races = false;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments
        .add("PROGRAM.cu", source, "A CUDA program, as source or as an executable, or a .ptx or .cu file of kernels")
        .required();
    arguments.add("--report", report_file, "Write the full report as JSON").value("F.json");
    arguments.add("--sarif", sarif_file, "Write the faults and warnings as SARIF, for code review").value("F.sarif");
    arguments.add("--suppressions", suppression_files, "A file of findings to set aside; may be repeated").value("F");
    arguments.add("--arg", program_arguments, "An argument for the program or the kernel; may be repeated")
        .value("TEXT");
    arguments.add("--arch", arch, "Overrides nvcc's -arch; with neither, sm_90a")
        .choices({"sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_103", "sm_103a", "sm_120",
                  "sm_120a", "sm_121", "sm_121a"});
    arguments.add("--sm-count", sm_count, "SMs of the emulated device; few make a persistent kernel loop").value("N");
    arguments.add("--no-races", no_races, "Run faster: do not look for races or uninitialised reads");
    selection.declare(arguments);
    kernel.declare(arguments);
    arguments.add_json(json);
    arguments.add_trailing(nvcc_flags);
  }

  void validate() const {
    if (access(source.c_str(), R_OK) != 0) throw Error(fmt::format("cannot read {}: {}", source, std::strerror(errno)));
    if (!fs::is_regular_file(source)) throw Error(source + " is not a file");
    if (sm_count && (*sm_count < 1 || *sm_count > checker::most_sms))
      throw Error(fmt::format("--sm-count must be from 1 to {}", checker::most_sms));
    selection.validate();
    validate_output("--report", report_file);
    validate_output("--sarif", sarif_file);
    if (!sarif_file.empty() && fs::weakly_canonical(fs::absolute(sarif_file)) ==
                                   fs::weakly_canonical(fs::absolute(report_file.empty() ? "." : report_file)))
      throw Error("--report and --sarif name the same file");
  }

  void validate_output(const char* option, const std::string& file) const {
    if (file.empty()) return;
    std::vector<std::string> inputs = suppression_files;
    inputs.push_back(source);
    if (kernel.any()) inputs.insert(inputs.end(), program_arguments.begin(), program_arguments.end());
    for (const std::string& input : inputs) {
      if (std::error_code ignored; fs::equivalent(file, input, ignored))
        throw Error(fmt::format("{} would overwrite {}", option, input));
    }
    runtime::require_writable(file);
  }

  [[nodiscard]] checker::Report run_program(const BuiltProgram& program) const {
    const fs::path file = program.folder / "report.json";
    checker::Process process{.words = {program.file},
                             .variables = {fmt::format("{}={}", cudart::report_variable, file.string()),
                                           fmt::format("{}={}", cudart::arch_variable, program.arch),
                                           fmt::format("{}={}", cudart::sm_count_variable, sm_count.value_or(0)),
                                           fmt::format("{}={:d}", cudart::checks_variable, !no_races)},
                             .output_to_standard_error = json};
    process.variables.push_back(fmt::format("{}=1", cudart::per_process_variable));
    process.variables.insert(process.variables.end(), program.variables.begin(), program.variables.end());
    std::ranges::copy(selection.variables(), std::back_inserter(process.variables));
    process.words.insert(process.words.end(), program_arguments.begin(), program_arguments.end());
    return read_report(file, program, run_process(process));
  }

  [[nodiscard]] checker::Report check_program(const std::vector<checker::Suppression>& suppressions) const {
    const checker::TemporaryFolder folder;
    checker::Report report = run_program(build_for_emulator(source, nvcc_flags, arch, folder.path()));
    report.races_checked = !no_races;
    checker::triage(report, suppressions);
    return report;
  }

  [[nodiscard]] checker::Report check_kernel(const std::vector<checker::Suppression>& suppressions) const {
    return selection.run({.arch = arch.empty() ? 90 : std::stoi(arch.substr(3)),
                          .sm_count = sm_count.value_or(0),
                          .checks = !no_races,
                          .print = [this](std::string_view text) { fmt::print(json ? stderr : stdout, "{}", text); }},
                         suppressions, [this](checker::Checker& checker) {
                           kernel.launch(checker, {.file = source, .flags = nvcc_flags}, program_arguments);
                         });
  }

  [[nodiscard]] Status run() const {
    validate();
    const auto suppressions = checker::read_suppressions({suppression_files.begin(), suppression_files.end()});
    const bool is_kernel = kernel.any() || fs::path(source).extension() == ".ptx";
    const checker::Report report = is_kernel ? check_kernel(suppressions) : check_program(suppressions);
    selection.require_a_match(report);
    if (!report_file.empty()) runtime::write_file(report_file, {checker::to_json(report), "\n"});
    if (!sarif_file.empty()) runtime::write_file(sarif_file, {checker::to_sarif(report, fs::current_path()), "\n"});
    std::fflush(stdout);
    if (json) {
      fmt::print("{}\n", checker::to_json(report));
    } else {
      fmt::print(stderr, "{}", checker::summary_of(report));
    }
    return report.passed() ? Status::success : Status::fault;
  }
};

const Register<Check> check_command({
    .name = "check",
    .summary = "Run a CUDA program on the CPU, and find its races and bank conflicts",
    .examples = "heddle check program.cu\n"
                "heddle check ./program\n"
                "heddle check program.cu --report report.json -- -arch=sm_80 -DTILE=64 -Iinclude\n"
                "heddle check program.cu --arg 1024 --arg=--verbose\n"
                "heddle check benchmark.cu --kernel sgemm --max-repeats 2 --sample-blocks 16\n"
                "heddle check program.cu --suppressions known.txt --sarif heddle.sarif\n"
                "heddle check kernel.ptx --grid 4 --block 256 --arg x.npy --arg f32:1024 --arg 1024",
    .details =
        "Everything after -- goes to nvcc. The language is C++20, and heddle's headers are on the include path.\n"
        "The program's output passes through (to standard error with --json); the summary goes to standard error.\n"
        "A kernel's --arg is a number, a .npy file, or an array of zeros such as f32:1024 or bf16:64x64.\n"
        "The status is 1 after a fault, or if the program itself fails.",
});

}  // namespace
}  // namespace heddle::cli
