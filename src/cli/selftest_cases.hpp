// What `heddle selftest` runs. Each case is a command of heddle's own, which verifies its result.
#pragma once

#include <string>
#include <vector>

#include "runtime/device_info.hpp"

namespace heddle::cli::selftest {

struct Case {
  std::string family, name;
  std::vector<std::string> words;  ///< The command line after "heddle".
  bool beside_peer = false;        ///< Whether it is a plain product that `heddle bench` then times beside cuBLASLt.
};

std::vector<std::string> family_names();

/// All the cases that such a GPU can run, family by family. `timed_size` is the extent of the products that are timed
/// beside cuBLASLt, and 0 leaves those out.
std::vector<Case> cases_for(const runtime::DeviceInfo& device, int timed_size);

}  // namespace heddle::cli::selftest
