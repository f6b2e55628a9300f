// Random layout problems, and ways to count and to solve them that share nothing with the solver. These are compiled
// with optimisation, apart from the tests.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "heddle/solve/ways_out.hpp"

namespace heddle::test {

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  int below(std::size_t bound) { return static_cast<int>(engine_() % bound); }
  bool one_in(int odds) { return below(odds) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  std::mt19937 engine_;
};

/// The prime digits of row + rows * col, as leaves, with the odd ones last in each dimension.
std::vector<Leaf> digits_of(int rows, int cols);
Layout make_tv(const std::vector<Leaf>& threads, const std::vector<Leaf>& values);
/// Each digit goes to the thread or the slot. Some bits of the thread may be left over, to hold copies.
Ownership random_ownership(Random& random, int rows, int cols, int threads, bool copies);

struct Problem {
  int rows = 1;
  int cols = 1;
  int element_bits = 32;
  std::vector<Use> uses = {};

  [[nodiscard]] TileUses tile() const { return {rows, cols, element_bits, uses.data(), static_cast<int>(uses.size())}; }
  /// As the arguments of `heddle solve`.
  [[nodiscard]] std::string spelled() const;
};

enum class Widths : std::uint8_t { mixed, equal, all_16_bytes };

/// Accesses whose lanes step through any digits of the tile, and whose runs agree.
Problem scattered_problem(Random& random, int rows, int cols, int element_bits, int uses, Widths widths);
/// Accesses as kernels make them to a row-major tile: whole lines, columns of vectors, and MMA fragments.
Problem kernel_problem(Random& random, int width, int uses);
/// Scattered accesses, each of which has no conflict in one hidden layout: a random order under one swizzle.
Problem planted_problem(Random& random, int rows, int cols, int element_bits, int uses);

std::vector<i64> offsets_of(const Problem& problem, const XorLayout& layout);
/// The wavefronts of an access with one set of words for each bank, or -1 if a run is broken or misaligned.
BankCount count_plainly(const CopyAtom& atom, const Layout& tv, int element_bits, const std::vector<i64>& offsets);
BankCount count_plainly(const Problem& problem, const std::vector<i64>& offsets);

/// The fewest wavefronts over every order of the digits under every swizzle. The first `pinned` bits of the first
/// access's values stay in front.
i64 least_with_one_swizzle(const Problem& problem, int pinned);
/// The fewest over every linear map to the banks, for a tile of 16-byte runs whose extents are powers of two.
i64 least_with_any_xor(const Problem& problem);

Solution solve(const Problem& problem);
XorSolution solve_fully(const Problem& problem, int effort);

}  // namespace heddle::test
