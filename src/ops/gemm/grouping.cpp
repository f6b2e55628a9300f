// The planner's guess at the sizes of groups. Routers give some experts far more tokens than others, so the sizes are
// taken to be geometrically distributed, which also makes the expected number of tiles a simple formula.
#include <algorithm>
#include <cmath>

#include "ops/gemm/problem.hpp"

namespace heddle::ops {
namespace {

/// The chance that a group which has some size has at least one more row.
double chance_of_more(const Grouping& groups) { return groups.mean_size / (1 + groups.mean_size); }

}  // namespace

GemmProblem as_even_batch(GemmProblem problem) {
  const Grouping& groups = problem.groups;
  if (!groups) return problem;
  std::int64_t& extent = groups.axis == GroupAxis::m ? problem.m : groups.axis == GroupAxis::n ? problem.n : problem.k;
  extent = std::min<std::int64_t>(extent, std::llround(groups.mean_size) + 1);
  if (groups.divides_d())
    problem.batch =
        std::max<std::int64_t>(std::llround(static_cast<double>(problem.batch) * chance_of_more(groups)), 1);
  problem.a.batched = problem.b.batched = true;
  return problem;
}

std::int64_t mean_k(const GemmProblem& problem) {
  return problem.groups.axis == GroupAxis::k ? as_even_batch(problem).k : problem.k;
}

double tiles_to_cover(const GemmProblem& even, bool swapped, bool across, int tile) {
  const bool is_uneven = even.batch > 1 && (across ? even.groups.along_cols(swapped) : even.groups.along_rows(swapped));
  if (is_uneven) return 1 / (1 - std::pow(chance_of_more(even.groups), tile));
  return std::ceil(static_cast<double>(across ? even.cols(swapped) : even.rows(swapped)) / tile);
}

}  // namespace heddle::ops
