#include "ops/test_device.hpp"

#include <gtest/gtest.h>

#include "runtime/emulated.hpp"

namespace heddle::test {

runtime::Device& device() {
  static const bool has_gpu = runtime::why_no_gpu().empty();
  if (has_gpu) return runtime::current_gpu();
  static runtime::EmulatedDevice emulated({.profile = false});
  return emulated;
}

void finish() {
  device().synchronize();
  if (on_gpu()) return;
  emulator::Machine& machine = dynamic_cast<runtime::EmulatedDevice&>(device()).machine();
  const emulator::Report report = machine.report();
  machine.clear_report();
  EXPECT_TRUE(report.faults.empty() && report.warnings.empty()) << to_text(report);
}

}  // namespace heddle::test
