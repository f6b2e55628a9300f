// The record of `heddle selftest`: which families of kernels have passed on which models of GPU. A family that has
// never run on its hardware is not used by default until the record has a pass for it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device_info.hpp"

namespace heddle::ops {

/// heddle's version and a digest of the kernels' headers, such as "0.2.0+9f2c41d07be3a658". A pass holds for this
/// alone.
std::string kernels_version();

struct SelftestPass {
  int arch = 0;
  std::string gpu;  ///< The driver's name for the model.
  std::string family;

  bool operator==(const SelftestPass&) const = default;
};

/// $HEDDLE_SELFTEST, or else a file in the cache's folder. Empty if that variable is "off", or there is no folder.
std::filesystem::path selftest_record_path();

/// The passes of today's kernels that no failure has withdrawn. Throws if the file cannot be read, or is not a record
/// of this version.
std::vector<SelftestPass> read_selftest_passes(const std::filesystem::path& path);

/// Records a pass of today's kernels, or withdraws it.
void save_selftest_result(const std::filesystem::path& path, const SelftestPass& what, bool passed,
                          const std::string& note);

/// The passes that calls go by. The record is read once, so that the bits of a result do not change within a process.
const std::vector<SelftestPass>& selftest_passes_in_use();

/// Whether those have one for this model of GPU. The emulator never has.
bool has_passed_selftest(const runtime::DeviceInfo& device, std::string_view family);

}  // namespace heddle::ops
