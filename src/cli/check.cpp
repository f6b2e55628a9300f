// heddle check: builds a CUDA program against the stand-in runtime, runs it on the emulator, and reports.
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "cli/check_report.hpp"
#include "cli/command.hpp"
#include "emulator/cudart/protocol.hpp"
#include "heddle/layout/error.hpp"
#include "runtime/environment.hpp"
#include "runtime/file.hpp"

namespace heddle::cli {
namespace {

namespace fs = std::filesystem;

struct Check {
  std::string source;
  std::string report_file;
  std::string arch;
  std::vector<std::string> program_arguments;
  std::vector<std::string> nvcc_flags;
  std::optional<int> sm_count;
  bool no_races = false;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments.add("PROGRAM.cu", source, "A CUDA program with its own main").required();
    arguments.add("--report", report_file, "Write the full report as JSON").value("F.json");
    arguments.add("--arg", program_arguments, "An argument for the program; may be repeated").value("TEXT");
    arguments.add("--arch", arch, "Overrides nvcc's -arch; with neither, sm_90a")
        .choices({"sm_80", "sm_86", "sm_89", "sm_90", "sm_90a"});
    arguments.add("--sm-count", sm_count, "SMs of the emulated device; few make a persistent kernel loop").value("N");
    arguments.add("--no-races", no_races, "Run faster: do not look for races or uninitialised reads");
    arguments.add_json(json);
    arguments.add_trailing(nvcc_flags);
  }

  void validate() const {
    if (access(source.c_str(), R_OK) != 0) throw Error(fmt::format("cannot read {}: {}", source, std::strerror(errno)));
    if (!fs::is_regular_file(source)) throw Error(source + " is not a file");
    if (sm_count && (*sm_count < 1 || *sm_count > 1024)) throw Error("--sm-count must be from 1 to 1024");
    if (report_file.empty()) return;
    if (fs::exists(report_file) && fs::equivalent(report_file, source))
      throw Error("--report would overwrite " + source);
    runtime::require_writable(report_file);
  }

  [[nodiscard]] Json run_program(const BuiltProgram& program) const {
    const fs::path folder = program.file.parent_path();
    const fs::path file = folder / "report.json";
    const std::string libraries = runtime::environment("LD_LIBRARY_PATH");
    Process process{.words = {program.file},
                    .variables = {"LD_LIBRARY_PATH=" + folder.string() + (libraries.empty() ? "" : ":" + libraries),
                                  fmt::format("{}={}", cudart::report_variable, file.string()),
                                  fmt::format("{}={}", cudart::arch_variable, program.arch),
                                  fmt::format("{}={}", cudart::sm_count_variable, sm_count.value_or(0)),
                                  fmt::format("{}={:d}", cudart::checks_variable, !no_races)},
                    .output_to_standard_error = json};
    process.words.insert(process.words.end(), program_arguments.begin(), program_arguments.end());
    return read_report(file, program, run_process(process));
  }

  [[nodiscard]] Status run() const {
    validate();
    const TemporaryFolder folder;
    Json report = run_program(build_for_emulator(source, nvcc_flags, arch, folder.path()));
    if (report.contains("error")) throw Error(report["error"].get<std::string>());
    report["races_checked"] = !no_races;
    if (!report_file.empty()) runtime::write_file(report_file, {to_text(report), "\n"});
    if (json) {
      print_json(report);
    } else {
      fmt::print(stderr, "{}", summary_of(report));
    }
    return report["faults"].empty() && report["exit_status"] == 0 ? Status::success : Status::fault;
  }
};

const Register<Check> check_command({
    .name = "check",
    .summary = "Run a CUDA program on the CPU, and find its races and bank conflicts",
    .examples = "heddle check program.cu\n"
                "heddle check program.cu --report report.json -- -arch=sm_80 -DTILE=64 -Iinclude\n"
                "heddle check program.cu --arg 1024 --arg=--verbose",
    .details =
        "Everything after -- goes to nvcc. The language is C++20, and heddle's headers are on the include path.\n"
        "The program's output passes through (to standard error with --json); the summary goes to standard error.\n"
        "The status is 1 after a fault, or if the program itself fails.",
});

}  // namespace
}  // namespace heddle::cli
