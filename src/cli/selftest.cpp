// heddle selftest: verifies every family of kernels on the user's GPU, writes a report, and records what passed.
#include <fmt/format.h>

#include <algorithm>

#include "cli/json.hpp"
#include "cli/selftest_report.hpp"
#include "ops/core/selftest_record.hpp"
#include "runtime/environment.hpp"
#include "runtime/file.hpp"
#include "runtime/in_quotes.hpp"
#include "runtime/log.hpp"
#include "runtime/text.hpp"

namespace heddle::cli::selftest {
namespace {

/// The record that calls read. It has no path on the emulator, whose passes say nothing of a GPU.
class Record {
 public:
  /// Throws if the record could not be updated, so that the bad news comes before the long work.
  explicit Record(const Machine& machine) : machine_(machine) {
    if (!machine.device.emulated) path_ = ops::selftest_record_path();
    if (path_.empty()) return;
    if (runtime::environment("HEDDLE_SELFTEST").empty()) runtime::make_private_folder(path_.parent_path());
    try {
      ops::read_selftest_passes(path_);
      runtime::require_writable(path_);
    } catch (const Error& error) {
      throw Error(std::string(error.what()) + "; name another record in HEDDLE_SELFTEST, or set that to off");
    }
  }

  /// A failure to save is said at once and does not stop the test, whose report is still worth having.
  void save(const std::string& family, bool passed) {
    if (path_.empty()) return;
    try {
      ops::save_selftest_result(path_, {machine_.device.arch, machine_.device.name, family}, passed,
                                machine_.compiler + ", a driver for " + machine_.driver.value_or(""));
      changed_ = true;
    } catch (const Error& error) {
      runtime::print_line(fmt::format("error: the result of {} is not recorded: {}", family, error.what()));
      failed_ = true;
    }
  }

  [[nodiscard]] bool failed() const { return failed_; }

  [[nodiscard]] std::string in_words() const {
    if (machine_.device.emulated) return "none, since the emulator is not a GPU";
    if (path_.empty()) return "none; HEDDLE_SELFTEST can name one";
    return path_.string() + (changed_ ? "" : ", unchanged");
  }

 private:
  const Machine& machine_;
  std::filesystem::path path_;
  bool changed_ = false, failed_ = false;
};

struct Selftest {
  static constexpr int largest_size = 65536;

  DeviceOptions where = {.device = "gpu", .arch = ""};
  std::vector<std::string> families, names;
  std::string output = "heddle-selftest.json";
  int size = 4096, time_limit = 300;
  bool list = false, json = false;

  void declare(Arguments& arguments) {
    arguments.add("--family", families, "Only this family; may be repeated").choices(family_names());
    arguments.add("--case", names, "Only the cases of this name; may be repeated").value("NAME");
    arguments.add("-o,--output", output, "The report (default heddle-selftest.json)").value("FILE");
    arguments.add("--size", size, "Of the products timed beside cuBLASLt (default 4096); 0 leaves them out").value("N");
    arguments.add("--time-limit", time_limit, "For each run of a case, compiling included (default 300)").value("S");
    arguments.add("--list", list, "Only show the cases as commands; needs no GPU");
    where.declare(arguments);
    arguments.add_json(json);
  }

  /// The chosen cases, none of which has run yet.
  [[nodiscard]] std::vector<FamilyResult> choose(const runtime::DeviceInfo& device) const {
    const auto is_chosen = [](const std::vector<std::string>& chosen, const std::string& name) {
      return chosen.empty() || std::ranges::count(chosen, name) > 0;
    };
    std::vector<FamilyResult> chosen;
    std::vector<std::string> known;
    for (const Case& each : cases_for(device, size)) {
      if (!is_chosen(families, each.family)) continue;
      if (chosen.empty() || chosen.back().name != each.family) chosen.push_back({each.family});
      known.push_back(each.name);
      if (is_chosen(names, each.name)) {
        chosen.back().cases.push_back({each});
      } else if (!each.beside_peer) {
        chosen.back().whole = false;
      }
    }
    for (const std::string& family : families) {
      if (std::ranges::count(chosen, family, &FamilyResult::name) == 0)
        throw Error(fmt::format("{} is sm_{}, which cannot run the family {}", device.name, device.arch, family));
    }
    for (const std::string& name : names) {
      if (std::ranges::count(known, name) == 0)
        throw Error("no chosen family has a case " + in_quotes(name) +
                    " on this device; --list shows those that it has");
    }
    std::erase_if(chosen, [](const FamilyResult& family) { return family.cases.empty(); });
    return chosen;
  }

  void print_list() const {
    runtime::DeviceInfo device = device_to_plan_for({.arch = where.arch});
    if (where.device == "emulator") device = DeviceChoice(where).info();
    Json cases = Json::array();
    for (const FamilyResult& family : choose(device)) {
      for (const Result& each : family.cases) {
        const Case& what = each.what;
        cases.push_back({{"family", what.family}, {"name", what.name}, {"command", command_line(what)}});
        if (!json) fmt::print("{:<10} {:<16} {}\n", what.family, what.name, command_line(what));
      }
    }
    if (json) print_json({{"heddle", ops::kernels_version()}, {"device", device.name}, {"cases", cases}});
  }

  void run_family(FamilyResult& family, const Machine& machine, Record& record) const {
    Progress progress;
    bool has_hung = false;
    for (Result& result : family.cases) {
      // Each further hang would cost the whole time limit.
      if (has_hung) {
        result.error = "an earlier case of the family hung";
      } else {
        // The table is its own progress report, unless it is held back or the terminal would sit still.
        if (json || progress.on_terminal()) progress.show(family.name + " " + result.what.name);
        result = run_case(result.what, machine, time_limit);
        progress.clear();
        has_hung = result.verdict == Verdict::hung;
        // An earlier pass is withdrawn at once, since the user may interrupt a test that is going badly.
        if (result.verdict != Verdict::passed) record.save(family.name, false);
      }
      if (!json) print_case(result);
    }
    if (family.whole && family.verdict() == Verdict::passed) record.save(family.name, true);
  }

  [[nodiscard]] static Status status_of(const std::vector<FamilyResult>& results, const Record& record) {
    Status status = record.failed() ? Status::bad_input : Status::success;
    for (const FamilyResult& family : results) {
      for (const Result& result : family.cases) {
        if (result.verdict == Verdict::passed) continue;
        if (result.verdict != Verdict::error) return Status::fault;
        status = Status::bad_input;
      }
    }
    return status;
  }

  [[nodiscard]] Status run() const {
    if (size < 0 || size > largest_size || size % 16 != 0)
      throw Error(fmt::format("--size must be a multiple of 16 from 0 to {}", largest_size));
    if (time_limit < 1) throw Error("--time-limit must be at least 1");
    if (list) {
      print_list();
      return Status::success;
    }
    runtime::require_writable(output);
    const Machine machine = find_machine(where, size > 0);
    std::vector<FamilyResult> results = choose(machine.device);
    Record record(machine);
    if (!json) print_machine(machine);
    for (FamilyResult& family : results) run_family(family, machine, record);

    const Json report = report_of(machine, results);
    if (json) {
      print_json(report);
    } else {
      print_families(results);
      fmt::print("\nrecord   {}\n", record.in_words());
    }
    std::fflush(stdout);
    runtime::write_file(output, {report.dump(1, ' ', false, Json::error_handler_t::replace), "\n"});
    if (!json) fmt::print("report   {}\n", output);
    return status_of(results, record);
  }
};

const Register<Selftest> selftest_command({
    .name = "selftest",
    .summary = "Verify every family of kernels on this GPU, and write a report to send in",
    .examples = "heddle selftest\n"
                "heddle selftest --family ampere --family chain -o report.json\n"
                "heddle selftest --family ampere --case split-k --device emulator --arch sm_89\n"
                "heddle selftest --list --arch sm_100",
    .details =
        "It needs a GPU unless --device says otherwise. Each case runs in a child process, first with kernels\n"
        "that trap after 5 s in a wait. Once the family blackwell has passed on a model of GPU, calls there use\n"
        "it by default. Status 1 means that a case was wrong, faulted, crashed or hung, and 2 that one could\n"
        "not run.",
});

}  // namespace
}  // namespace heddle::cli::selftest
