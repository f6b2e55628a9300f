// What the compiler says when partial sums are taken for whole ones, or when cp.async cannot be had.
#pragma once

#include "heddle/atom/hardware_layout.hpp"
#include "heddle/solve/copy_plan.hpp"

namespace heddle::detail {

HEDDLE_HOST_DEVICE constexpr Text explain_partial(const Ownership& owners) {
  const i64 terms = cosize(owners.terms);
  const i64 second = right_inverse(owners.terms)(1);
  return text("each element is a sum of ", terms, " terms in different threads: threads 0 and ", second,
              " each hold only a part of (0,0); call reduce(sum, partial_sums", second < 32 ? ")" : ", scratch)",
              " first");
}

HEDDLE_HOST_DEVICE constexpr Text explain_async(const Ownership& owners, Order order, const Layout& shared,
                                                int element_bits, int bytes) {
  const Layout global = pitched_layout(owners.rows, owners.cols, order);
  const int held = plan_copy(owners, global, {.element_bits = element_bits, .shared = false}).atom.bytes;
  Text out = text("cp.async of ", bytes, " bytes needs them adjacent and aligned in both memories; ");
  if (bytes < 4) return text("cp.async moves 4, 8 or 16 bytes, not ", bytes);
  if (held < bytes)
    return out << "each thread of " << owners << " takes runs of only " << held << "; try by_threads<"
               << owners.threads() << '>';
  Layout plain = shared;
  plain.origin = 0;
  out << "the " << (order == Order::col ? "column" : "row") << "-order source and " << plain << " share runs of only "
      << common_vector_bytes(owners, global, shared, element_bits, 1);
  const Layout better = hardware_layout(owners.rows, owners.cols, element_bits, order);
  return better.ok() ? out << "; try the layout " << better : out;
}

}  // namespace heddle::detail
