// The families of instructions. Each has one file here, which both decodes and runs it.
#pragma once

#include "emulator/core/decoder.hpp"

namespace heddle::emulator::detail {

using DecodeFunction = void (*)(Decoder&);
struct Opcode {
  std::string_view name;
  DecodeFunction decode;
};
using Opcodes = std::vector<Opcode>;

// Null if the emulator lacks the opcode.
// For an instruction that has been decoded.
Flow flow_of(const Instruction& instruction);
DecodeFunction family_of(std::string_view opcode);

Opcodes integer_opcodes();
Opcodes bit_opcodes();
Opcodes video_opcodes();
Opcodes float_opcodes();
Opcodes compare_opcodes();
Opcodes convert_opcodes();
Opcodes move_opcodes();
Opcodes load_store_opcodes();
Opcodes atomic_opcodes();
Opcodes control_opcodes();
Opcodes collective_opcodes();
Opcodes barrier_opcodes();
Opcodes mbarrier_opcodes();
Opcodes copy_opcodes();
Opcodes tensor_map_opcodes();
Opcodes matrix_move_opcodes();
Opcodes mma_opcodes();
Opcodes wmma_opcodes();
Opcodes wgmma_opcodes();
Opcodes tcgen05_opcodes();
Opcodes launch_control_opcodes();
Opcodes texture_opcodes();
Opcodes surface_opcodes();

// Families that share an opcode with another.
void decode_float(Decoder& decoder);
void decode_half(Decoder& decoder);
void decode_async_store(Decoder& decoder);  // st.async and red.async
void decode_copy_arrive(Decoder& decoder);  // cp.async.mbarrier.arrive
void decode_bulk_copy(Decoder& decoder);
// Blackwell's forms of cvt, mma, ldmatrix and stmatrix. These return false, and take nothing, for any other form.
bool decode_narrow_convert(Decoder& d);
bool decode_narrow_mma(Decoder& d);
bool decode_byte_matrix_move(Decoder& d);

// The two sides of the tensormap proxy: its acquiring fence, and a copy's use of a map in global memory.
void acquire_tensor_map(Warp& warp, const Instruction& instruction);
void check_tensor_map(Warp& warp, const Instruction& instruction, U32 lane, U64 address);

// Instructions that compute an operand for another. Their destination is put in front later.
Instruction address_instruction(const Operand& address);
Instruction own_address_instruction(const Operand& offset);
std::optional<Instruction> special_register(const Term& term);

// vprintf, __assertfail, malloc, free and the device runtime; null for any other name.
Handler system_call(std::string_view name, std::size_t arguments, std::size_t results);
Handler device_runtime_call(std::string_view name, std::size_t arguments);

inline void do_nothing(Warp& /*warp*/, const Instruction& /*instruction*/) {}

}  // namespace heddle::emulator::detail
