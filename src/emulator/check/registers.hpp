// Catches the use of a register that a wgmma in flight still owns, and a missing wgmma.fence.
//
// Compilers copy accumulators from one virtual register to another, and ptxas removes the copies again. So a move is
// not an access here: it hands the register's state on.
#pragma once

#include "emulator/core/code.hpp"

namespace heddle::emulator::detail {

class RegisterWatch {
 public:
  void reset(U32 registers);
  // Before any instruction with a watched operand, other than a wgmma.
  void touch(Warp& warp, const Instruction& instruction);
  // The warp's wgmma number `sequence`, counted from 1. Its first `accumulators` operands are those.
  void issue(Warp& warp, const Instruction& wgmma, U32 sequence, U32 accumulators);
  // The tcgen05.ld that is the warp's access of this number. A use of one of its registers proves it complete.
  void load_from_tensor_memory(const Instruction& load, U32 number);
  void fence() {
    ++fences_;
    fence_is_fresh_ = true;
  }
  void commit() { fence_is_fresh_ = false; }
  void complete(U32 sequence) { completed_ = std::max(completed_, sequence); }

 private:
  struct State {
    U32 written_by = 0, read_by = 0;  // wgmmas
    U32 wgmma_site = 0;
    U32 tensor_load = 0;
    U32 touched_after = 0;  // how many fences had run at the last ordinary access
    U32 touch_site = 0;
    bool touched = false;
  };
  std::vector<State> states_;
  U32 completed_ = 0, fences_ = 0;
  U32 used_tensor_load_ = 0;
  // The compiler may sink arithmetic below a fence, and ptxas then adds one; so a fence covers all up to a commit.
  bool fence_is_fresh_ = false;
};

}  // namespace heddle::emulator::detail
