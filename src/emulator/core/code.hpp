// Decoded code: what a kernel becomes at its first launch.
#pragma once

#include <memory>
#include <vector>

#include "emulator/core/row.hpp"
#include "emulator/ptx/syntax.hpp"

namespace heddle::emulator::detail {

struct Operand {
  U32 slot = 0;          // the first row, or the predicate's number
  U8 rows = 0;           // 0 for a predicate
  bool constant = true;  // rows of the function's pool; for a predicate, false
  bool negated = false;
  bool written = false;
  bool in_frame = false;  // an address counted from the function's frame in local memory
  bool unread = false;    // nothing reads the register, or any copy of it
  U16 loaded = 0;         // 1 + its number among the registers that a load which may go unused can reach, or 0
  U32 watched = 0;        // 1 + its number among the registers of wgmma and tcgen05.ld, or 0
  I64 value = 0;          // an immediate, or an address's offset
};

struct Warp;
struct Instruction;
struct Function;

// Runs an instruction for the lanes in warp.mask.
using Handler = void (*)(Warp&, const Instruction&);
// One lane of an operation too rare to deserve a vectorised handler.
using LaneFunction = U64 (*)(const Instruction&, U64, U64, U64, U64);

enum class Rounding : U8 { nearest_even, zero, down, up, nearest_away };

// What the analyses of a function need to know about an instruction.
enum class Role : U8 { plain, move, branch, leave, wgmma, tensor_load };

// How an instruction's results depend on its sources.
enum class Flow : U8 {
  lanewise,    // on all the sources of the same lane
  conversion,  // the same, with one source
  move,        // mov
  bytes,       // the other instructions with which the compiler takes structs apart and puts them together again
  select,
  shuffle,
  product,  // mma
  load,
  store,
  effect,  // the sources decide something other than the results
};

struct Instruction {
  Handler run = nullptr;
  U32 rank = 0;  // of diverged lanes, those at the lowest rank run first; that brings them together again
  U32 site = 0;
  Operand guard{.negated = true};
  std::vector<Operand> operands;
  bool watched = false;        // has a watched operand
  bool follows_loads = false;  // what it does with a `loaded` operand must be noted
  bool may_go_unused = false;  // a load whose value is not sure to be used
  Role role = Role::plain;
  Flow flow = Flow::lanewise;

  // Modifiers; each family says what `mode` and `flags` mean to it.
  Type type = Type::b32, source_type = Type::b32;
  Space space = Space::generic;
  Rounding rounding = Rounding::nearest_even;
  U8 mode = 0, count = 1;
  U32 flags = 0;
  LaneFunction lane_function = nullptr;
  U64 stored_loads = 0;      // for a guarded store, a bit for each site whose loads it may pass on; see replicas.hpp
  std::vector<U32> targets;  // of a branch, as indices into the function's code
  std::shared_ptr<const void> details;
  const Statement* statement = nullptr;

  [[nodiscard]] bool has(U32 flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool is_guarded() const { return !guard.constant || !guard.negated; }
  template <class T>
  [[nodiscard]] const T& as() const {
    return *static_cast<const T*>(details.get());
  }
};

struct Function {
  const Routine* routine = nullptr;
  std::vector<Instruction> code;
  std::vector<Row> constants;
  U32 rows = 0, predicates = 0;
  U64 frame_bytes = 0, frame_alignment = 16;
  // A parameter or result is a register, or `bytes` of the frame.
  struct Slot {
    Operand place;
    U64 bytes = 0;
  };
  std::vector<Slot> parameters, results;
};

// The limit on each thread's local memory and arguments together.
constexpr U64 max_stack_bytes = U64{512} * 1024;

// The predicate that add.cc and addc pass their carry in.
constexpr U32 carry_predicate = 0;

// Generic addresses of what is not host memory. No host pointer has these bits.
constexpr U64 window_mask = U64{0xFF} << 56;
constexpr U64 shared_window = U64{1} << 56, local_window = U64{2} << 56, code_window = U64{3} << 56;
// In a shared address, these bits are 0 for the own block, or 1 + the rank of a block in the cluster. In code for
// sm_100 and later they are the rank itself, in a block's own addresses too, since CUTLASS finds the even block of a
// pair by clearing the lowest of them.
constexpr U32 rank_shift = 24, offset_mask = (1U << rank_shift) - 1;

// A kernel's shared variables. Up to a point they lie 1 KiB further apart than on a GPU, which keeps every bank and
// alignment and turns an overrun into a fault.
struct SharedLayout {
  static constexpr U32 first_address = 1024, gap = 1024, address_limit = 256 * 1024;
  struct Placed {
    const Variable* variable;
    U32 address;
  };
  std::vector<Placed> variables;
  U32 dynamic_address = first_address;
  // Cooperative groups keep the barriers of their larger tiles below the first address.
  static constexpr U32 scratch_address = 256, scratch_bytes = 288;
  bool uses_scratch = false;
};

struct Program;

// A kernel with all the functions that it can reach.
struct Entry {
  Program* program = nullptr;
  const Routine* routine = nullptr;
  KernelInfo info;
  std::vector<const Routine*> routines;  // the kernel first
  SharedLayout shared;

  std::vector<Function> functions;  // of the routines; empty until linked
  std::vector<Site> sites;
  std::map<Site, U32> site_numbers;
  U32 watched_registers = 0, loaded_registers = 0;
  std::vector<bool> loads_for_guarded_stores;  // by site: what is loaded there goes nowhere else
  bool uses_async_proxy = false;

  [[nodiscard]] bool has_ranks_in_addresses() const { return info.target >= 100; }
};

struct Device;

struct Program {
  Device* device = nullptr;
  std::string name, source;
  Syntax syntax;
  std::map<std::string_view, const Routine*> routines;
  std::map<std::string_view, const Variable*> variables;
  std::map<std::string_view, Symbol> symbols;
  std::vector<std::unique_ptr<Entry>> entries;

  Program(Device& owner, std::string_view ptx, std::string_view file);
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  [[nodiscard]] U64 code_address(const Routine& routine) const {
    return code_window + 16 * (&routine - syntax.routines.data());
  }

 private:
  void place_variables();
  void free_variables();
  void add_entry(const Routine& kernel);
};

// Decodes the kernel and what it calls, once. Throws at the first unsupported instruction.
void link(Entry& entry);

// Passes over a decoded function, in the order that they run.
void watch_wgmma_registers(Function& function, U32 registers, U32& watched_count);
// Returns how many registers it has given a `loaded` number.
U32 follow_unused_loads(Function& kernel, U32 registers);
// Also sets the stores' `stored_loads`.
std::vector<bool> find_loads_for_guarded_stores(Function& kernel, U32 registers, std::size_t sites);
// Sets every rank, finds the unread registers, and packs the virtual registers, whose widths are given, into as few
// rows as their lives allow.
void analyse_flow(Function& function, const std::vector<U8>& widths);

}  // namespace heddle::emulator::detail
