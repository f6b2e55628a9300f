// What the compiler says when partial sums are taken for whole ones, when a fragment cannot be cut as asked, or when
// cp.async cannot be had.
#pragma once

#include "heddle/atom/hardware_layout.hpp"
#include "heddle/solve/copy_plan.hpp"
#include "heddle/solve/reshape_plan.hpp"

namespace heddle::detail {

HEDDLE_HOST_DEVICE constexpr Text explain_partial(const Ownership& owners) {
  const i64 terms = cosize(owners.terms);
  const i64 second = right_inverse(owners.terms)(1);
  return text("each element is a sum of ", terms, " terms in different threads: threads 0 and ", second,
              " each hold only a part of (0,0); call reduce(sum, partial_sums", second < 32 ? ")" : ", scratch)",
              " first");
}

/// Why `plan_parts` refuses, and the smallest parts that hold the wanted ones and that it accepts.
HEDDLE_HOST_DEVICE constexpr Text explain_parts(const Ownership& owners, int rows, int cols) {
  if (rows < 1 || cols < 1 || owners.rows % rows != 0 || owners.cols % cols != 0) {
    return text(plan_parts(owners, rows, cols).owners.tv.refusal);
  }
  Text out = text("every thread must hold the same slots of each part, but ");
  const Layout threads = mode(owners.tv, 0);
  const auto place = [&](int thread) {
    const int index = static_cast<int>(threads(thread));
    return Coordinate{index % owners.rows, index / owners.rows};
  };
  int thread = 0;
  while (thread < size(threads) && place(thread).row < rows && place(thread).col < cols) ++thread;
  if (thread < size(threads)) {
    out << "thread " << thread << " holds " << place(thread) << ", outside the first part of " << rows << 'x' << cols
        << ", where thread 0 holds (0,0)";
  } else {
    out << "parts of " << rows << 'x' << cols << " cut across the pattern of a thread's slots";
  }
  Coordinate best{owners.rows, owners.cols};
  for (int down = rows; down <= owners.rows; down += rows) {
    for (int across = cols; owners.rows % down == 0 && down * across < best.row * best.col; across += cols) {
      if (owners.cols % across == 0 && plan_parts(owners, down, across).owners.ok()) best = {down, across};
    }
  }
  return out << "; parts of " << best.row << 'x' << best.col << " work, or arrange the threads within the part";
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
  const int common = common_vector_bytes(owners, global, shared, element_bits, 1);
  out << "the " << (order == Order::col ? "column" : "row") << "-order source and " << plain << " share runs of only "
      << common << (common == 1 ? " byte" : " bytes");
  const Layout better = hardware_layout(owners.rows, owners.cols, element_bits, order);
  return better.ok() ? out << "; try the layout " << better : out;
}

}  // namespace heddle::detail
