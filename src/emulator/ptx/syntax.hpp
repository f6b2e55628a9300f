// A parsed PTX module. Names are views into its text, and are resolved later, when a kernel is linked.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "emulator/ptx/source_map.hpp"
#include "emulator/ptx/type.hpp"

namespace heddle::emulator::detail {

// An operand as written.
struct Term {
  enum class Kind : U8 { name, integer, f32, f64, vector, address, list, pair };
  Kind kind = Kind::integer;
  bool negated = false;  // !p
  std::string_view name{};
  std::string_view component{};  // the x of %tid.x
  U64 value = 0;                 // a number's bits, or the offset added to a name
  std::vector<Term> items{};     // of {a, b}, [a, b], (a, b) or a|b
};

// The bits of a number, as a value of this type.
U64 literal_bits(const Term& number, Type type);

struct Statement {
  std::string_view opcode;
  std::vector<std::string_view> modifiers;  // without their dots
  std::optional<Term> guard;
  std::vector<Term> operands;
  int line = 0;
  U32 scope = 0;
  U32 position = 0;  // in the source map
};

struct Variable {
  // Bytes of the initial value that hold part of an address.
  struct Relocation {
    U64 offset = 0;
    std::string_view symbol;
    U64 addend = 0;
    U32 first_byte = 0, bytes = 0;
  };
  std::string_view name;
  Space space = Space::reg;
  Type type = Type::b8;
  U64 size = 0, alignment = 1;
  U32 count = 0;  // %r<count>
  bool is_extern = false;
  bool is_array = false;  // or a vector
  std::vector<U8> initial;
  std::vector<Relocation> relocations;
};

// What one pair of braces declares.
struct Scope {
  U32 parent = 0;
  std::map<std::string_view, U32> variables;  // indices into the routine's
  std::map<std::string_view, U32> labels;     // indices of statements
  std::map<std::string_view, std::vector<std::string_view>> branch_targets;
};

// A kernel or a function.
struct Routine {
  std::string_view name;
  bool is_kernel = false, has_body = false;
  bool explicit_cluster = false;
  KernelInfo info;  // the tuning directives
  std::vector<Variable> variables;
  std::vector<U32> parameters, results;  // indices into the variables
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

struct Syntax {
  int target = 0;                // the 90 of sm_90a
  bool specific_target = false;  // its a
  bool family_target = false;    // or the f of sm_100f
  std::vector<Variable> variables;
  std::vector<Routine> routines;
  SourceMap sources;
  std::deque<std::string> new_names;  // those that linking made, which are not in the text
};

constexpr int max_nesting = 200;
constexpr std::size_t max_module_bytes = std::size_t{256} << 20;
constexpr std::size_t max_list = 1024;  // operands, modifiers, dimensions, or elements of one operand

// `source` must outlive the result. It may be several modules one after another, which are then linked.
Syntax parse(std::string_view source, std::string_view name);

}  // namespace heddle::emulator::detail
