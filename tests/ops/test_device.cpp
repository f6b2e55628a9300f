#include "ops/test_device.hpp"

#include <gtest/gtest.h>

#include <map>

#include "runtime/emulated.hpp"

namespace heddle::test {

runtime::Device& device(int arch) {
  static const bool has_gpu = runtime::why_no_gpu().empty();
  if (has_gpu) return runtime::current_gpu();
  static std::map<int, runtime::EmulatedDevice> emulators;
  return emulators.try_emplace(arch, emulator::Options{.arch = arch, .profile = false}).first->second;
}

void finish(runtime::Device& on) {
  on.synchronize();
  if (on_gpu()) return;
  emulator::Machine& machine = dynamic_cast<runtime::EmulatedDevice&>(on).machine();
  const emulator::Report report = machine.report();
  machine.clear_report();
  EXPECT_TRUE(report.faults.empty() && report.warnings.empty()) << to_text(report);
}

}  // namespace heddle::test
