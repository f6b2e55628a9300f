// The tuning file: plans that `heddle tune` measured to be the fastest, which calls then take in place of the
// planner's. It is a GpuTable, with an entry for each GPU and problem.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ops/core/planner.hpp"

namespace heddle::ops {

struct TunedEntry {
  std::string gpu;      ///< From `gpu_key`.
  std::string problem;  ///< From `Planner::tuning_key`.
  std::string plan;
  std::string note = {};  ///< For people.
};

/// Such as "sm_90 132 SMs NVIDIA H100 80GB HBM3".
std::string gpu_key(const runtime::DeviceInfo& device);

struct Tuning {
  std::vector<TunedEntry> entries = {};
  int damaged_lines = 0;

  /// If several entries match the planner's problem and GPU, the last counts, so that files can be concatenated.
  [[nodiscard]] const TunedEntry* entry_for(const Planner& planner) const;
  /// None if there is no entry, or if a call would not take its plan today.
  [[nodiscard]] std::optional<Plan> find(const Planner& planner) const;
  /// The plans for every GPU of this one's architecture.
  [[nodiscard]] std::vector<Plan> find_all(const Planner& planner) const;
};

/// $HEDDLE_TUNING, or else a file in the cache's folder. Empty if that variable is "off", or there is no folder.
std::filesystem::path tuning_path();

/// A file that does not exist is empty. Throws if it cannot be read, or is not a tuning file of this version.
Tuning read_tuning(const std::filesystem::path& path);

/// Adds or replaces one entry, and keeps every other line. It happens whole or not at all, even beside other writers.
void save_tuned(const std::filesystem::path& path, const TunedEntry& entry);

/// The plan that the file in use has for this problem, if any. The file is read once, so that all calls of a process
/// agree. Whatever keeps the file or an entry from being used is said on standard error, once.
std::optional<Plan> tuned_plan_in_use(const Planner& planner);

}  // namespace heddle::ops
