// The tuning file: plans that `heddle tune` measured to be the fastest, which calls then take in place of the
// planner's. It is the line "heddle-tuning VERSION", and then one line for each GPU and problem, with tabs between the
// fields.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ops/gemm_plan.hpp"

namespace heddle::ops {

inline constexpr std::size_t largest_tuning_bytes = std::size_t{16} << 20;

struct TunedEntry {
  std::string gpu;      ///< From `gpu_key`.
  std::string problem;  ///< From `problem_key`.
  std::string plan;
  std::string note = {};  ///< For people.
};

/// Such as "sm_90 132 SMs NVIDIA H100 80GB HBM3".
std::string gpu_key(const runtime::DeviceInfo& device);
/// All that the planner knows of a problem. None for one that is never tuned: batch-invariant, with an epilogue, or
/// with mapped rows.
std::optional<std::string> problem_key(const GemmProblem& problem);

struct Tuning {
  std::vector<TunedEntry> entries = {};
  int damaged_lines = 0;

  /// None if there is no entry, or if its plan is not legal today.
  [[nodiscard]] std::optional<GemmPlan> find(const GemmProblem& problem, const runtime::DeviceInfo& device) const;
  /// The plans for every GPU of this one's architecture.
  [[nodiscard]] std::vector<GemmPlan> find_all(const GemmProblem& problem, const runtime::DeviceInfo& device) const;
};

/// $HEDDLE_TUNING, or else a file in the cache's folder. Empty if that variable is "off", or there is no folder.
std::filesystem::path tuning_path();

/// A file that does not exist is empty. Throws if it cannot be read, or is not a tuning file of this version.
Tuning read_tuning(const std::filesystem::path& path);

/// Adds or replaces one entry, and keeps every other line. It happens whole or not at all, even beside other writers.
void save_tuned(const std::filesystem::path& path, const TunedEntry& entry);

/// What calls go by. It is read once, so that all calls of a process agree; a file that cannot be read is empty.
const Tuning& tuning_in_use();

/// The tuned plan if there is one, or else the planner's best.
GemmPlan plan_for_call(const GemmProblem& problem, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
