// Checks the accesses to tensor memory: their bounds, their order, and that what they read was written.
#pragma once

#include "emulator/check/races.hpp"

namespace heddle::emulator::detail {

// These two make the state at its first use.
TensorMemory& tensor_memory_of(Block& block);
TensorWarp& tensor_state_of(Warp& warp);

// The accesses of one tcgen05 instruction, by one thread or by a whole warp.
class TensorTracker {
 public:
  TensorTracker(Warp& warp, const Instruction& instruction, TensorAccess::Kind kind, Mask threads, U64 accumulator = 0);

  // These stop the launch if the tile is not allocated. `role` names the operand in messages.
  void read(Block& block, const TensorTile& tile, std::string_view role);
  void write(Block& block, const TensorTile& tile, std::string_view role);
  // For a read that uses its values at once.
  void require_written(Block& block, const TensorTile& tile, std::string_view role, std::string_view advice = {});

  // How the instruction reads its operands in shared memory.
  [[nodiscard]] Access shared_read() const;
  [[nodiscard]] U32 number() const { return access_.number; }

 private:
  void touch(Block& block, const TensorTile& tile, std::string_view role, bool writes);
  void check(const TensorAccess& earlier, const Block& block, U32 lane, U32 column);
  [[nodiscard]] bool is_issued_after(const TensorAccess& earlier) const;

  Warp& warp_;
  const Instruction& instruction_;
  TensorAccess access_;
  std::vector<std::pair<U32, U32>> checked_;  // the warps and numbers of earlier accesses
};

// When an instruction uses a register that the warp's access of this number loaded.
void use_tensor_load(Warp& warp, U32 number);
// When a block's last thread exits.
void check_tensor_leaks(Launch& launch, const Block& block);

std::string name_tensor_cell(const Launch& launch, const Block& block, U32 lane, U32 column);

}  // namespace heddle::emulator::detail
