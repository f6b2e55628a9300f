// What the mma.sync and wgmma questions share: an instruction's types, its operands in memory, and register lists.
#pragma once

#include "numbers.hpp"
#include "tensor_model.hpp"

namespace hardware {

// What an instruction's name says: its shape, and its types in the order d, a, b and (for mma.sync) c.
struct MatrixInstruction {
  explicit MatrixInstruction(const std::string& name);
  unsigned m = 0, n = 0, k = 0;
  std::vector<Format> types;
  bool sparse = false;
};

enum class Inputs : std::uint8_t {
  exact,   // small integers, so that no sum rounds; integer types take any value
  narrow,  // full significands within a factor of 8
  wide,    // exponents far apart, with subnormals and zeros
  tiny,    // products and sums near the least normal number
  special  // with some infinities, NaNs and largest numbers
};
std::string_view name_of(Inputs inputs);

// Appends `bytes` bytes of elements.
void append_elements(Bytes& memory, std::size_t bytes, const Format& format, Inputs inputs, Random& random);

// Appends a word of sparse metadata for each thread. Unless it is `ordered`, some pairs of positions descend.
void append_metadata(Bytes& memory, unsigned threads, bool ordered, Random& random);

// "{d0, d1, ...}"
std::string register_list(char name, unsigned count);
// Declares the registers and fills them from the thread's own run of `count` words, in an array at `in` + offset.
std::string load_registers(char name, unsigned count, std::size_t offset, unsigned bits = 32);
std::string store_registers(char name, unsigned count, unsigned bits = 32);

// The operands behind one value of the answer, given the input buffer.
using DotProductOf = std::function<DotProduct(const Bytes& input, std::size_t i)>;
// Gives the question a model and a description from its dot products.
void judge_by_rounding(Question& question, const Format& result, const DotProductOf& dot_product_of);

// Element (row, k) of a 16-row A whose fragments start at `offset`, in the layout that mma.sync and wgmma share.
std::uint64_t a_element(const Bytes& input, std::size_t offset, const MatrixInstruction& instruction, std::size_t warp,
                        std::size_t row, std::size_t k);

Cases sparse_mma_cases();
Cases mma_rounding_cases();
Cases wgmma_rounding_cases();

}  // namespace hardware
