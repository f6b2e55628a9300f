#include "emulator/isa/lanewise.hpp"

#include <cfenv>

namespace heddle::emulator::detail {

void on_each_lane(Warp& warp, const Instruction& instruction) {
  const std::vector<Operand>& operands = instruction.operands;
  Mask truths = 0;
  for (const U32 lane : Lanes{warp.mask}) {
    std::array<U64, 4> in{};
    for (std::size_t index = 1; index < operands.size(); ++index) {
      const Operand& source = operands[index];
      in[index - 1] = source.rows == 0 ? warp.predicate(source) >> lane & 1 : warp.read(source, lane);
    }
    const U64 result = instruction.lane_function(instruction, in[0], in[1], in[2], in[3]);
    if (operands[0].rows != 0) warp.write(operands[0], lane, result);
    truths |= result != 0 ? lane_bit(lane) : 0;
  }
  if (operands[0].rows == 0) warp.write_predicate(operands[0], truths);
}

// The arithmetic sits behind a function pointer, so the compiler cannot move it across the change of mode.
void on_each_lane_rounded(Warp& warp, const Instruction& instruction) {
  constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(modes.at(static_cast<U8>(instruction.rounding)));
  on_each_lane(warp, instruction);
  std::fesetround(FE_TONEAREST);
}

}  // namespace heddle::emulator::detail
