#include "cli/selftest_cases.hpp"

#include <fmt/format.h>

#include <iterator>
#include <sstream>

#include "ops/core/option_words.hpp"

namespace heddle::cli::selftest {
namespace {

using runtime::is_sm100;
bool is_any(int /*arch*/) { return true; }
bool is_hopper(int arch) { return arch == 90; }
bool is_blackwell(int arch) { return is_sm100(arch) || runtime::is_sm120(arch); }
// The family `blackwell` has a kernel for sm_100 and one for sm_120. Without microscales, Hopper runs the second too.
bool runs_sm120(int arch) { return runtime::is_sm120(arch) || is_hopper(arch); }
bool runs_either(int arch) { return is_sm100(arch) || runs_sm120(arch); }
bool runs_int8(int arch) { return arch == 100 || runs_sm120(arch); }

struct CaseRow {
  const char* family;  ///< If --kernel takes this word, the command is given it.
  const char* name;
  bool (*runs_on)(int arch);
  /// {L} is an extent that grows with the GPU, and {S} is that of the products that are timed beside cuBLASLt.
  const char* command;
};

// A result of up to 2^18 elements is recomputed whole, and a larger one by samples. So the small cases have the ragged
// edges, and those with {L} make each block take several tiles in turn, which reuses its stages and accumulators.
// clang-format off
constexpr CaseRow case_rows[] = {
    {"ampere", "bf16",           is_any, "gemm {L}x{L}x400"},
    {"ampere", "f16-transposed", is_any, "gemm 200x136x328 --type f16 --a-order col --b-order row --beta 1"},
    {"ampere", "unaligned",      is_any, "gemm 101x67x75 --batch 3"},
    {"ampere", "tf32",           is_any, "gemm 200x136x100 --type tf32"},
    {"ampere", "f32",            is_any, "gemm 200x136x100 --type f32"},
    {"ampere", "f64",            is_any, "gemm 200x136x100 --type f64"},
    {"ampere", "fp8",            is_any, "gemm {L}x{L}x400 --type e4m3 --a-scale rows --b-scale columns"},
    {"ampere", "fast-fp8",       is_any, "gemm 200x136x400 --type e4m3 --fast-fp8"},
    {"ampere", "int8",           is_any, "gemm {L}x{L}x400 --type s8"},
    {"ampere", "sliced-k",       is_any, "gemm 40x72x2056 --reduce sliced"},
    {"ampere", "split-k",        is_any, "gemm 40x72x2056 --reduce split"},
    {"ampere", "stream-k",       is_any, "gemm 200x136x1032 --reduce stream"},
    {"ampere", "epilogue",       is_any, "gemm {L}x{L}x328 --epilogue gelu(acc+b)+r --input b=1xN --input r=MxN"},
    {"ampere", "groups",         is_any, "grouped 300x136x200 --sizes 100,0,7,193 --bias"},
    {"ampere", "int4-weights",   is_any, "quantized 24x256x1024 --weights int4 --zeros"},
    {"ampere", "nvfp4-weights",  is_any, "quantized 24x256x1024 --weights nvfp4"},
    {"ampere", "sparse-weights", is_any, "quantized 24x256x1024 --weights sparse"},
    {"ampere", "fp8-blocks",     is_any, "quantized 200x256x512 --weights fp8-blocks"},
    {"ampere", "time-bf16",      is_any, "gemm {S}x{S}x{S}"},
    {"ampere", "time-int8",      is_any, "gemm {S}x{S}x{S} --type s8"},
    {"ampere", "time-decode",    is_any, "gemm 16x{S}x{S}"},

    {"hopper", "bf16",           is_hopper, "gemm {L}x{L}x400"},
    {"hopper", "f16-transposed", is_hopper, "gemm 200x136x328 --type f16 --a-order col --b-order row --beta 1"},
    {"hopper", "unaligned",      is_hopper, "gemm 101x67x75 --batch 3"},
    {"hopper", "multicast",      is_hopper, "gemm {L}x{L}x400 --plan 128x128,cluster=2x1"},
    {"hopper", "ping-pong",      is_hopper, "gemm {L}x{L}x400 --plan 64x128,consumers=2,pingpong"},
    {"hopper", "tf32",           is_hopper, "gemm 200x136x100 --type tf32"},
    {"hopper", "fp8",            is_hopper, "gemm {L}x{L}x400 --type e4m3 --a-scale rows --b-scale columns"},
    {"hopper", "int8",           is_hopper, "gemm {L}x{L}x400 --type s8 --b-order row"},
    {"hopper", "split-k",        is_hopper, "gemm 40x72x2056 --plan 64x64,splits=4"},
    {"hopper", "cluster-k",      is_hopper, "gemm 40x72x2056 --plan 64x64,cluster_k=2"},
    {"hopper", "stream-k",       is_hopper, "gemm 200x136x1032 --reduce stream"},
    {"hopper", "epilogue",       is_hopper, "gemm {L}x{L}x328 --epilogue gelu(acc+b)+r --input b=1xN --input r=MxN"},
    {"hopper", "groups",         is_hopper, "grouped 300x136x200 --sizes 100,0,7,193 --bias"},
    {"hopper", "int4-weights",   is_hopper, "quantized 24x256x1024 --weights int4 --zeros"},
    {"hopper", "nvfp4-weights",  is_hopper, "quantized 24x256x1024 --weights nvfp4"},
    {"hopper", "sparse-weights", is_hopper, "quantized 24x256x1024 --weights sparse"},
    {"hopper", "fp8-blocks",     is_hopper, "quantized 200x256x512 --weights fp8-blocks"},
    {"hopper", "time-bf16",      is_hopper, "gemm {S}x{S}x{S}"},
    {"hopper", "time-fp8",       is_hopper, "gemm {S}x{S}x{S} --type e4m3"},
    {"hopper", "time-decode",    is_hopper, "gemm 16x{S}x{S}"},

    {"blackwell", "bf16",           runs_either,  "gemm {L}x{L}x400"},
    {"blackwell", "f16-transposed", runs_either,  "gemm 200x136x328 --type f16 --a-order col --b-order row --beta 1"},
    {"blackwell", "unaligned",      runs_either,  "gemm 101x67x75 --batch 3"},
    {"blackwell", "few-rows",       runs_either,  "gemm 8x520x328"},
    {"blackwell", "one-block",      is_sm100,     "gemm {L}x{L}x400 --plan 128x128,blackwell"},
    {"blackwell", "block-pair",     is_sm100,     "gemm {L}x{L}x400 --plan 128x256,blackwell,cluster=2x1"},
    {"blackwell", "ragged-pair",    is_sm100,     "gemm 328x264x328 --plan 128x256,blackwell,cluster=2x1"},
    {"blackwell", "cooperative",    runs_sm120,   "gemm {L}x{L}x400 --plan 128x128,blackwell,consumers=2"},
    {"blackwell", "ping-pong",      runs_sm120,   "gemm {L}x{L}x400 --plan 64x128,blackwell,pingpong"},
    {"blackwell", "tf32",           runs_either,  "gemm 200x136x100 --type tf32"},
    {"blackwell", "fp8",            runs_either,  "gemm {L}x{L}x400 --type e4m3 --a-scale rows --b-scale columns"},
    {"blackwell", "fp8-transposed", runs_either,  "gemm 208x144x400 --type e5m2 --a-order col --b-order row"},
    {"blackwell", "int8",           runs_int8,    "gemm {L}x{L}x400 --type s8"},
    {"blackwell", "split-k",        runs_either,  "gemm 40x72x2056 --reduce split"},
    {"blackwell", "stream-k",       runs_sm120,   "gemm 200x136x1032 --reduce stream"},
    {"blackwell", "epilogue",       runs_either,  "gemm {L}x{L}x328 --epilogue gelu(acc+b)+r --input b=1xN --input r=MxN"},
    {"blackwell", "gated",          runs_either,  "gemm 200x256x328 --epilogue swiglu(acc) --scatter"},
    {"blackwell", "groups",         runs_either,  "grouped 300x136x200 --sizes 100,0,7,193 --bias"},
    {"blackwell", "groups-along-k", runs_either,  "grouped 136x136x300 --sizes 100,0,7,193 --along k --a-order col --b-order row"},
    {"blackwell", "gathered",       runs_sm120,   "gemm 200x136x328 --gather"},
    {"blackwell", "mxfp8",          is_blackwell, "gemm {L}x{L}x416 --type e4m3 --a-scale e8m0 --b-scale e8m0"},
    {"blackwell", "mxfp4",          is_blackwell, "gemm 200x136x832 --type e2m1 --a-scale e8m0 --b-scale e8m0"},
    {"blackwell", "nvfp4",          is_blackwell, "gemm {L}x{L}x832 --type e2m1 --a-scale e4m3 --b-scale e4m3"},
    {"blackwell", "time-bf16",      runs_either,  "gemm {S}x{S}x{S}"},
    {"blackwell", "time-fp8",       runs_either,  "gemm {S}x{S}x{S} --type e4m3"},
    {"blackwell", "time-decode",    runs_either,  "gemm 16x{S}x{S}"},

    {"chain", "registers",     is_any, "chain {L}x64x128x64 --activation relu --route registers"},
    {"chain", "shared-memory", is_any, "chain 200x64x128x64 --activation swiglu --route shared"},

    {"conv", "forward",         is_any, "conv 2x14x14x64 64x3x3x64 --padding 1"},
    {"conv", "input-gradient",  is_any, "conv 2x14x14x64 64x3x3x64 --padding 1 --stride 2 --gradient input"},
    {"conv", "weight-gradient", is_any, "conv 2x14x14x64 64x3x3x64 --padding 1 --gradient weight"},
    {"conv", "depthwise",       is_any, "conv 2x14x14x64 64x3x3x1 --padding 1 --groups 64"},

    {"moe", "layer", is_any, "moe 72x128x64 --experts 8 --top 2"},

    {"attention", "forward",  is_hopper, "attention 1x4x200x64 --kv-heads 2 --causal top-left"},
    {"attention", "backward", is_hopper, "attention 1x2x200x64 --backward"},
    {"attention", "decode",   is_hopper, "attention 2x8x1x128 --keys 300 --kv-heads 2 --page-size 16"},
};
// clang-format on

}  // namespace

std::vector<std::string> family_names() {
  std::vector<std::string> names;
  for (const CaseRow& row : case_rows) {
    if (names.empty() || names.back() != row.family) names.emplace_back(row.family);
  }
  return names;
}

std::vector<Case> cases_for(const runtime::DeviceInfo& device, int timed_size) {
  // An emulator has a flagship's SMs, but would take hours over their work.
  const int sms = device.emulated ? 8 : device.sm_count;
  std::vector<Case> cases;
  for (const CaseRow& row : case_rows) {
    const bool beside_peer = std::string_view(row.command).find("{S}") != std::string_view::npos;
    if (!row.runs_on(device.arch) || (beside_peer && (timed_size == 0 || device.emulated))) continue;
    std::istringstream line(
        fmt::format(fmt::runtime(row.command), fmt::arg("L", 32 * sms + 16), fmt::arg("S", timed_size)));
    Case one = {row.family, row.name, {std::istream_iterator<std::string>(line), {}}, beside_peer};
    for (const auto& choice : ops::option_words<KernelFamily>) {
      if (one.family == choice.command_line) one.words.insert(one.words.end(), {"--kernel", one.family});
    }
    cases.push_back(std::move(one));
  }
  return cases;
}

}  // namespace heddle::cli::selftest
