// A plan in words: for people, for `parse_plan`, and as the source that NVRTC compiles.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "ops/gemm_plan.hpp"

namespace heddle::ops {
namespace {

const char* order_name(Order order) { return order == Order::row ? "row" : order == Order::col ? "col" : "any"; }

[[noreturn]] void refuse_plan(std::string_view part) {
  throw Error(
      fmt::format("cannot read '{}' in the plan; write it as 128x256,cluster=2x1 with any of swap, consumers, "
                  "stages, band, clusters, defer and spacing as NAME=NUMBER",
                  part.substr(0, 80)));
}

int read_number(std::string_view digits, std::string_view part) {
  int number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || number < 0 || number > 1 << 20) refuse_plan(part);
  return number;
}

void read_pair(std::string_view pair, std::string_view part, int& first, int& second) {
  const std::size_t cross = pair.find_first_of("xX");
  if (cross == std::string_view::npos) refuse_plan(part);
  first = read_number(pair.substr(0, cross), part);
  second = read_number(pair.substr(cross + 1), part);
}

}  // namespace

std::string to_string(const GemmPlan& plan) {
  const HopperGemm& kernel = plan.kernel;
  return fmt::format("{}x{},cluster={}x{}{},consumers={},stages={},band={},clusters={},defer={:d}{}", kernel.tile_m,
                     kernel.tile_n, kernel.cluster_m, kernel.cluster_n, plan.swapped ? ",swap=1" : "", kernel.consumers,
                     kernel.stages, plan.order.band, plan.clusters, kernel.deferred_store,
                     kernel.deferred_store ? fmt::format(",spacing={}", plan.strip_spacing) : "");
}

GemmPlan parse_plan(std::string_view words, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  static constexpr std::pair<std::string_view, int GemmChoice::*> fields[] = {
      {"swap", &GemmChoice::swapped},         {"consumers", &GemmChoice::consumers},
      {"stages", &GemmChoice::stages},        {"band", &GemmChoice::band},
      {"clusters", &GemmChoice::clusters},    {"defer", &GemmChoice::deferred},
      {"spacing", &GemmChoice::strip_spacing}};
  GemmChoice choice;
  for (std::size_t start = 0; start <= words.size();) {
    const std::size_t end = std::min(words.find(',', start), words.size());
    const std::string_view part = words.substr(start, end - start);
    const std::string_view name = part.substr(0, part.find('='));
    const std::string_view value = part.substr(std::min(name.size() + 1, part.size()));
    const auto* const field = std::ranges::find(fields, name, [](const auto& entry) { return entry.first; });
    if (start == 0) {
      read_pair(part, part, choice.tile_m, choice.tile_n);
    } else if (name == "cluster") {
      read_pair(value, part, choice.cluster_m, choice.cluster_n);
    } else if (field != std::end(fields)) {
      choice.*field->second = read_number(value, part);
    } else {
      refuse_plan(part);
    }
    start = end + 1;
  }
  return complete_plan(choice, problem, device);
}

std::string summary(const GemmPlan& plan) {
  const HopperGemm& kernel = plan.kernel;
  if (plan.waves == 0) return "nothing to compute";
  return fmt::format(
      "Hopper kernel, tile {}x{}x{}{}, cluster {}x{}\n"
      "1 producer and {} consumer warpgroup(s), {} stages, {} KiB of shared memory\n"
      "{} tile(s) on {} block(s) in {} wave(s), stored {}",
      kernel.tile_m, kernel.tile_n, kernel.tile_k(), plan.swapped ? " of the transposed product" : "", kernel.cluster_m,
      kernel.cluster_n, kernel.consumers, kernel.stages, kernel.shared_bytes() / 1024,
      std::int64_t{plan.order.count()} * kernel.cluster_blocks(), plan.clusters * kernel.cluster_blocks(), plan.waves,
      kernel.deferred_store ? "during the next tile" : "as they finish");
}

runtime::KernelSource kernel_source(const GemmPlan& plan) {
  const HopperGemm& kernel = plan.kernel;
  return {.text = fmt::format(
              "#include \"heddle/kernel/hopper_gemm.cuh\"\n"
              "using namespace heddle;\n"
              "constexpr HopperGemm config{{.input = Type::{}, .output = Type::{}, .a_order = Order::{}, .b_order = "
              "Order::{}, "
              ".c_order = Order::{}, .d_order = Order::{}, .reads_c = {}, .plain_stores = {}, .tile_m = {}, .tile_n = "
              "{}, .consumers = {}, "
              ".cluster_m = {}, .cluster_n = {}, .stages = {}, .store_depth = {}, .deferred_store = {}}};\n"
              "extern \"C\" __global__ void __launch_bounds__(config.threads(), 1)\n"
              "heddle_gemm(const __grid_constant__ HopperGemmArguments arguments) {{ "
              "HopperGemmKernel<config>::run(arguments); }}\n",
              name(kernel.input), name(kernel.output), order_name(kernel.a_order), order_name(kernel.b_order),
              order_name(kernel.c_order), order_name(kernel.d_order), kernel.reads_c, kernel.plain_stores,
              kernel.tile_m, kernel.tile_n, kernel.consumers, kernel.cluster_m, kernel.cluster_n, kernel.stages,
              kernel.store_depth, kernel.deferred_store),
          .entry = "heddle_gemm",
          .shared_bytes = kernel.shared_bytes()};
}

}  // namespace heddle::ops
