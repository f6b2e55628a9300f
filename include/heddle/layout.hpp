// Layouts, their algebra and their notation. It needs no CUDA and no standard library.
#pragma once

#include "heddle/layout/algebra.hpp"   // IWYU pragma: export
#include "heddle/layout/notation.hpp"  // IWYU pragma: export
