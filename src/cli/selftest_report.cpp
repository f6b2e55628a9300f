#include "cli/selftest_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "checker/report.hpp"
#include "cli/json.hpp"
#include "ops/core/selftest_record.hpp"

namespace heddle::cli::selftest {
namespace {

constexpr int report_version = 1;
constexpr const char* case_format = "{:<10} {:<16} {:<8} {:>9} {:>9}  {}\n";

/// Cuts each line at its first path, other than the name of one of heddle's headers. All the rest of the line goes,
/// since a path may have spaces in it.
std::string without_paths(const std::string& message) {
  std::istringstream in(message);
  std::string kept;
  for (std::string line; std::getline(in, line);) {
    for (std::size_t slash = line.find('/'); slash != std::string::npos; slash = line.find('/', slash + 1)) {
      const std::size_t word = line.find_last_of(" '\"(", slash) + 1;
      if (line.compare(word, 7, "heddle/") != 0) line = line.substr(0, word) + "[path]";
    }
    kept += (kept.empty() ? "" : "\n") + line;
  }
  return kept;
}

Json json_of(const Result& result) {
  return {{"name", result.what.name},
          {"command", command_line(result.what)},
          {"plan", or_null(result.plan)},
          {"verdict", name_of(result.verdict)},
          {"error", result.error.empty() ? Json() : Json(without_paths(result.error))},
          {"worst_error", or_null(result.worst_error)},
          {"us", or_null(result.microseconds)},
          {"peer_us", or_null(result.peer_microseconds)}};
}

}  // namespace

Verdict FamilyResult::verdict() const {
  const auto failed = std::ranges::find_if(cases, [](const Result& each) { return each.verdict != Verdict::passed; });
  return failed == cases.end() ? Verdict::passed : failed->verdict;
}

std::string command_line(const Case& what) {
  std::string line = "heddle";
  for (const std::string& word : what.words)
    line += word.find_first_of("()*") == std::string::npos ? " " + word : " '" + word + "'";
  return line;
}

void print_machine(const Machine& machine) {
  const runtime::DeviceInfo& device = machine.device;
  fmt::print("device   {} (sm_{}, {} SMs)\n", device.name, device.arch, device.sm_count);
  fmt::print("software heddle {}, {}{}{}\n\n", ops::kernels_version(), machine.compiler,
             machine.driver ? ", a driver for " + *machine.driver : "", machine.peer ? ", " + *machine.peer : "");
  fmt::print(case_format, "family", "case", "verdict", "µs", "peer µs", "plan");
}

void print_case(const Result& result) {
  const auto time = [](std::optional<double> us) { return us ? fmt::format("{:.1f}", *us) : "-"; };
  fmt::print(case_format, result.what.family, result.what.name, name_of(result.verdict), time(result.microseconds),
             time(result.peer_microseconds), result.plan.value_or("-"));
  if (result.verdict != Verdict::passed && result.verdict != Verdict::skipped)
    fmt::print("    {}\n    {}\n", command_line(result.what), checker::replaced(result.error, "\n", "\n    "));
  std::fflush(stdout);
}

void print_families(const std::vector<FamilyResult>& families) {
  fmt::print("\n");
  for (const FamilyResult& family : families) {
    fmt::print("{:<10} {}: {} of {} cases passed{}\n", family.name,
               family.verdict() == Verdict::passed ? "passed" : "FAILED",
               std::ranges::count(family.cases, Verdict::passed, &Result::verdict), family.cases.size(),
               family.whole ? "" : ", and --case left out others");
  }
}

Json report_of(const Machine& machine, const std::vector<FamilyResult>& families) {
  const runtime::DeviceInfo& device = machine.device;
  Json report = {{"format", "heddle-selftest"},
                 {"version", report_version},
                 {"heddle", ops::kernels_version()},
                 {"device", device.name},
                 {"arch", fmt::format("sm_{}", device.arch)},
                 {"sms", device.sm_count},
                 {"emulated", device.emulated},
                 {"pdl", device.dependent_launch},
                 {"driver", or_null(machine.driver)},
                 {"compiler", machine.compiler},
                 {"peer", or_null(machine.peer)},
                 {"families", Json::array()}};
  for (const FamilyResult& family : families) {
    Json cases = Json::array();
    for (const Result& result : family.cases) cases.push_back(json_of(result));
    report["families"].push_back(
        {{"name", family.name}, {"verdict", name_of(family.verdict())}, {"whole", family.whole}, {"cases", cases}});
  }
  return report;
}

}  // namespace heddle::cli::selftest
