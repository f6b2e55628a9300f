// A packed weight as Python holds it: an array of bytes, and a tuple of numbers that gives its form.
#pragma once

#include "call.hpp"
#include "ops/gemm/problem.hpp"

namespace heddle::python {

/// The array has one dimension for a single weight, and two for a stack. Throws if it does not fit the form.
PackedWeight packed_weight(const char* name, const Array& bytes, nb::handle form);

}  // namespace heddle::python
