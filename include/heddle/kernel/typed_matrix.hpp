// A kernel's argument whose type is known only at run time.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

/// For kernels that do too little with it to deserve a copy for each type.
struct TypedMatrix {
  MatrixArgument matrix;
  Type type = Type::f32;
  int element_bytes = 4;
};

}  // namespace heddle::detail
