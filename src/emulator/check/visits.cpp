// A block's shared memory exists only from its start to its exit. Checks that other blocks and bulk copies keep to
// that.
#include <algorithm>

#include "emulator/check/races.hpp"

namespace heddle::emulator::detail {
namespace {

void report_visit(Launch& launch, const Block& block, const Visit& visit, std::string_view problem,
                  bool warning = false) {
  const U32 cluster = block.cluster->number;
  const auto message = [&] {
    return text("the {} by {} at {}, on {}, {}", visit.what, name_threads(launch, cluster, visit.warp, visit.lanes),
                launch.findings.where(visit.site),
                name_shared(launch, cluster, block.rank << rank_shift | visit.address), problem);
  };
  launch.findings.add({FaultKind::race, visit.site, FindingKey::no_site, warning}, message);
}

void report_early_exit(Launch& launch, const Block& block, const Visit& visit) {
  if (launch.device.limits.arch >= 100 && channel_of(visit.slot) == Channel::bulk_read) {
    return report_visit(launch, block, visit,
                        "may still be running when the block exits, which PTX forbids and CUTLASS does on Blackwell",
                        true);
  }
  report_visit(
      launch, block, visit,
      visit.warp / launch.warps_per_block == block.rank
          ? "may still be running when the block exits; wait for the copy first"
          : "may come after that block has exited; it must wait for this, or all must end with a cluster barrier");
}

}  // namespace

void note_visit(Warp& warp, const Instruction& instruction, Block& target, Visit visit) {
  Launch& launch = *warp.launch;
  visit.site = warp.site(instruction);
  visit.warp = warp.agent;
  if (&target != warp.block) {
    const auto has_run = [&](const Warp& other) {
      return std::ranges::any_of(warp.order.views(), [&](const Order::View& view) {
        return (view.lanes & visit.lanes) != 0 &&
               view.knowledge.near.known(other.order.slot(Channel::executed), 1) != 0;
      });
    };
    if (std::ranges::none_of(target.warps, has_run)) {
      report_visit(launch, target, visit, "may come before that block has started; a cluster barrier must come first");
    }
  }
  if (target.live_warps == 0) return report_early_exit(launch, target, visit);
  const auto same = std::ranges::find_if(target.visits, [&](const Visit& other) {
    return other.slot == visit.slot && other.site == visit.site && other.lanes == visit.lanes;
  });
  (same != target.visits.end() ? *same : target.visits.emplace_back()) = visit;
}

void check_visits(Launch& launch, const Block& block) {
  for (const Visit& visit : block.visits) {
    if ((visit.lanes & ~block.last_words.near.known(visit.slot, visit.time)) != 0)
      report_early_exit(launch, block, visit);
  }
}

}  // namespace heddle::emulator::detail
