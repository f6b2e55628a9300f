// The --device and --arch options of the commands that run an operation.
#pragma once

#include <memory>
#include <string>

#include "cli/command.hpp"
#include "cli/progress.hpp"
#include "runtime/emulated.hpp"

namespace heddle::cli {

struct DeviceOptions {
  std::string device = "auto";
  std::string arch;

  void declare(Arguments& arguments);
};

/// What to plan for when nothing will run: the flagship of --arch, or else the GPU, or else an H100.
runtime::DeviceInfo device_to_plan_for(const DeviceOptions& options);

/// Choosing prints nothing, so that a command can still refuse its input with one message before it opens the device.
class DeviceChoice {
 public:
  explicit DeviceChoice(const DeviceOptions& options);

  [[nodiscard]] const runtime::DeviceInfo& info() const { return info_; }

  /// `flops` is the work to come. If `auto` found no GPU, this says so, or refuses work that would take many minutes.
  runtime::Device& open(double flops);

  /// What the emulator has seen, once it is open.
  [[nodiscard]] emulator::Report report();

 private:
  emulator::Options emulation_;
  runtime::DeviceInfo info_;
  std::string why_no_gpu_;
  Progress progress_;
  std::unique_ptr<runtime::EmulatedDevice> emulator_;
};

}  // namespace heddle::cli
