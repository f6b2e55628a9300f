#include "cli/trial.hpp"

#include <chrono>

#include "runtime/file.hpp"

namespace heddle::cli {

TrialResult Trial::run(runtime::Device& device, DeviceChoice& choice) const {
  TrialResult outcome = {.verdict = {}, .output = output};
  device.prepare(kernels);
  outcome.verdict = verify([&] {
    const auto start = std::chrono::steady_clock::now();
    work(0, nullptr);
    outcome.host_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
  if (device.info().emulated) outcome.report = choice.report();
  if (!outcome.faultless()) return outcome;
  save();
  if (!device.info().emulated && flops > 0) outcome.microseconds = harness::Timer().time(work);
  return outcome;
}

void check_output(const std::string& path, bool explains) {
  if (path.empty()) return;
  if (explains) throw Error("--explain runs nothing, so there is nothing for -o to save");
  runtime::require_writable(path);
}

}  // namespace heddle::cli
