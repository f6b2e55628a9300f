#include "cli/selftest_cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <sstream>

namespace heddle::cli::selftest {
namespace {

bool on_any(int /*arch*/) { return true; }
bool on_hopper(int arch) { return arch == 90; }

struct CaseRow {
  const char* family;
  const char* name;
  bool (*runs_on)(int arch);
  /// {L} is an extent that grows with the GPU, and {S} is that of the products that are timed beside cuBLASLt.
  const char* command;
};

// A result of up to 2^18 elements is recomputed whole, and a larger one by samples. So the small cases have the ragged
// edges, and those with {L} make each block take several tiles in turn, which reuses its stages and accumulators.
// clang-format off
constexpr CaseRow case_rows[] = {
    {"ampere", "bf16",          on_any, "gemm {L}x{L}x400 --kernel ampere"},
    {"ampere", "f16-transposed", on_any, "gemm 200x136x328 --type f16 --a-order col --b-order row --beta 1 --kernel ampere"},
    {"ampere", "unaligned",     on_any, "gemm 101x67x75 --batch 3 --kernel ampere"},
    {"ampere", "tf32",          on_any, "gemm 200x136x100 --type tf32 --kernel ampere"},
    {"ampere", "f32",           on_any, "gemm 200x136x100 --type f32 --kernel ampere"},
    {"ampere", "f64",           on_any, "gemm 200x136x100 --type f64 --kernel ampere"},
    {"ampere", "fp8",           on_any, "gemm 200x136x400 --type e4m3 --a-scale rows --b-scale columns --kernel ampere"},
    {"ampere", "fast-fp8",      on_any, "gemm 200x136x400 --type e4m3 --fast-fp8 --kernel ampere"},
    {"ampere", "int8",          on_any, "gemm 200x136x400 --type s8 --kernel ampere"},
    {"ampere", "sliced-k",      on_any, "gemm 40x72x2056 --reduce sliced --kernel ampere"},
    {"ampere", "split-k",       on_any, "gemm 40x72x2056 --reduce split --kernel ampere"},
    {"ampere", "stream-k",      on_any, "gemm 200x136x1032 --reduce stream --kernel ampere"},
    {"ampere", "epilogue",      on_any, "gemm 200x136x328 --epilogue gelu(acc+b)+r --input b=1xN --input r=MxN --kernel ampere"},
    {"ampere", "groups",        on_any, "grouped 300x136x200 --sizes 100,0,7,193 --bias --kernel ampere"},
    {"ampere", "int4-weights",  on_any, "quantized 24x256x1024 --weights int4 --zeros --kernel ampere"},
    {"ampere", "nvfp4-weights", on_any, "quantized 24x256x1024 --weights nvfp4 --kernel ampere"},
    {"ampere", "sparse-weights", on_any, "quantized 24x256x1024 --weights sparse --kernel ampere"},
    {"ampere", "fp8-blocks",    on_any, "quantized 200x256x512 --weights fp8-blocks --kernel ampere"},
    {"ampere", "time-bf16",     on_any, "gemm {S}x{S}x{S} --kernel ampere"},
    {"ampere", "time-int8",     on_any, "gemm {S}x{S}x{S} --type s8 --kernel ampere"},
    {"ampere", "time-decode",   on_any, "gemm 16x{S}x{S} --kernel ampere"},

    {"hopper", "bf16",          on_hopper, "gemm {L}x{L}x400 --kernel hopper"},
    {"hopper", "f16-transposed", on_hopper, "gemm 200x136x328 --type f16 --a-order col --b-order row --beta 1 --kernel hopper"},
    {"hopper", "unaligned",     on_hopper, "gemm 101x67x75 --batch 3 --kernel hopper"},
    {"hopper", "multicast",     on_hopper, "gemm {L}x{L}x400 --plan 128x128,cluster=2x1"},
    {"hopper", "ping-pong",     on_hopper, "gemm {L}x{L}x400 --plan 64x128,consumers=2,pingpong"},
    {"hopper", "tf32",          on_hopper, "gemm 200x136x100 --type tf32 --kernel hopper"},
    {"hopper", "fp8",           on_hopper, "gemm 200x136x400 --type e4m3 --a-scale rows --b-scale columns --kernel hopper"},
    {"hopper", "int8",          on_hopper, "gemm 200x144x400 --type s8 --b-order row --kernel hopper"},
    {"hopper", "split-k",       on_hopper, "gemm 40x72x2056 --plan 64x64,splits=4"},
    {"hopper", "cluster-k",     on_hopper, "gemm 40x72x2056 --plan 64x64,cluster_k=2"},
    {"hopper", "stream-k",      on_hopper, "gemm 200x136x1032 --reduce stream --kernel hopper"},
    {"hopper", "epilogue",      on_hopper, "gemm 200x136x328 --epilogue gelu(acc+b)+r --input b=1xN --input r=MxN --kernel hopper"},
    {"hopper", "groups",        on_hopper, "grouped 300x136x200 --sizes 100,0,7,193 --bias --kernel hopper"},
    {"hopper", "int4-weights",  on_hopper, "quantized 24x256x1024 --weights int4 --zeros --kernel hopper"},
    {"hopper", "nvfp4-weights", on_hopper, "quantized 24x256x1024 --weights nvfp4 --kernel hopper"},
    {"hopper", "sparse-weights", on_hopper, "quantized 24x256x1024 --weights sparse --kernel hopper"},
    {"hopper", "fp8-blocks",    on_hopper, "quantized 200x256x512 --weights fp8-blocks --kernel hopper"},
    {"hopper", "time-bf16",     on_hopper, "gemm {S}x{S}x{S} --kernel hopper"},
    {"hopper", "time-fp8",      on_hopper, "gemm {S}x{S}x{S} --type e4m3 --kernel hopper"},
    {"hopper", "time-decode",   on_hopper, "gemm 16x{S}x{S} --kernel hopper"},

    {"chain", "registers",      on_any, "chain {L}x64x128x64 --activation relu --route registers"},
    {"chain", "shared-memory",  on_any, "chain 200x64x128x64 --activation swiglu --route shared"},

    {"conv", "forward",         on_any, "conv 2x14x14x64 64x3x3x64 --padding 1"},
    {"conv", "input-gradient",  on_any, "conv 2x14x14x64 64x3x3x64 --padding 1 --stride 2 --gradient input"},
    {"conv", "weight-gradient", on_any, "conv 2x14x14x64 64x3x3x64 --padding 1 --gradient weight"},
    {"conv", "depthwise",       on_any, "conv 2x14x14x64 64x3x3x1 --padding 1 --groups 64"},

    {"moe", "layer",            on_any, "moe 72x128x64 --experts 8 --top 2"},

    {"attention", "forward",    on_hopper, "attention 1x4x200x64 --kv-heads 2 --causal top-left"},
    {"attention", "backward",   on_hopper, "attention 1x2x200x64 --backward"},
    {"attention", "decode",     on_hopper, "attention 2x8x1x128 --keys 300 --kv-heads 2 --page-size 16"},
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
    cases.push_back({row.family, row.name, {std::istream_iterator<std::string>(line), {}}, beside_peer});
  }
  return cases;
}

}  // namespace heddle::cli::selftest
