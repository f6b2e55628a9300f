// What the models of time of both GEMM families, and those of the chain, have in common. Times are in nanoseconds.
//
// A model only has to rank plans. Its constants were fitted on an H100. For other GPUs it scales by their number of
// SMs, their memory bandwidth and the published rates of their instructions.
#pragma once

#include <cmath>
#include <initializer_list>

#include "ops/gemm/costs.hpp"
#include "ops/gemm/frame.hpp"
#include "runtime/device_info.hpp"

namespace heddle::ops {

/// A smooth maximum, so that the lesser bounds still break ties.
inline double longest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time * time * time * time * time;
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

/// The multiply-adds of 16-bit numbers that mma.sync does in one cycle of one SM.
inline double mma_rate(int arch) { return arch == 80 ? 1024 : arch == 90 ? 1300 : 512; }

/// The bits of other matrices that an epilogue moves for each element of the result.
inline int epilogue_bits(const GemmProblem& product) {
  return product.formula != nullptr ? product.formula->matrix_bits : 0;
}

/// The instructions that a thread runs to unpack one weight, as counted in the kernels' machine code.
inline double unpacking_instructions(const GemmProblem& problem) {
  if (!problem.packed || problem.packed->sparse) return 0;
  const PackedFormat& format = *problem.packed;
  const double widening = !is_integer(format.values)                                 ? 2.5
                          : bits(format.values) == 8 && problem.a.type == Type::bf16 ? 2.75
                                                                                     : 1.4;
  return widening + (format.group > 0 ? 0.5 + 8.0 / format.group : 0);
}

/// The work that a schedule gives the busiest place. A place is the room for one resident cluster on the device.
struct Load {
  double running = 0;      ///< The clusters that run at once.
  double whole_jobs = 0;   ///< The jobs that end in D.
  double split_jobs = 0;   ///< The shares that end in the workspace.
  double k_tiles = 0;      ///< The k-tiles of both kinds of job together, for the whole cluster.
  double all_k_tiles = 0;  ///< The k-tiles of all the places together.
};

Load load_of(const TileSchedule& schedule, int places);

/// The terms of one plan's time that do not depend on its family.
struct FrameCost {
  const GemmFrame& frame;
  const GemmProblem& problem;
  const runtime::DeviceInfo& device;
  const GemmCosts& costs;

  /// The bytes of D that one tile writes.
  [[nodiscard]] double output_bytes() const;
  /// Reading the operands from memory and writing D, with no more than `in_flight` bytes on their way at a time.
  [[nodiscard]] double streaming_time(double in_flight) const;
  /// What an epilogue's expression takes for one tile.
  [[nodiscard]] double formula_time() const;
  /// The whole plan, given the product's own kernel, in microseconds.
  [[nodiscard]] double total_us(double product_time) const;
};

}  // namespace heddle::ops
