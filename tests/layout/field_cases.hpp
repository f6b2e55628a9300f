// Faults that users of other layout libraries have met. Each case is a function, so that the same lines run in a
// static_assert, under every compiler, and at run time.
#pragma once

#include "heddle/layout.hpp"

namespace heddle::field_cases {

HEDDLE_HOST_DEVICE constexpr Layout compose(const char* a, const char* b) {
  return composition(parse_layout(a), parse_layout(b));
}

HEDDLE_HOST_DEVICE constexpr bool values_that_fit_no_layout_are_refused() {
  return !compose("(4,6,8):(2,3,5)", "6:3").ok() && compose("(4,6,8):(2,3,5)", "2:3") == Layout(2, 6);
}

HEDDLE_HOST_DEVICE constexpr bool a_carry_between_modes_is_refused() {
  return text(compose("(6,2):(1,7)", "(3,2):(2,3)")) ==
         "no layout nested like B has the values A(B(i)): where B gives 7, A gives 8, but B's modes taken apart add up "
         "to 7";
}

HEDDLE_HOST_DEVICE constexpr bool composition_needs_no_divisibility() {
  return text(compose("(10,2):(16,4)", "(3,4):(1,5)")) == "(3,(2,2)):(16,(80,4))";
}

HEDDLE_HOST_DEVICE constexpr bool composition_keeps_the_size() {
  return text(compose("(2,3):(1,2)", "(2,3):(3,1)")) == "(2,3):(3,1)";
}

HEDDLE_HOST_DEVICE constexpr bool the_right_inverse_is_whole() {
  return text(right_inverse(parse_layout("(2,2,3,2):(1,6,2,12)"))) == "(2,3,2,2):(1,4,2,12)";
}

HEDDLE_HOST_DEVICE constexpr bool modes_of_size_1_do_not_affect_comparison() {
  return complement(Layout(4, 2), 8) == Layout(2, 1) && text(complement(Layout(4, 2), 24)) == "(2,3):(1,8)" &&
         same_function(complement(Layout(4, 2), 8), parse_layout("(2,1):(1,8)"));
}

HEDDLE_HOST_DEVICE constexpr bool a_layout_divides_the_whole_and_a_tiler_each_mode() {
  return text(zipped_divide(col_major(12, 32), col_major(4, 8))) == "((4,8),12):((1,4),32)" &&
         text(zipped_divide(col_major(12, 32), make_tiler(4, 8))) == "((4,8),(3,4)):((1,12),(4,96))";
}

HEDDLE_HOST_DEVICE constexpr bool a_byte_swizzle_is_recast() {
  const Swizzle bytes{3, 4, 3};
  return upcast(bytes, 2) == Swizzle{3, 3, 3} && upcast(bytes, 4) == Swizzle{3, 2, 3} &&
         downcast(Swizzle{3, 2, 3}, 4) == bytes;
}

HEDDLE_HOST_DEVICE constexpr bool printing_and_indexing_agree() {
  const Layout rows = upcast(composition(Swizzle{1, 4, 3}, row_major(8, 32)), 2);
  return rows(4, 0) == 72 && at(rows, make_coord(4, 0)) == 72 && parse_layout(text(rows).c_str())(4, 0) == 72;
}

HEDDLE_HOST_DEVICE constexpr bool a_swizzled_layout_can_be_sliced_anywhere() {
  const Layout column = slice(parse_layout("Sw<3,4,3>o(10,2):(2,1)"), make_coord(_, 0));
  return same_function(column, Layout(10, 2));
}

HEDDLE_HOST_DEVICE constexpr bool a_tiled_swizzle_keeps_its_runs() {
  const Layout tile = tile_to_shape(parse_layout("Sw<3,3,3>o(8,32):(32,1)"), make_shape(16, 64));
  bool seen[128] = {};
  for (int run = 0; run < 128; ++run) {
    const i64 start = tile(run / 8, run % 8 * 8);
    if (start % 8 != 0 || start >= 1024 || seen[start / 8]) return false;
    seen[start / 8] = true;
    for (int i = 1; i < 8; ++i) {
      if (tile(run / 8, run % 8 * 8 + i) != start + i) return false;
    }
  }
  return is_injective(tile) && cosize(tile) == 1024;
}

HEDDLE_HOST_DEVICE constexpr bool offsets_past_32_bits_are_right() {
  const Layout video = row_major(1, 16, 1920, 1080, 256);
  return row_major(32769, 65536)(32768, 0) == i64{1} << 31 && video(0, 15, 1919, 1079, 255) == 8493465599;
}

#define HEDDLE_FIELD_CASES(CASE)                         \
  CASE(values_that_fit_no_layout_are_refused)            \
  CASE(a_carry_between_modes_is_refused)                 \
  CASE(composition_needs_no_divisibility)                \
  CASE(composition_keeps_the_size)                       \
  CASE(the_right_inverse_is_whole)                       \
  CASE(modes_of_size_1_do_not_affect_comparison)         \
  CASE(a_layout_divides_the_whole_and_a_tiler_each_mode) \
  CASE(a_byte_swizzle_is_recast)                         \
  CASE(printing_and_indexing_agree)                      \
  CASE(a_swizzled_layout_can_be_sliced_anywhere)         \
  CASE(a_tiled_swizzle_keeps_its_runs)                   \
  CASE(offsets_past_32_bits_are_right)

#define HEDDLE_AT_COMPILE_TIME(name) static_assert(name());
HEDDLE_FIELD_CASES(HEDDLE_AT_COMPILE_TIME)

}  // namespace heddle::field_cases
