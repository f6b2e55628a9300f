// How asynchronous copies signal an mbarrier.
#pragma once

#include "emulator/core/access.hpp"

namespace heddle::emulator::detail {

SharedPlace locate_mbarrier(Warp& warp, const Instruction& instruction, const Operand& address, U32 lane, Space space);

// False if the mbarrier is not initialised. The warp then tries the instruction again later, so that an init which is
// merely late shows as the race that it is.
bool is_initialised(Warp& warp, const Instruction& instruction, const SharedPlace& place);

// The same for an arrival, which must also wait while the phase has all its arrivals and lacks only bytes.
bool takes_arrivals(Warp& warp, const Instruction& in, const SharedPlace& place);
// One lane's arrival for tcgen05.commit. Whoever waits for it learns that `time` has passed in `slot`.
void arrive_on_completion(Warp& warp, const Instruction& instruction, U32 lane, const SharedPlace& place, U32 slot,
                          U32 time);

// A copy by one lane that completes on an mbarrier. Data moves at once, but counts as complete only for those who have
// waited for the phase that the copy signals.
class Completion {
 public:
  Completion(Warp& warp, const Instruction& instruction, U32 lane, const SharedPlace& place);
  [[nodiscard]] Access access(Touch touch, bool shared) const;
  // `destination` is where the data went. With `in_pairs`, that may be the peer of the mbarrier's block.
  void finish(U64 bytes, const SharedPlace& destination, bool in_pairs = false) const;

 private:
  Warp& warp_;
  const Instruction& instruction_;
  U32 lane_;
  SharedPlace place_;
  Mbarrier& barrier_;
};

}  // namespace heddle::emulator::detail
