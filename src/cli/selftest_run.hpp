// Running the self-test's cases. Everything that touches the GPU happens in a child process, so that the command
// outlives a kernel that faults, crashes or hangs.
#pragma once

#include <optional>
#include <string>

#include "cli/device_choice.hpp"
#include "cli/selftest_cases.hpp"

namespace heddle::cli::selftest {

struct Machine {
  runtime::DeviceInfo device;  ///< Only its name, architecture and SMs, and whether it is emulated or uses PDL.
  std::string compiler;
  std::optional<std::string> driver = {}, peer = {};
};

/// Throws if there is no such device, or no compiler. A missing cuBLASLt only leaves `peer` empty.
Machine find_machine(const DeviceOptions& where, bool wants_peer);

enum class Verdict : std::uint8_t {
  passed,
  wrong,    ///< The result differs from the reference.
  fault,    ///< A kernel trapped or made an illegal access, or the emulator found a fault in it.
  crashed,  ///< The process died.
  hung,     ///< The process was killed at the time limit.
  error,    ///< It could not run, as for want of memory.
  skipped,
};

const char* name_of(Verdict verdict);

struct Result {
  Case what;
  Verdict verdict = Verdict::skipped;
  std::string error = {};  ///< It may hold paths.
  std::optional<std::string> plan = {};
  std::optional<double> worst_error = {};  ///< As a share of its bound.
  std::optional<double> microseconds = {}, peer_microseconds = {};
};

/// Verifies it with kernels whose waits are bounded. If that passes on a GPU, verifies and times the ordinary kernels.
/// The time limit is for each of the two.
Result run_case(const Case& what, const Machine& machine, int most_seconds);

}  // namespace heddle::cli::selftest
