// The arguments of the store that goes with FilterRowsMainloop.
#pragma once

#include "heddle/kernel/load/patch.hpp"

namespace heddle::detail {

struct FilterRowsStoreArguments {
  float* partial_sums = nullptr;  ///< Each slot is laid out as the filters are.
  i64 slot_pitch = 0;
  FilterGroups groups;
  int filters = 0;
};

}  // namespace heddle::detail
