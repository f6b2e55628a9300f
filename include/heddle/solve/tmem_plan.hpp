// Chooses the shape of tcgen05.ld or tcgen05.st that moves a tile between tensor memory and a fragment.
#pragma once

#include "heddle/atom/tmem.hpp"
#include "heddle/solve/convert_plan.hpp"

namespace heddle::detail {

struct TmemPlan {
  Refusal refusal = {};
  TmemCopyAtom atom = {};
};

/// A shape fits if it gives each thread the elements that the fragment does, in any order. It repeats for up to 32
/// registers, past which an instruction saves nothing more.
HEDDLE_HOST_DEVICE constexpr TmemPlan plan_tmem_copy(const Ownership& owners, int element_bits, bool stores) {
  if (owners.threads() != 128)
    return {{"a warpgroup moves tensor memory, and this fragment belongs to {} threads", {owners.threads()}}};
  const int shapes[][2] = {{32, 32}, {16, 256}, {16, 128}, {16, 64}};
  for (const auto& [lanes, bits] : shapes) {
    TmemCopyAtom atom{lanes, bits, 1, stores};
    const Ownership moved = ownership(atom, owners.cols, element_bits);
    if (!moved.ok() || owners.partial() || moved.values() != owners.values()) continue;
    const ConvertPlan plan = plan_convert(moved, owners, element_bits);
    if (plan.refusal || plan.route == ConvertRoute::shuffle || plan.route == ConvertRoute::shared_memory) continue;
    atom.repeats = static_cast<int>(gcd(owners.cols * element_bits / bits, 32 / atom.registers()));
    return {.atom = atom};
  }
  return {{"warp w reaches only rows 32w to 32w + 31, and no shape of the instruction deals them out in this way"}};
}

}  // namespace heddle::detail
