// What gemm, chain and conv do with their operation: run it once, verify it, save the result, and time it.
#pragma once

#include <functional>

#include "cli/device_choice.hpp"
#include "cli/gemm_report.hpp"
#include "harness/timer.hpp"

namespace heddle::cli {

struct Trial {
  using RunOnce = std::function<void()>;

  std::vector<runtime::KernelSource> kernels;
  double flops = 0;
  std::string output;  ///< The file that was asked for.
  harness::Work work;
  std::function<harness::Verdict(const RunOnce&)> verify;
  std::function<void()> save;  ///< Called only if the result is faultless.

  /// `device` is the one that the choice opened.
  [[nodiscard]] TrialResult run(runtime::Device& device, DeviceChoice& choice) const;
};

/// Refuses a path that cannot be written, or that --explain would leave unwritten, before any work is done.
void check_output(const std::string& path, bool explains);

}  // namespace heddle::cli
