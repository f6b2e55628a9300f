// Reading, searching and updating the tuning file.
#include "ops/tuning.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

#include "runtime/cache.hpp"
#include "runtime/environment.hpp"
#include "runtime/file.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::ops {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "heddle-tuning ";
constexpr std::string_view version = "1";

template <class Enum>
std::string word(Enum value, std::initializer_list<const char*> words) {
  return words.begin()[static_cast<int>(value)];
}

std::string storage(Type type, Order order) { return name(type) + word(order, {",row", ",col", ",strided"}); }

std::string operand_key(const OperandForm& operand, Order order) {
  return storage(operand.type, order) +
         (operand.alignment == 16 ? "" : ",aligned:" + std::to_string(operand.alignment)) +
         (operand.batched ? ",batched" : "");
}

std::string trimmed(const std::string& words) {
  const std::size_t first = words.find_first_not_of(" \t\r");
  return first == std::string::npos ? "" : words.substr(first, words.find_last_not_of(" \t\r") + 1 - first);
}

// Those after the heading.
std::vector<std::string> lines_of(const fs::path& path) {
  std::error_code error;
  if (fs::status(path, error).type() == fs::file_type::not_found) return {};
  // Opening a pipe would wait for ever.
  if (!error && !fs::is_regular_file(path, error)) throw Error(path.string() + " is not a regular file");
  std::string bytes = runtime::read_file(path, largest_tuning_bytes);
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  std::ranges::replace(bytes, '\r', '\n');
  std::istringstream in(bytes);
  std::vector<std::string> lines;
  for (std::string line; std::getline(in, line);) {
    if (line = trimmed(line); !line.empty()) lines.push_back(line);
  }
  if (lines.empty()) return lines;
  if (!lines[0].starts_with(magic)) throw Error(path.string() + " is not a tuning file");
  if (const std::string found = lines[0].substr(magic.size()); found != version) {
    throw Error(path.string() + " is a tuning file of version " + in_quotes(found) + ", and this heddle has version " +
                std::string(version));
  }
  lines.erase(lines.begin());
  return lines;
}

// The note comes last, so a line that was cut short within its plan is not taken for another plan.
std::optional<TunedEntry> parse_entry(const std::string& line) {
  std::istringstream in(line);
  TunedEntry entry;
  for (std::string* field : {&entry.gpu, &entry.problem, &entry.plan, &entry.note}) {
    if (!std::getline(in, *field, '\t')) return std::nullopt;
    *field = trimmed(*field);
  }
  return entry;
}

std::optional<GemmPlan> legal_plan(const TunedEntry& entry, const GemmProblem& problem,
                                   const runtime::DeviceInfo& device) try {
  return parse_plan(entry.plan, problem, device);
} catch (const Error&) {
  return std::nullopt;
}

// The file itself is replaced at each change, so writers take turns on its folder. Not every file system can do that.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    while (descriptor_ >= 0 && flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
};

}  // namespace

std::string gpu_key(const runtime::DeviceInfo& device) {
  return trimmed("sm_" + std::to_string(device.arch) + " " + std::to_string(device.sm_count) + " SMs " + device.name);
}

std::optional<std::string> problem_key(const GemmProblem& problem) {
  if (problem.empty() || problem.sum_order == SumOrder::batch_invariant || problem.formula != nullptr ||
      problem.mapped())
    return std::nullopt;
  const LinearForm& linear = problem.linear;
  std::string key = std::to_string(problem.m) + "x" + std::to_string(problem.n) + "x" + std::to_string(problem.k);
  if (problem.batch != 1) key += " batch=" + std::to_string(problem.batch);
  key += " A=" + operand_key(problem.a, problem.a.order) + " B=" + operand_key(problem.b, opposite(problem.b.order));
  key += " D=" + storage(problem.output, problem.d_order);
  if (problem.plain_stores) key += ",unaligned,pitch:" + std::to_string(std::min(problem.d_pitch_alignment, 32));
  if (linear.reads_c) key += " C=" + storage(linear.c, linear.c_order) + (linear.c_is_row ? ",bias" : "");
  return key + word(linear.a_scale, {"", " a_scale=one", " a_scale=rows"}) +
         word(linear.b_scale, {"", " b_scale=one", " b_scale=columns"}) + (problem.fast_fp8 ? " fast_fp8" : "") +
         word(problem.reduce, {"", " reduce=none", " reduce=sliced", " reduce=split", " reduce=stream"}) +
         (problem.sum_order == SumOrder::atomic ? " atomic" : "") +
         word(problem.family, {"", " kernel=ampere", " kernel=hopper"});
}

std::optional<GemmPlan> Tuning::find(const GemmProblem& problem, const runtime::DeviceInfo& device) const {
  if (entries.empty()) return std::nullopt;
  const std::optional<std::string> key = problem_key(problem);
  const std::string gpu = gpu_key(device);
  // The last one counts, so that files can be joined end to end.
  const auto found = std::find_if(entries.rbegin(), entries.rend(),
                                  [&](const TunedEntry& entry) { return entry.problem == key && entry.gpu == gpu; });
  return found == entries.rend() ? std::nullopt : legal_plan(*found, problem, device);
}

std::vector<GemmPlan> Tuning::find_all(const GemmProblem& problem, const runtime::DeviceInfo& device) const {
  const std::optional<std::string> key = problem_key(problem);
  std::vector<GemmPlan> plans;
  for (const TunedEntry& entry : entries) {
    if (entry.problem != key || !entry.gpu.starts_with("sm_" + std::to_string(device.arch) + " ")) continue;
    if (const auto plan = legal_plan(entry, problem, device)) plans.push_back(*plan);
  }
  return plans;
}

fs::path tuning_path() {
  const std::string named = runtime::environment("HEDDLE_TUNING");
  if (!named.empty()) return named == "off" ? "" : named;
  const fs::path folder = runtime::cache_folder();
  return folder.empty() ? folder : folder / ("tuning-v" + std::string(version) + ".tsv");
}

Tuning read_tuning(const fs::path& path) {
  Tuning tuning;
  for (const std::string& line : lines_of(path)) {
    if (line.starts_with('#') || line.starts_with(magic)) continue;
    if (const auto entry = parse_entry(line)) {
      tuning.entries.push_back(*entry);
    } else {
      ++tuning.damaged_lines;
    }
  }
  return tuning;
}

void save_tuned(const fs::path& path, const TunedEntry& entry) {
  std::error_code reported_below;
  const FolderLock lock(fs::weakly_canonical(fs::absolute(path), reported_below).parent_path());
  std::string bytes = std::string(magic) + std::string(version) + "\n";
  for (const std::string& line : lines_of(path)) {
    const std::optional<TunedEntry> old = parse_entry(line);
    if (!old || old->gpu != entry.gpu || old->problem != entry.problem) bytes += line + "\n";
  }
  bytes += entry.gpu + "\t" + entry.problem + "\t" + entry.plan + "\t" + (entry.note.empty() ? "-" : entry.note) + "\n";
  if (bytes.size() > largest_tuning_bytes) throw Error(path.string() + " would pass the limit of 16 MiB");
  runtime::write_file(path, {bytes});
}

const Tuning& tuning_in_use() {
  // Never destroyed, since another thread may be in a call as the process ends.
  static const Tuning& tuning = *new Tuning([] {
    try {
      return read_tuning(tuning_path());
    } catch (const Error&) {
      return Tuning{};
    }
  }());
  return tuning;
}

GemmPlan plan_for_call(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  const std::optional<GemmPlan> tuned = tuning_in_use().find(problem, device);
  return tuned ? *tuned : best_plan(problem, device);
}

}  // namespace heddle::ops
