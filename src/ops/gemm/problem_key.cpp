// What identifies a product's problem: in the plan cache, among the sizes of one layer, and in the tuning file.
#include <algorithm>
#include <cmath>

#include "ops/gemm/joined.hpp"
#include "ops/gemm/packed.hpp"
#include "ops/gemm/problem.hpp"

namespace heddle::ops {
namespace {

template <class Enum>
std::string word(Enum value, std::initializer_list<const char*> words) {
  return words.begin()[static_cast<int>(value)];
}

std::string storage(Type type, Order order) { return name(type) + word(order, {",row", ",col", ",strided"}); }

std::string operand_key(const Operand& operand, Order order) {
  return storage(operand.type, order) +
         (operand.alignment == 16 ? "" : ",aligned:" + std::to_string(operand.alignment)) +
         (operand.batched ? ",batched" : "");
}

std::string map_key(const RowMapConfig& map) {
  return (map.axes > 0 ? ",pixels:" + std::to_string(map.axes) : "") + (map.indexed ? ",indexed" : "");
}

std::string blocks_key(const BlockScales& scales) {
  return !scales ? "" : ",blocks:" + std::to_string(scales.rows) + (scales.narrow ? ",narrow" : "");
}

}  // namespace

GemmProblem for_any_size(GemmProblem problem) {
  problem.for_stand_in = true;
  for (Operand* const operand : {&problem.a, &problem.b}) {
    const bool is_gathered = operand == &problem.a && !problem.a_map.plain();
    if (operand->alignment < 16 && !is_gathered) operand->alignment = bytes_of(operand->type, 1);
    operand->pitch_alignment = 128;
  }
  if (problem.joined_every > 0) problem.joined_every = joined_alignment;
  problem.windows.patch_taps = {};
  problem.windows.patch_reach = {};
  problem.unaligned_d = true;
  problem.d_suits_im2col = false;
  problem.d_pitch_alignment = 0;
  LinearEpilogueConfig& linear = problem.linear;
  linear.c_is_row = false;
  if (linear.reads_c) linear.c_order = Order::any;
  for (Scaling* const scale : {&linear.a_scale, &linear.b_scale}) {
    if (*scale == Scaling::uniform) *scale = Scaling::each;
  }
  if (problem.formula != nullptr && problem.formula->for_any_shapes != nullptr)
    problem.formula = problem.formula->for_any_shapes;
  return problem;
}

GemmProblem without_sizes(const GemmProblem& problem) {
  GemmProblem layer = for_any_size(problem);
  // A batch can go to other kernels than one matrix, and a product with K = 0 has no operands to describe.
  layer.m = layer.n = 1;
  // A convolution's K is that of its filters, and decides the ways to gather its windows.
  if (problem.a_map.axes == 0 || problem.windows.are_columns()) layer.k = std::min<std::int64_t>(problem.k, 1);
  layer.batch = std::min<std::int64_t>(problem.batch, 2);
  layer.windows.overlap = 1;
  layer.groups.mean_size = 0;
  layer.reduces_all_rows = layer.reduces_batch = 0;
  return layer;
}

std::size_t hash_of(const GemmProblem& problem) {
  std::size_t hash = reinterpret_cast<std::uintptr_t>(problem.formula);
  if (problem.microscaled) hash += static_cast<std::size_t>(problem.microscaled->block);
  for (const std::int64_t extent : {problem.m, problem.n, problem.k, problem.batch})
    hash = hash * 0x9e3779b97f4a7c15 + static_cast<std::size_t>(extent);
  return hash;
}

// Users' files hold these keys, so the key of a problem that has one must never change.
std::string tuning_key(const GemmProblem& problem) {
  if (problem.empty() || problem.sum_order == SumOrder::batch_invariant) return {};
  const LinearEpilogueConfig& linear = problem.linear;
  std::string key = std::to_string(problem.m) + "x" + std::to_string(problem.n) + "x" + std::to_string(problem.k);
  if (problem.batch != 1) key += " batch=" + std::to_string(problem.batch);
  if (const Grouping& groups = problem.groups) {
    key += " groups=" + word(groups.axis, {"", "m", "n", "k"}) + (groups.masked ? ",masked" : "") +
           ",size:" + std::to_string(std::llround(groups.mean_size));
  }
  if (problem.interleaved) key += " interleaved";
  key += " A=" + operand_key(problem.a, problem.a.order) + map_key(problem.a_map) + blocks_key(problem.a_scales);
  if (problem.a_map.axes > 0)
    key += ",taps:" + std::to_string(problem.windows.taps) + (problem.windows.suit_tma ? ",im2col" : "");
  key += " B=" + operand_key(problem.b, opposite(problem.b.order)) + blocks_key(problem.b_scales);
  if (problem.packed) key += ",packed:" + to_text(*problem.packed);
  if (const auto& scaling = problem.microscaled)
    key += std::string(",microscaled:") + name(scaling->type) + ":" + std::to_string(scaling->block);
  if (problem.joined_every > 0) key += ",joined:" + std::to_string(problem.joined_every);
  key += " D=" + storage(problem.output, problem.d_order) + map_key(problem.d_map) +
         (problem.quantized ? ",quantized" : "");
  if (problem.unaligned_d) key += ",unaligned,pitch:" + std::to_string(std::min(problem.d_pitch_alignment, 32));
  if (linear.reads_c) key += " C=" + storage(linear.c, linear.c_order) + (linear.c_is_row ? ",bias" : "");
  return key + word(linear.a_scale, {"", " a_scale=one", " a_scale=rows"}) +
         word(linear.b_scale, {"", " b_scale=one", " b_scale=columns"}) + (problem.fast_fp8 ? " fast_fp8" : "") +
         word(problem.reduce, {"", " reduce=none", " reduce=sliced", " reduce=split", " reduce=stream"}) +
         (problem.sum_order == SumOrder::atomic ? " atomic" : "") +
         word(problem.family, {"", " kernel=ampere", " kernel=hopper", " kernel=blackwell"}) +
         (problem.formula != nullptr ? " epilogue=" + problem.formula->key : "");
}

}  // namespace heddle::ops
