// tcgen05.mma's instruction descriptor. It is a value in a register, so no assembler can check it.
#pragma once

#include "emulator/isa/blackwell/element.hpp"
#include "emulator/isa/blackwell/tcgen05.hpp"

namespace heddle::emulator::detail {

enum class MmaKind : U8 { f16, tf32, f8f6f4, i8, mxf8f6f4, mxf4, mxf4nvf4 };

// What the instruction's modifiers say.
struct MmaForm {
  MmaKind kind = MmaKind::f16;
  bool sparse = false, a_in_tensor_memory = false;
  U32 scale_blocks = 0;  // how many scales a row of A has

  [[nodiscard]] bool packs_fp4() const { return kind >= MmaKind::mxf4; }
};

struct InstructionDescriptor {
  struct Input {
    Element element = Element::f16;
    bool mn_major = false;
    U32 scale_byte = 0;
  };
  Input a, b;
  Type d = Type::f32;
  Element scale = Element::ue8m0;
  U32 m = 0, n = 0;
  U32 sparsity_selector = 0;
  bool negate = false, saturate = false;
};

// Stops the launch if the descriptor is illegal for this form.
InstructionDescriptor read_instruction_descriptor(const Issuer& issuer, const MmaForm& form, U32 bits);

}  // namespace heddle::emulator::detail
