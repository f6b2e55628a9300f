#include "cli/selftest_run.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "cli/child_process.hpp"
#include "cli/json.hpp"
#include "cli/program.hpp"
#include "harness/baseline.hpp"
#include "runtime/driver.hpp"

namespace heddle::cli::selftest {
namespace {

constexpr std::string_view error_prefix = "heddle: error: ";

/// What heddle said went wrong: its own message, and what compilers and device assertions say of its headers. Other
/// libraries' lines are left out, since they may name the host.
std::string complaint_of(const ChildResult& child) {
  constexpr int most_lines = 8;
  std::istringstream in(child.errors);
  std::string complaint;
  int lines = 0;
  for (std::string line; lines < most_lines && std::getline(in, line);) {
    if (line.starts_with(error_prefix)) {
      line.erase(0, error_prefix.size());
    } else if (!line.starts_with("heddle/")) {
      continue;
    }
    complaint += (lines++ == 0 ? "" : "\n") + line;
  }
  return complaint;
}

struct Failure {
  Verdict verdict;
  std::string error;
};

/// For a child that printed no result.
Failure failure_of(const ChildResult& child, int most_seconds) {
  if (child.timed_out) return {Verdict::hung, fmt::format("it was killed after {} s", most_seconds)};
  if (const int signal = child.exit.signal; signal != 0)
    return {Verdict::crashed, fmt::format("it ended by signal {} ({})", signal, strsignal(signal))};
  const std::string complaint = complaint_of(child);
  if (complaint.empty()) return {Verdict::crashed, fmt::format("it ended with status {}", child.exit.status)};
  return {child.exit.status == static_cast<int>(Status::fault) ? Verdict::fault : Verdict::error, complaint};
}

/// The object that the child printed last, or null if it did not end as a command does.
Json answer_of(const ChildResult& child) {
  if (child.timed_out || child.exit.signal != 0 || child.exit.status > static_cast<int>(Status::fault)) return {};
  const std::size_t line_before = child.output.rfind("\n{");
  const Json answer =
      Json::parse(child.output.substr(line_before == std::string::npos ? 0 : line_before), nullptr, false);
  return answer.is_object() ? answer : Json();
}

template <class T>
std::optional<T> field(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? std::nullopt : std::optional(found->get<T>());
}

/// Runs a command with --json. A case must mean the same on every machine, so no file may change its plan.
ChildResult run_command(std::vector<std::string> words, bool bounded_waits, int most_seconds) {
  words.emplace_back("--json");
  return run_in_child(
      [&] {
        setenv("HEDDLE_DEBUG", bounded_waits ? "1" : "0", 1);
        setenv("HEDDLE_TUNING", "off", 1);
        setenv("HEDDLE_SELFTEST", "off", 1);
        return run_program(words);
      },
      most_seconds);
}

std::vector<std::string> with_device(std::vector<std::string> words, const runtime::DeviceInfo& device) {
  words.insert(words.end(), {"--device", device.emulated ? "emulator" : "gpu"});
  if (device.emulated) words.insert(words.end(), {"--arch", fmt::format("sm_{}", device.arch)});
  return words;
}

/// `answer` is that of an operation's command, or a row of the benchmark's.
std::optional<Failure> failure_in(const Json& answer) {
  if (const Json faults = answer.value("faults", Json::array()); !faults.empty()) {
    return Failure{Verdict::fault, fmt::format("{}:{}: {}: {}", faults[0].value("file", ""), faults[0].value("line", 0),
                                               faults[0].value("kind", ""), faults[0].value("message", ""))};
  }
  const std::string trouble = answer.value("wrong", answer.value("error", answer.value("skipped", "")));
  const std::optional<bool> correct = field<bool>(answer, "correct");
  if (correct == false) return Failure{Verdict::wrong, trouble};
  if (!correct || !trouble.empty()) return Failure{Verdict::error, trouble};
  return std::nullopt;
}

/// Sets the verdict, and what else the child told. Gives its answer if it passed.
std::optional<Json> judge(Result& result, const ChildResult& child, int most_seconds) {
  Json answer = answer_of(child);
  if (answer.contains("rows")) answer = Json(answer["rows"][0]);
  const std::optional<Failure> failure = answer.is_null() ? failure_of(child, most_seconds) : failure_in(answer);
  if (const auto plan = field<std::string>(answer, "plan")) result.plan = plan;
  if (const auto worst = field<double>(answer, "worst_error")) result.worst_error = worst;
  result.verdict = failure ? failure->verdict : Verdict::passed;
  result.error = failure ? failure->error : "";
  return failure ? std::nullopt : std::optional<Json>(std::in_place, std::move(answer));
}

Json ask_child(const std::function<Json()>& question) {
  constexpr int most_seconds = 120;
  const ChildResult child = run_in_child(
      [&] {
        print_json(question());
        return Status::success;
      },
      most_seconds);
  Json answer = answer_of(child);
  if (!answer.is_null()) return answer;
  const Failure failure = failure_of(child, most_seconds);
  throw Error((failure.verdict == Verdict::error ? "" : "cannot open the device: ") + failure.error,
              ErrorKind::environment);
}

/// Loading cuBLASLt has a child of its own, so that no failure of that library stops the test.
std::optional<std::string> find_peer() try {
  const auto name = [] { return Json{{"peer", harness::Baseline(runtime::current_gpu()).name()}}; };
  return ask_child(name).value("peer", "");
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

const char* name_of(Verdict verdict) {
  constexpr std::array names = {"passed", "wrong", "fault", "crashed", "hung", "error", "skipped"};
  return names.at(static_cast<std::size_t>(verdict));
}

Machine find_machine(const DeviceOptions& where, bool wants_peer) {
  const Json found = ask_child([&] {
    const runtime::DeviceInfo info = DeviceChoice(where).info();
    return Json{{"name", info.name},
                {"arch", info.arch},
                {"sms", info.sm_count},
                {"emulated", info.emulated},
                {"pdl", info.dependent_launch},
                {"compiler", runtime::compiler_version()},
                {"driver", info.emulated ? 0 : runtime::cuda::driver_version()}};
  });
  Machine machine = {.device = {.name = found["name"],
                                .arch = found["arch"],
                                .sm_count = found["sms"],
                                .emulated = found["emulated"],
                                .dependent_launch = found["pdl"]},
                     .compiler = found["compiler"]};
  if (machine.device.emulated) return machine;
  const int driver = found["driver"];
  machine.driver = fmt::format("CUDA {}.{}", driver / 1000, driver % 1000 / 10);
  if (wants_peer) machine.peer = find_peer();
  return machine;
}

Result run_case(const Case& what, const Machine& machine, int most_seconds) {
  Result result{what};
  const auto attempt = [&](const std::vector<std::string>& words, bool bounded_waits) {
    return judge(result, run_command(words, bounded_waits, most_seconds), most_seconds);
  };
  std::vector<std::string> words = with_device(what.words, machine.device);
  if (!attempt(words, true)) {
    if (result.plan) return result;
    // A child that faulted or was killed has not said which plan it took.
    words.emplace_back("--explain");
    result.plan = field<std::string>(answer_of(run_command(words, true, most_seconds)), "plan");
    return result;
  }
  if (machine.device.emulated) return result;

  if (what.beside_peer) {
    words = what.words;
    words[0] = "bench";
    words.insert(words.end(), {"--spacing", "foreign-kernel"});
    if (!machine.peer) words.emplace_back("--no-peer");
  }
  if (const std::optional<Json> timed = attempt(words, false)) {
    result.microseconds = field<double>(*timed, "us");
    result.peer_microseconds = field<double>(*timed, "peer_us");
  } else {
    result.error = "after a pass with bounded waits: " + result.error;
  }
  return result;
}

}  // namespace heddle::cli::selftest
