// The descriptors through which wgmma reads shared memory, derived from the operand's layout. tcgen05.mma has the same
// rules, except that it can also transpose bytes.
#pragma once

#include "heddle/atom/hardware_layout.hpp"
#include "heddle/atom/tiled_mma.hpp"

namespace heddle {

/// How the instructions of a tiled wgmma find an operand. Offsets count elements, before the swizzle.
struct WgmmaOperand {
  Refusal refusal = {};
  u64 descriptor = 0;       ///< Everything but the start address.
  bool transposed = false;  ///< Whether M or N is the contiguous dimension, rather than K.
  Layout threads = {};      ///< thread -> where its warpgroup's part starts.
  Layout steps = {};        ///< (repeat along M or N, repeat along K) -> from there to one instruction's part.
};

namespace detail {

/// Derives the descriptor of `part`, the (M or N, K) layout that one instruction reads. A descriptor has only two
/// strides, the leading and the stride byte offsets. They are read off the layout, and the rest of it must then match
/// the hardware's pattern.
HEDDLE_HOST_DEVICE constexpr WgmmaOperand describe_part(const Layout& part, i64 extent, int element_bits,
                                                        int line_bytes, bool is_tcgen05) {
  const i64 depth = size(part) / extent;
  const i64 line = 8 * line_bytes / element_bits;
  const bool transposed = part(1) == 1;
  if (transposed && is_tcgen05 && element_bits != 8 && element_bits != 16)
    return {{"only types of 8 and 16 bits may have M or N contiguous; {}-bit ones need K contiguous", {element_bits}}};
  if (transposed && element_bits == 8 && extent % 16 != 0 && is_tcgen05)
    return {{"with M or N contiguous, each block's share of bytes is a multiple of 16 rows, not {}", {extent}}};
  if (transposed && !is_tcgen05 && element_bits != 16) {
    return {{"wgmma reads only 16-bit types with M or N contiguous; {}-bit ones need K contiguous, or A in registers",
             {element_bits}}};
  }
  const i64 inner = transposed ? extent : depth;
  const i64 outer = transposed ? depth : extent;
  const i64 inner_step = transposed ? 1 : extent;
  const i64 outer_step = transposed ? extent : 1;
  const i64 next_line = inner > line ? part(line * inner_step) : 0;
  const i64 next_group = outer > 8 ? part(8 * outer_step) : 0;
  if (!transposed && inner > line && line_bytes > 16)
    return {{"a sparse wgmma reads 64 bytes of each row of B, which need a swizzle at least that wide, or none"}};
  if (inner > line && inner % line != 0) {
    return {{"wgmma's {} elements are not a whole number of lines of {} bytes: use a narrower swizzle",
             {inner, line_bytes}}};
  }
  const Layout along = make_layout(Layout(lesser(inner, line), 1), Layout(ceil_div(inner, line), next_line));
  const Layout across = make_layout(Layout(8, line), Layout(outer / 8, next_group));
  const i64 line_offset = next_line * element_bits / 8;
  const i64 group_offset = next_group * element_bits / 8;
  const int boundary = line_bytes > 16 ? 8 * line_bytes : 16;
  if (!same_function(part, transposed ? make_layout(along, across) : make_layout(across, along)) || line_offset < 0 ||
      group_offset < 0 || line_offset % boundary != 0 || group_offset % boundary != 0) {
    return {
        {"under this swizzle wgmma needs blocks of 8 lines of {} adjacent bytes, each block stored whole on a "
         "{}-byte boundary",
         {line_bytes, boundary}}};
  }

  const bool swap = transposed && line_bytes == 16;
  const auto field = [](i64 bytes) { return static_cast<u64>(greater<i64>(bytes / 16, 1)); };
  const u64 swizzle_mode = line_bytes == 16 ? 0 : 8 - floor_log2(line_bytes);
  const u64 version = is_tcgen05 ? 1 : 0;
  return {.descriptor = field(swap ? group_offset : line_offset) << 16 |
                        field(swap ? line_offset : group_offset) << 32 | version << 46 | swizzle_mode << 62,
          .transposed = transposed};
}

}  // namespace detail

/// Derives the descriptors with which wgmma reads an operand. `layout` is the operand's (M or N, K) tile in shared
/// memory, which may start at any of the offsets in `places`. For a pair's tcgen05.mma it is one block's half.
HEDDLE_HOST_DEVICE constexpr WgmmaOperand wgmma_operand(const TiledMma& mma, Operand operand, const Layout& layout,
                                                        const Layout& places = {}) {
  if (mma.atom.blocks() == 2) return wgmma_operand({detail::operands_in_one_block(mma.atom)}, operand, layout, places);
  const int element_bits = bits(mma.atom.type(operand));
  if (const Refusal why = detail::check_hardware_swizzle(layout, element_bits)) return {why};
  const Ownership readers = detail::shared_ownership(mma, operand, static_cast<int>(size(mode(layout, 0))),
                                                     static_cast<int>(size(mode(layout, 1))));
  if (!readers.ok()) return {readers.tv.refusal};
  const Layout offsets = composition(unswizzled(layout), readers.tv);
  if (!offsets.ok())
    return {{"the layout's lines do not divide into the parts that each wgmma reads: use a narrower swizzle"}};

  const int line_bytes = detail::swizzle_line_bytes(layout.swizzle, element_bits);
  const Layout values = mode(offsets, 1);
  const i64 extent = mma.atom.rows(operand);
  WgmmaOperand result = detail::describe_part(mode(values, 0), extent, element_bits, line_bytes, mma.atom.is_tcgen05());
  if (result.refusal) return result;
  result.threads = coalesce(mode(offsets, 0));
  result.steps = make_layout(mode(values, 1), mode(values, 2));

  // The hardware swizzles addresses, not offsets. So an instruction's part may start further along a line, but not on a
  // later line of a group of eight.
  i64 furthest = 0;
  for (const Leaf& leaf : make_layout(result.threads, result.steps, places)) {
    furthest += (leaf.extent - 1) * (leaf.stride * element_bits / 8 % (line_bytes > 16 ? 8 * line_bytes : 16));
    if (furthest % 16 != 0) break;
  }
  const i64 used_bytes =
      detail::lesser<i64>((result.transposed ? extent : mma.atom.cols(operand)) * element_bits / 8, line_bytes);
  if (furthest % 16 != 0 || furthest + used_bytes > line_bytes) {
    return {{"one wgmma's part would start {} bytes into a block of 8 lines of {} bytes, which no descriptor can say",
             {furthest, line_bytes}}};
  }
  return result;
}

}  // namespace heddle
