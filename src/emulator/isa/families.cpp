#include "emulator/isa/families.hpp"

#include <algorithm>
#include <set>

namespace heddle::emulator::detail {
namespace {

bool has_modifier(const Statement& statement, std::string_view word) {
  return std::ranges::count(statement.modifiers, word) != 0;
}

bool only_moves_bytes(const Instruction& in) {
  const std::string_view opcode = in.statement->opcode;
  const auto has_modifiers = [&in](std::initializer_list<std::string_view> words) {
    return std::ranges::equal(in.statement->modifiers, words);
  };
  const auto ends_with = [&in](I64 value) { return in.operands.back().constant && in.operands.back().value == value; };
  if (opcode == "cvt") return has_modifiers({"u32", "u16"}) || has_modifiers({"u16", "u32"});
  if (opcode == "shr") return has_modifiers({"u16"}) && ends_with(8);
  if (opcode == "and") return has_modifiers({"b16"}) && ends_with(0xFF);
  return opcode == "prmt";
}

bool is_lanewise(std::string_view opcode) {
  static const auto opcodes = [] {
    std::set<std::string_view> all;
    for (const auto family :
         {integer_opcodes, bit_opcodes, video_opcodes, float_opcodes, compare_opcodes, convert_opcodes, move_opcodes}) {
      for (const Opcode& entry : family()) all.insert(entry.name);
    }
    return all;
  }();
  return opcodes.contains(opcode);
}

}  // namespace

Flow flow_of(const Instruction& instruction) {
  const Statement& statement = *instruction.statement;
  const std::string_view opcode = statement.opcode;
  if (opcode == "mov") return Flow::move;
  if (only_moves_bytes(instruction)) return Flow::bytes;
  if (opcode == "cvt") return Flow::conversion;
  if (opcode == "selp") return Flow::select;
  if (opcode == "shfl") return Flow::shuffle;
  const bool moves_bytes = has_modifier(statement, "b8") || has_modifier(statement, "b8x16");
  if ((opcode.ends_with("matrix") && moves_bytes) || has_modifier(statement, "bulk")) return Flow::effect;
  if (opcode == "ld" || opcode == "ldu" || opcode == "ldmatrix") return Flow::load;
  if ((opcode == "st" && !has_modifier(statement, "async")) || opcode == "stmatrix") return Flow::store;
  // Volta's shape has fragments of its own.
  if (opcode == "mma" && !(has_modifier(statement, "m8n8k4") && has_modifier(statement, "f16"))) return Flow::product;
  return is_lanewise(opcode) ? Flow::lanewise : Flow::effect;
}

DecodeFunction family_of(std::string_view opcode) {
  static const auto table = [] {
    std::map<std::string_view, DecodeFunction> all;
    for (const auto family :
         {integer_opcodes,     bit_opcodes,     video_opcodes,         float_opcodes,  compare_opcodes,
          convert_opcodes,     move_opcodes,    load_store_opcodes,    atomic_opcodes, control_opcodes,
          collective_opcodes,  barrier_opcodes, mbarrier_opcodes,      copy_opcodes,   tensor_map_opcodes,
          matrix_move_opcodes, mma_opcodes,     wmma_opcodes,          wgmma_opcodes,  texture_opcodes,
          surface_opcodes,     tcgen05_opcodes, launch_control_opcodes}) {
      for (const Opcode& entry : family()) all[entry.name] = entry.decode;
    }
    return all;
  }();
  const auto found = table.find(opcode);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace heddle::emulator::detail
