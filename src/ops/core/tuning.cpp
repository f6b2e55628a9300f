// Searching and updating the tuning file.
#include "ops/core/tuning.hpp"

#include <algorithm>
#include <set>

#include "ops/core/gpu_table.hpp"
#include "ops/core/selftest_record.hpp"
#include "runtime/environment.hpp"
#include "runtime/in_quotes.hpp"
#include "runtime/locks.hpp"
#include "runtime/log.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

constexpr GpuTable tuning_table = {.kind = "tuning",
                                   .version = "1",
                                   .title = "tuning file",
                                   .variable = "HEDDLE_TUNING",
                                   .fallback = "calls take the planner's own plans"};

Tuning tuning_of(const GpuTable::Contents& contents) {
  Tuning tuning{.damaged_lines = contents.damaged_lines};
  for (const auto& [gpu, key, value, note] : contents.entries) tuning.entries.push_back({gpu, key, value, note});
  return tuning;
}

/// A Blackwell plan that was tuned after a pass of the self-test must not outlive that pass, unless the call itself
/// asks for those kernels.
Plan plan_for_call(const TunedEntry& entry, const Planner& planner) {
  const auto has = [](const std::string& text, const char* word) { return text.find(word) != std::string::npos; };
  Plan plan = planner.complete(entry.plan);
  if (has(plan.text, "blackwell") && !has(entry.problem, " kernel=blackwell") &&
      !has_passed_selftest(planner.device, "blackwell")) {
    throw Error("it takes Blackwell's kernels, and `heddle selftest` has not passed them on this GPU");
  }
  return plan;
}

std::optional<Plan> legal_plan(const TunedEntry& entry, const Planner& planner) try {
  return planner.complete(entry.plan);
} catch (const Error&) {
  return std::nullopt;
}

void warn_once(const std::string& message) {
  static auto& said = *new std::set<std::string>;
  auto lock = runtime::lock_tables();
  const bool is_new = said.insert(message).second;
  lock.unlock();
  if (is_new) runtime::print_line(message);
}

}  // namespace

std::string gpu_key(const runtime::DeviceInfo& device) {
  return trimmed("sm_" + std::to_string(device.arch) + " " + std::to_string(device.sm_count) + " SMs " + device.name);
}

const TunedEntry* Tuning::entry_for(const Planner& planner) const {
  if (entries.empty()) return nullptr;
  const std::string key = planner.tuning_key(), gpu = gpu_key(planner.device);
  const auto found = std::find_if(entries.rbegin(), entries.rend(),
                                  [&](const TunedEntry& entry) { return entry.problem == key && entry.gpu == gpu; });
  return key.empty() || found == entries.rend() ? nullptr : &*found;
}

std::optional<Plan> Tuning::find(const Planner& planner) const try {
  const TunedEntry* const entry = entry_for(planner);
  return entry != nullptr ? std::optional(plan_for_call(*entry, planner)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

std::vector<Plan> Tuning::find_all(const Planner& planner) const {
  const std::string key = entries.empty() ? "" : planner.tuning_key();
  const std::string arch = "sm_" + std::to_string(planner.device.arch) + " ";
  std::vector<Plan> plans;
  for (const TunedEntry& entry : entries) {
    if (key.empty() || entry.problem != key || !entry.gpu.starts_with(arch)) continue;
    if (auto plan = legal_plan(entry, planner)) plans.push_back(std::move(*plan));
  }
  return plans;
}

std::filesystem::path tuning_path() { return tuning_table.path(); }

Tuning read_tuning(const std::filesystem::path& path) { return tuning_of(tuning_table.read(path)); }

void save_tuned(const std::filesystem::path& path, const TunedEntry& entry) {
  tuning_table.save(path, {entry.gpu, entry.problem, entry.plan, entry.note});
}

std::optional<Plan> tuned_plan_in_use(const Planner& planner) {
  static constinit runtime::Lazy<Tuning> in_use("reading the tuning file");
  const Tuning& tuning = in_use.get([] { return tuning_of(tuning_table.read_for_calls()); });
  if (tuning.entries.empty()) return std::nullopt;
  const TunedEntry* const entry = tuning.entry_for(planner);
  if (entry == nullptr) {
    const std::string gpu = gpu_key(planner.device);
    // The default file serves every GPU of a machine, and the emulator too, so there a missing GPU is no surprise.
    if (!runtime::environment("HEDDLE_TUNING").empty() &&
        std::ranges::count(tuning.entries, gpu, &TunedEntry::gpu) == 0)
      warn_once(tuning_path().string() + " has no entry for the GPU " + in_quotes(gpu) + ", so calls there ignore it");
    return std::nullopt;
  }
  try {
    return plan_for_call(*entry, planner);
  } catch (const Error& error) {
    warn_once(tuning_path().string() + " has a plan for " + entry->problem + " that calls ignore: " + error.what());
    return std::nullopt;
  }
}

}  // namespace heddle::ops
