// Every operation on layouts, without the text forms.
#pragma once

#include "heddle/layout/coalesce.hpp"     // IWYU pragma: export
#include "heddle/layout/composition.hpp"  // IWYU pragma: export
#include "heddle/layout/inverse.hpp"      // IWYU pragma: export
#include "heddle/layout/layout.hpp"       // IWYU pragma: export
#include "heddle/layout/offsets.hpp"      // IWYU pragma: export
#include "heddle/layout/recast.hpp"       // IWYU pragma: export
#include "heddle/layout/tiler.hpp"        // IWYU pragma: export
#include "heddle/layout/tiling.hpp"       // IWYU pragma: export
#include "heddle/layout/tuple.hpp"        // IWYU pragma: export
