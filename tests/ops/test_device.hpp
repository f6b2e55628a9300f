// The device that tests of compiled-on-demand kernels run on: a GPU if there is one, or else the emulator.
#pragma once

#include "runtime/device.hpp"

namespace heddle::test {

/// The architecture is the emulator's.
runtime::Device& device(int arch = 90);
inline bool on_gpu() { return !device().info().emulated; }

/// Waits for the device. On the emulator, any fault or warning since the last call fails the test.
void finish(runtime::Device& on = device());

}  // namespace heddle::test
