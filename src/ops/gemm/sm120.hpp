// The family of GEMM kernels for sm_120 and sm_121: the Hopper kernel's skeleton, loaders and stores, around a mainloop
// of mma.sync. Without microscales the same kernels run on sm_90, where they can be verified and timed.
#pragma once

#include "ops/gemm/sm90.hpp"

namespace heddle::ops {

/// Of a Hopper choice it has only the fields that its plan's words name.
struct Sm120Kernel : Sm90Kernel {
  [[nodiscard]] const ConsumerMmaSyncMainloopConfig& warps() const {
    const auto* const scaled = std::get_if<MicroscaledMmaSyncMainloopConfig>(&mainloop);
    return scaled != nullptr ? scaled->warps : std::get<ConsumerMmaSyncMainloopConfig>(mainloop);
  }
};

/// Whether the device and the problem allow this family at all.
Refusal check_sm120(const GemmProblem& problem, const runtime::DeviceInfo& device);
/// Whether the planner gives the problem to this family.
bool sm120_takes(const GemmProblem& problem, const runtime::DeviceInfo& device);
/// Fills in a kernel whose choice is set, or says why that is illegal.
Refusal configure(Sm120Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device);

std::string to_text(const Sm120Kernel& kernel);

double predict_us(const Sm120Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device);
void list_sm120(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device);

/// The one tile, for all sizes, with which a call does stream-K.
std::optional<Sm90Choice> sm120_stream_tile(const GemmProblem& problem, const runtime::DeviceInfo& device);

Plan plan_of(const Sm120Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated = {});

std::unique_ptr<Family> sm120_family(const GemmProblem& problem, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
