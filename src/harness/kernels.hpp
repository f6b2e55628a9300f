// The sources of the harness's own two kernels.
#pragma once

#include "runtime/compiler.hpp"

namespace heddle::harness {

const runtime::KernelSource& randomize_source();
const runtime::KernelSource& verify_source();

}  // namespace heddle::harness
