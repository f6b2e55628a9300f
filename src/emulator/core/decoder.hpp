// Turns statements into instructions. Each family in isa/ takes the modifiers and operands that it understands; any
// that are left over make the instruction unsupported, so nothing is ever ignored by accident.
#pragma once

#include <initializer_list>
#include <span>

#include "emulator/core/code.hpp"

namespace heddle::emulator::detail {

class Decoder {
 public:
  Decoder(Entry& entry, Function& function);
  void decode_function();

  // The instruction being built.
  Instruction* operator->() { return &instruction_; }
  Instruction& operator*() { return instruction_; }
  [[nodiscard]] std::string_view opcode() const { return statement_->opcode; }
  [[nodiscard]] const Entry& entry() const { return entry_; }
  [[nodiscard]] int arch() const;
  [[nodiscard]] bool in_kernel() const { return routine_.is_kernel; }

  // ---- Modifiers, in any order ----
  bool take(std::string_view modifier);
  // The position in `choices` of the first modifier that is among them.
  std::optional<U8> take_any(std::initializer_list<std::string_view> choices);
  U8 take_one(std::initializer_list<std::string_view> choices);
  void take_flag(std::string_view modifier, U32 flag) { instruction_.flags |= take(modifier) ? flag : 0; }
  void expect(std::string_view modifier) { take_one({modifier}); }
  Type take_type();
  Type take_type(std::initializer_list<Type> allowed);
  std::optional<Type> take_optional_type();
  [[nodiscard]] bool has_float_type() const;
  Space take_space();
  bool take_rounding();             // .rn, .rz, .rm or .rp
  U8 take_vector_size();            // 1 if there is none
  std::array<U32, 3> take_shape();  // m, n and k
  bool take_cache_hints();          // true if a cache-policy operand follows

  // ---- Operands, in order; each call appends to the instruction's ----
  [[nodiscard]] bool has_operand() const { return next_operand_ < statement_->operands.size(); }
  [[nodiscard]] const Term& peek(std::size_t ahead = 0) const;
  const Term& next();
  void destination(Type type) { destination(next(), type); }
  void source(Type type) { source(next(), type); }
  void sources(Type type, int count);
  void destination(const Term& term, Type type);
  void source(const Term& term, Type type);
  // d or d|p; always appends two.
  void destination_pair(Type type);
  // {a, b, ...}; one element may go without braces.
  void destinations(Type type, std::size_t count);
  void source_vector(const Term& term, Type type, std::size_t count);
  void source_vector(Type type, std::size_t count) { source_vector(next(), type, count); }
  // [a + offset]. Returns the space of the variable that it names, if it does.
  std::optional<Space> address() { return address(next(), 1); }
  std::optional<Space> address(const Term& term, std::size_t items);
  I64 immediate();
  void constant(U64 value, Type type = Type::b32);
  [[nodiscard]] std::optional<Type> register_type(const Term& term) const;
  [[nodiscard]] bool is_predicate(const Term& term) const { return register_type(term) == Type::pred; }
  [[nodiscard]] Function::Slot slot(const Term& term, bool written);  // an argument of a call
  [[nodiscard]] U32 label(std::string_view name) const;
  [[nodiscard]] const std::vector<std::string_view>& branch_targets(std::string_view name) const;

  // Fails unless the module's target is this or later.
  void require(int target) const;
  // Fails unless the target is one with an `a` or an `f`, and of one of these families: 100 stands for sm_103a too.
  void require_family(std::initializer_list<int> families) const;
  [[noreturn]] void fail(std::string_view reason) const;

 private:
  struct Named {
    const Variable* variable = nullptr;
    U32 index = 0;  // of %r<n>
  };
  struct Address {
    Space space;
    U64 value;
    bool in_frame;
  };
  void decode(const Statement& statement);
  U32 site_of(const Statement& statement);
  [[nodiscard]] Named find(std::string_view name) const;
  [[nodiscard]] Address address_of_variable(const Variable& variable) const;
  Operand register_operand(const Named& named);
  Operand fresh_register(Type type);
  Operand constant_operand(U64 value, Type type);
  Operand shared_address(U64 offset, Type type);
  Operand read(const Term& term, Type type);
  Operand compute(Instruction instruction, Type type);
  void check_width(const Term& term, const Variable& variable, Type type) const;
  std::span<const Term> elements(const Term& term, std::size_t count) const;

  Entry& entry_;
  Function& function_;
  const Routine& routine_;
  const Statement* statement_ = nullptr;
  Instruction instruction_;
  std::vector<std::string_view> modifiers_;  // not yet taken
  std::size_t next_operand_ = 0;

  std::vector<U8> widths_;  // of the virtual registers, in rows
  std::map<std::pair<const Variable*, U32>, Operand> registers_;
  std::map<std::pair<U64, U8>, U32> constants_;
  std::map<const Variable*, U64> frame_offsets_;
  std::map<U32, U32> sites_;  // by position
};

}  // namespace heddle::emulator::detail
