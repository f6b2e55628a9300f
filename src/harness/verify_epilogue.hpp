// Running a product that has an epilogue, and holding its results to the expression worked out on the host.
#pragma once

#include <functional>
#include <vector>

#include "harness/verify.hpp"

namespace heddle::harness {

/// `results` holds D and then the epilogue's further outputs, each dense and in row order. Poisons them, calls `run`,
/// waits, and checks their first copies and guard zones: every element, or of a large product some thousands.
Verdict verify_epilogue(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b,
                        const std::vector<const DeviceMatrix*>& results, const GemmOptions& options,
                        const std::function<void()>& run);

}  // namespace heddle::harness
