// The least time that a GPU's published peak rates allow a product.
#pragma once

#include <optional>

#include "harness/problem.hpp"
#include "runtime/device.hpp"

namespace heddle::harness {

/// The longer of doing its arithmetic at the highest clock, and moving A, B and D once at the peak bandwidth of DRAM.
/// None for an architecture whose rates are not known.
std::optional<double> roofline_microseconds(const Problem& problem, const runtime::DeviceInfo& device);

}  // namespace heddle::harness
