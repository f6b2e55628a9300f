// Layouts, their algebra, their notation and their tags. It needs no CUDA.
#pragma once

#include "heddle/layout/algebra.hpp"         // IWYU pragma: export
#include "heddle/layout/cute_source.hpp"     // IWYU pragma: export
#include "heddle/layout/notation.hpp"        // IWYU pragma: export
#include "heddle/layout/static_algebra.hpp"  // IWYU pragma: export
