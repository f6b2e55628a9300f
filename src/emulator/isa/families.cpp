#include "emulator/isa/families.hpp"

namespace heddle::emulator::detail {

DecodeFunction family_of(std::string_view opcode) {
  static const auto table = [] {
    std::map<std::string_view, DecodeFunction> all;
    for (const auto family :
         {integer_opcodes, bit_opcodes, video_opcodes, float_opcodes, compare_opcodes, convert_opcodes, move_opcodes,
          load_store_opcodes, atomic_opcodes, control_opcodes, collective_opcodes, barrier_opcodes, mbarrier_opcodes,
          copy_opcodes, tensor_map_opcodes, matrix_move_opcodes, mma_opcodes, wmma_opcodes, wgmma_opcodes}) {
      for (const Opcode& entry : family()) all[entry.name] = entry.decode;
    }
    return all;
  }();
  const auto found = table.find(opcode);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace heddle::emulator::detail
