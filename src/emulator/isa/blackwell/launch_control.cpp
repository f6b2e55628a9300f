// Cluster launch control: a running cluster takes over the work of one that has not started.
#include "emulator/isa/mbarrier.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

// The first block's index, and then whether the request succeeded. A failed one holds an index outside every grid.
using Response = std::array<U32, 4>;
constexpr Response failed_response{~0U, ~0U, ~0U, 0};
constexpr U32 to_all_blocks = 1;

// The operands are the response's address and the mbarrier.
void try_cancel(Warp& warp, const Instruction& in) {
  Launch& launch = *warp.launch;
  launch.require_turn();
  const std::span<Block> blocks =
      in.has(to_all_blocks) ? std::span(warp.block->cluster->blocks) : std::span(warp.block, 1);
  const auto mbarrier_of = [&](U32 lane, Block& block) {
    return SharedPlace{&block, locate_mbarrier(warp, in, in.operands[1], lane, in.space).address};
  };
  for (const U32 lane : Lanes{warp.mask}) {
    for (Block& block : blocks) {
      if (!is_initialised(warp, in, mbarrier_of(lane, block))) return;
    }
  }
  if (warp.block->saw_failed_cancel) {
    stop(warp, in, Outcome::illegal,
         text("{} runs clusterlaunchcontrol.try_cancel at {}, after its block has seen such a request fail",
              name_threads(warp, warp.mask), launch.findings.where(warp.site(in))));
  }
  for (const U32 lane : Lanes{warp.mask}) {
    const U32 address =
        locate_shared(warp, in, lane, warp.address(in.operands[0], lane), in.space, {sizeof(Response), 16}).address;
    Response response = failed_response;
    if (const std::optional<U32> cluster = launch.cancel_cluster()) {
      const Dim3 first = launch.block_index(*cluster, 0);
      response = {first.x, first.y, first.z, 1};
    }
    for (Block& block : blocks) {
      const SharedPlace to{&block, address};
      const Completion completion(warp, in, lane, mbarrier_of(lane, block));
      std::memcpy(to.data(), response.data(), sizeof response);
      if (launch.checks)
        Tracker(warp, in, completion.access(Touch::response_write, true)).touch(to.key(), sizeof response);
      completion.finish(sizeof response, to);
    }
  }
}

void is_canceled(Warp& warp, const Instruction& in) {
  Mask succeeded = 0;
  for (const U32 lane : Lanes{warp.mask}) succeeded |= warp.row(in.operands[1], 3)[lane] != 0 ? lane_bit(lane) : 0;
  warp.block->saw_failed_cancel |= succeeded != warp.mask;
  warp.write_predicate(in.operands[0], succeeded);
}

// `count` destinations, from axis `mode` on, and then the response.
void get_first_block(Warp& warp, const Instruction& in) {
  std::array<Row, 4> words;
  for (U32 index = 0; index < in.count; ++index) words[index] = warp.row(in.operands.back(), in.mode + index);
  for (U32 index = 0; index < in.count; ++index) warp.write_row(in.operands[index], words[index]);
}

void decode_launch_control(Decoder& d) {
  d.require(100);
  d.expect("b128");
  if (d.take_one({"try_cancel", "query_cancel"}) == 0) {
    d.expect("async");
    d.expect("mbarrier::complete_tx::bytes");
    d.take_flag("multicast::cluster::all", to_all_blocks);
    if (d->has(to_all_blocks)) d.require_family({100, 120});
    d->space = d.take_space();
    d.address();
    d.address();
    d->run = try_cancel;
    return;
  }
  const U8 query =
      d.take_one({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z", "get_first_ctaid", "is_canceled"});
  if (query == 3) d.expect("v4");
  d->mode = query % 3;
  d->count = query == 3 ? 4 : 1;
  d.destinations(d.take_type({query == 4 ? Type::pred : Type::b32}), d->count);
  d.source(Type::b128);
  d->run = query == 4 ? is_canceled : get_first_block;
}

}  // namespace

Opcodes launch_control_opcodes() { return {{"clusterlaunchcontrol", decode_launch_control}}; }

}  // namespace heddle::emulator::detail
