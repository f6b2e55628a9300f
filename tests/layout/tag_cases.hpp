// Every operation on tags gives the tag of what it gives on values.
#pragma once

#include "heddle/layout.hpp"

namespace heddle::tag_cases {

template <LayoutTag Tag>
HEDDLE_HOST_DEVICE constexpr bool is(Tag /*tag*/, const char* spelling) {
  return text(Tag::value()) == spelling;
}

constexpr auto rows = "(4,6):(6,1)"_layout;
constexpr auto nested = "((2,2),(1,3)):((1,2),(7,0))"_layout;

static_assert(detail::same<decltype("(4, 6) : (_6, _1)"_layout), detail::Mutable<decltype(rows)>>);
static_assert(size(rows) == 24 && cosize(nested) == 4 && max_common_vector(rows, rows) == 24);

static_assert(is(flatten(nested), "(2,2,1,3):(1,2,7,0)"));
static_assert(is(coalesce(nested), "(4,3):(1,0)"));
static_assert(is(coalesce_modes(nested), "(4,3):(1,0)"));
static_assert(is(filter(nested), "4:1"));
static_assert(is(mode<1>(rows), "6:1"));
static_assert(is(group<0, 2>(rows), "((4,6)):((6,1))"));
static_assert(is(make_layout("2:1"_layout, rows), "(2,(4,6)):(1,(6,1))"));
static_assert(is(append(rows, "2:24"_layout), "(4,6,2):(6,1,24)"));
static_assert(is(prepend(rows, "2:24"_layout), "(2,4,6):(24,6,1)"));
static_assert(is(swizzled<1, 0, 3>(rows), "Sw<1,0,3>o(4,6):(6,1)"));
static_assert(is(unswizzled(swizzled<1, 0, 3>(rows)), "(4,6):(6,1)"));
static_assert(is(slice(rows, "(2,_)"_tuple), "12+(6):(1)"));
static_assert(is(complement("4:2"_layout), "2:1"));
static_assert(is(complement<24>("4:2"_layout), "(2,3):(1,8)"));
static_assert(is(right_inverse(rows), "(6,4):(4,1)"));
static_assert(is(left_inverse("4:2"_layout), "(2,4):(0,1)"));
static_assert(is(upcast<2>(rows), "(4,3):(3,1)"));
static_assert(is(downcast<2>(rows), "(4,12):(12,1)"));
static_assert(is(composition(rows, "8:1"_layout), "(4,2):(6,1)"));
static_assert(is(composition(rows, "<_,3:2>"_tiler), "(4,3):(6,2)"));
static_assert(is(logical_divide(rows, Ints<2, 3>{}), "((2,2),(3,2)):((6,12),(1,3))"));
static_assert(is(zipped_divide(rows, Ints<2, 3>{}), "((2,3),(2,2)):((6,1),(12,3))"));
static_assert(is(tiled_divide(rows, "(2,3)"_tuple), "((2,3),2,2):((6,1),12,3)"));
static_assert(is(flat_divide(rows, "<2,3>"_tiler), "(2,3,2,2):(6,1,12,3)"));
static_assert(is(logical_product(rows, "2:1"_layout), "((4,6),2):((6,1),24)"));
static_assert(is(zipped_product(rows, "2:1"_layout), "((4,6),2):((6,1),24)"));
static_assert(is(tiled_product(rows, "(2,3):(1,2)"_layout), "((4,6),2,3):((6,1),24,48)"));
static_assert(is(flat_product(rows, "(2,3):(1,2)"_layout), "(4,6,2,3):(6,1,24,48)"));
static_assert(is(blocked_product(rows, "(2,3):(1,2)"_layout), "((4,2),(6,3)):((6,24),(1,48))"));
static_assert(is(raked_product(rows, "(2,3):(1,2)"_layout), "((2,4),(3,6)):((24,6),(48,1))"));
static_assert(is(tile_to_shape(rows, Ints<8, 6>{}), "((4,2),(6,1)):((6,24),(1,0))"));

}  // namespace heddle::tag_cases
