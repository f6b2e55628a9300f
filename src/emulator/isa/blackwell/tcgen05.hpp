// What the files of tcgen05 share.
//
// As with the other asynchronous instructions, the data moves at once, and the checks ask who waited for it.
#pragma once

#include "emulator/check/tensor_races.hpp"
#include "emulator/isa/matrix_descriptor.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {

// A tcgen05 instruction, and the threads that issue it together.
struct Issuer {
  Warp& warp;
  const Instruction& in;
  Mask threads;

  // Stops the launch unless the threads agree on the operand.
  [[nodiscard]] U64 value(std::size_t operand) const;
  [[nodiscard]] U32 tensor_address(std::size_t operand) const;
  void require_aligned(U32 address, std::string_view role) const;
  // The blocks that the instruction works on: the own one, or with .cta_group::2 the pair, the even rank first.
  [[nodiscard]] std::span<Block> blocks() const;

  // For what the manual forbids, and for what it allows but the emulator lacks.
  [[noreturn]] void refuse(const std::string& problem) const;
  [[noreturn]] void lack(std::string_view form) const;
  // For what the manual forbids but proven code does. `deed` gives the rest of a sentence about the instruction.
  template <class Deed>
  void warn(const Deed& deed) const {
    const auto message = [&] { return text("{} {}", name(), deed()); };
    warp.launch->findings.add({FaultKind::illegal, warp.site(in), FindingKey::no_site, true}, message,
                              warp.launch->instructions);
  }
  [[nodiscard]] std::string name() const;
};

constexpr U32 lane_at(U32 tensor_address) { return tensor_address >> 16; }
constexpr U32 column_at(U32 tensor_address) { return tensor_address & 0xFFFF; }

// The flag of an instruction with .cta_group::2.
constexpr U32 in_pairs = 1;
void take_cta_group(Decoder& d);

// A matrix in one block's shared memory, which tcgen05.mma or tcgen05.cp reads in chunks of 16 bytes.
class SharedMatrix {
 public:
  // Stops the launch if the descriptor is illegal. `name` says whose it is.
  SharedMatrix(const Issuer& issuer, const TensorTracker& tracker, Block& block, U64 descriptor, std::string_view name);

  [[nodiscard]] bool has_wide_atoms() const { return wide_atoms_; }
  // Only the first `bytes` of a chunk count as read, since the rest is padding.
  const U8* k_major(U32 row, U32 chunk, U32 bytes = MatrixDescriptor::chunk_bytes);
  const U8* mn_major(U32 chunk, U32 k, U32 bytes);

 private:
  const U8* fetch(U32 address, U32 bytes);

  const Issuer& issuer_;
  Block& block_;
  MatrixDescriptor descriptor_;
  bool wide_atoms_;  // the swizzle keeps 32 bytes together
  std::optional<Tracker> tracker_;
};

void decode_tensor_transfer(Decoder& d, bool loads);  // tcgen05.ld and tcgen05.st
void decode_tensor_copy(Decoder& d);
void decode_tensor_multiply(Decoder& d);

}  // namespace heddle::emulator::detail
