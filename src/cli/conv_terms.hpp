// The reference for `heddle conv`: the terms of each element's sum, straight from the definition of the convolution.
#pragma once

#include "cli/conv_inputs.hpp"
#include "harness/verify_epilogue.hpp"

namespace heddle::cli {

/// `first` and `second` hold the values of those two inputs. `inputs` must outlive the result.
decltype(harness::MovedRows::terms) conv_terms(const ConvInputs& inputs, harness::HostMatrix first,
                                               harness::HostMatrix second);

}  // namespace heddle::cli
