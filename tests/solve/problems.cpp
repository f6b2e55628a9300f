#include "solve/problems.hpp"

#include <array>
#include <climits>

namespace heddle::test {
namespace {

using Kind = CopyAtom::Kind;

CopyAtom random_atom(Random& random, int bytes) {
  if (bytes < 16) return {random.pick({Kind::load, Kind::store}), bytes};
  const Kind kind = random.pick({Kind::load, Kind::store, Kind::async, Kind::load_matrix, Kind::store_matrix});
  if (kind != Kind::load_matrix && kind != Kind::store_matrix) return {kind, 16};
  return {kind, random.pick({16, 16, 16, 8, 4}), random.one_in(2)};
}

std::vector<i64> indices_of(const Layout& tv) {
  std::vector<i64> indices(size(tv));
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = tv(static_cast<i64>(i));
  return indices;
}

BankCount count_warp(const CopyAtom& atom, const std::array<i64, 32>& bytes) {
  const int width = atom.is_matrix() ? 16 : atom.bytes;
  int group = width <= 4 ? 32 : 128 / width;
  const auto pairs_up = [&](int distance) {
    int lane = 0;
    while (lane < 32 && (bytes[lane] < 0 || bytes[lane ^ distance] < 0 || bytes[lane] == bytes[lane ^ distance]))
      ++lane;
    return lane == 32;
  };
  if (atom.kind == Kind::load && width > 4 && (pairs_up(1) || pairs_up(2))) group *= 2;
  BankCount count;
  for (int first = 0; first < 32; first += group) {
    std::array<std::array<i64, 32>, 32> words;  // NOLINT(*-member-init): only what `filled` covers is read.
    std::array<int, 32> filled = {};
    for (int lane = first; lane < first + group; ++lane) {
      for (i64 word = bytes[lane] / 4; bytes[lane] >= 0 && 4 * word < bytes[lane] + width; ++word) {
        i64* const begin = words[word % 32].data();
        i64* const end = begin + filled[word % 32];
        if (std::find(begin, end, word) == end) begin[filled[word % 32]++] = word;
      }
    }
    const int most = std::ranges::max(filled);
    count = {count.wavefronts + most, count.ideal + std::min(most, 1)};
  }
  return count;
}

BankCount count_indices(const CopyAtom& atom, const std::vector<i64>& indices, i64 threads, int element_bits,
                        const std::vector<i64>& offsets) {
  const i64 run = (atom.is_matrix() ? 128 : 8 * atom.bytes) / element_bits;
  const int lanes = atom.is_matrix() ? 8 * atom.bytes / 4 : 32;
  BankCount total;
  for (i64 value = 0; value * threads < std::ssize(indices); value += run) {
    for (i64 warp = 0; warp < threads; warp += 32) {
      std::array<i64, 32> bytes = {};
      bytes.fill(-1);
      for (int lane = 0; lane < lanes && warp + lane < threads; ++lane) {
        const i64 start = offsets[indices[warp + lane + threads * value]];
        for (i64 i = 0; i < run; ++i) {
          if (start % run != 0 || offsets[indices[warp + lane + threads * (value + i)]] != start + i) return {-1, 0};
        }
        bytes[lane] = start * element_bits / 8;
      }
      const BankCount count = count_warp(atom, bytes);
      total = {total.wavefronts + count.wavefronts, total.ideal + count.ideal};
    }
  }
  return total;
}

/// Counts one problem under many layouts.
class Counter {
 public:
  explicit Counter(const Problem& problem) : problem_(problem) {
    for (const Use& use : problem.uses) {
      indices_.push_back(indices_of(use.owners.tv));
      threads_.push_back(size(mode(use.owners.tv, 0)));
    }
  }

  void consider(const std::vector<i64>& offsets) {
    i64 total = 0;
    for (std::size_t i = 0; i < indices_.size() && total < least; ++i) {
      const i64 count =
          count_indices(problem_.uses[i].atom, indices_[i], threads_[i], problem_.element_bits, offsets).wavefronts;
      if (count < 0) return;
      total += count;
    }
    least = std::min(least, total);
  }

  i64 least = LLONG_MAX;

 private:
  const Problem& problem_;
  std::vector<std::vector<i64>> indices_;
  std::vector<i64> threads_;
};

/// The tile's digits, with the first access's leading bits in front.
std::vector<Leaf> pinned_digits(const Problem& problem, int pinned) {
  std::vector<Leaf> digits = digits_of(problem.rows, problem.cols);
  for (int bit = pinned - 1; bit >= 0; --bit) {
    const auto found = std::ranges::find(digits, problem.uses[0].owners.tv(0, 1 << bit), &Leaf::stride);
    std::rotate(digits.begin(), found, found + 1);
  }
  return digits;
}

std::vector<i64> packed_offsets(const Problem& problem, const std::vector<Leaf>& digits) {
  std::vector<i64> offsets(static_cast<std::size_t>(problem.rows) * problem.cols);
  for (i64 index = 0; index < std::ssize(offsets); ++index) {
    i64 stride = 1;
    for (const Leaf& digit : digits) {
      offsets[index] += index / digit.stride % digit.extent * stride;
      stride *= digit.extent;
    }
  }
  return offsets;
}

/// Takes digits from the back of `pool` until they number `count` threads.
std::vector<Leaf> take_threads(Random& random, std::vector<Leaf>& pool, int count, bool copies, bool only_bits) {
  std::vector<Leaf> threads;
  for (i64 made = 1; made < count; made *= threads.back().extent) {
    const auto next = std::ranges::find_if(pool, [&](const Leaf& digit) { return !only_bits || digit.extent == 2; });
    const bool copy = next == pool.end() || (copies && random.one_in(4));
    threads.push_back(copy ? Leaf{2, 0} : *next);
    if (!copy) pool.erase(next);
  }
  return threads;
}

}  // namespace

std::vector<Leaf> digits_of(int rows, int cols) {
  std::vector<Leaf> digits;
  i64 stride = 1;
  for (int extent : {rows, cols}) {
    for (int prime = 2; extent > 1; ++prime) {
      for (; extent % prime == 0; extent /= prime, stride *= prime) digits.push_back({prime, stride});
    }
  }
  return digits;
}

Layout make_tv(const std::vector<Leaf>& threads, const std::vector<Leaf>& values) {
  const auto flat = [](const std::vector<Leaf>& leaves) {
    detail::LayoutBuilder out;
    for (const Leaf& leaf : leaves) out.merge(leaf.extent, leaf.stride);
    return out.flat();
  };
  return make_layout(flat(threads), flat(values));
}

Ownership random_ownership(Random& random, int rows, int cols, int threads, bool copies) {
  std::vector<Leaf> pool = digits_of(rows, cols);
  random.shuffle(pool);
  const std::vector<Leaf> lanes = take_threads(random, pool, threads, copies, true);
  return make_ownership(rows, cols, make_tv(lanes, pool));
}

std::string Problem::spelled() const {
  std::string words = text("--type b", element_bits, " --tile ", rows, 'x', cols).c_str();
  for (const Use& use : uses) {
    const Text option = use.kind == Use::Kind::access ? text("access '", use.atom, '=')
                                                      : text(use.kind == Use::Kind::load ? "load '" : "store '");
    words += text(" --", option, use.owners.tv, '\'').c_str();
  }
  return words;
}

Problem scattered_problem(Random& random, int rows, int cols, int element_bits, int uses, Widths widths) {
  Problem problem{rows, cols, element_bits};
  std::vector<Leaf> digits = digits_of(rows, cols);
  const int style = random.below(5);
  if (style < 2) std::ranges::stable_partition(digits, [&](const Leaf& digit) { return digit.stride >= rows; });
  if (style == 4) random.shuffle(digits);
  std::ranges::stable_partition(digits, [](const Leaf& digit) { return digit.extent == 2; });
  const int narrowest = std::max(1, element_bits / 8);
  const auto random_width = [&] { return std::max(narrowest, random.pick({1, 2, 4, 4, 8, 16, 16, 16})); };
  const int common = widths == Widths::all_16_bytes ? 16 : random_width();
  for (int i = 0; i < uses; ++i) {
    const int bytes = widths == Widths::mixed ? random_width() : common;
    const int run_bits = detail::floor_log2(8 * bytes / element_bits);
    CopyAtom atom = random_atom(random, bytes);
    std::vector<Leaf> values(digits.begin(), digits.begin() + run_bits);
    std::vector<Leaf> pool(digits.begin() + run_bits, digits.end());
    if (!random.one_in(5)) random.shuffle(pool);
    const int count = widths == Widths::all_16_bytes ? 32
                      : atom.is_matrix()             ? random.pick({32, 64})
                                                     : random.pick({16, 32, 32, 128});
    const std::vector<Leaf> threads = take_threads(random, pool, count, random.one_in(4), atom.is_matrix());
    values.insert(values.end(), pool.begin(), pool.end());
    problem.uses.push_back(accessed_by(atom, make_tv(threads, values)));
  }
  return problem;
}

Problem kernel_problem(Random& random, int width, int uses) {
  const int element_bits = random.pick({8, 16, 16, 32});
  const int rows = random.pick({32, 64, 128});
  const i64 run = 128 / element_bits;
  const i64 pieces = width / run;
  const Leaf piece{run, rows};
  Problem problem{rows, width, element_bits};
  const auto add = [&](CopyAtom atom, const std::vector<Leaf>& threads, const std::vector<Leaf>& values) {
    problem.uses.push_back(accessed_by(atom, make_tv(threads, values)));
  };
  const i64 lines = random.pick({8, 16});
  add({Kind::async, 16}, {{pieces, run * rows}, {lines, 1}}, {piece, {rows / lines, lines}});
  while (std::ssize(problem.uses) < uses) {
    const i64 pair = random.one_in(2) ? 2 : 32 / element_bits;
    const int form = random.below(4);
    if (form == 0) add({Kind::load, 16}, {{32, 1}}, {piece, {pieces, run * rows}, {rows / 32, 32}});
    if (form == 1 && pieces % 2 == 0) {
      add({Kind::load_matrix, 16}, {{16, 1}, {2, run * rows}}, {piece, {pieces / 2, 2 * run * rows}, {rows / 16, 16}});
    }
    if (form == 2 && pieces % 2 == 0) {
      add({Kind::store, 16}, {{2, run * rows}, {16, 1}}, {piece, {pieces / 2, 2 * run * rows}, {rows / 16, 16}});
    }
    if (form == 3) {
      add({Kind::store, static_cast<int>(pair) * element_bits / 8}, {{4, pair * rows}, {8, 1}},
          {{pair, rows}, {rows / 8, 8}, {width / (4 * pair), 4 * pair * rows}});
    }
  }
  return problem;
}

Problem planted_problem(Random& random, int rows, int cols, int element_bits, int uses) {
  const int pinned = detail::floor_log2(128 / element_bits);
  for (;;) {
    Problem problem = scattered_problem(random, rows, cols, element_bits, 16, Widths::all_16_bytes);
    std::vector<Leaf> digits = pinned_digits(problem, pinned);
    std::vector<Leaf> rest(digits.begin() + pinned, digits.end());
    random.shuffle(rest);
    std::ranges::copy(rest, digits.begin() + pinned);
    std::vector<i64> offsets = packed_offsets(problem, digits);
    std::ranges::transform(offsets, offsets.begin(), Swizzle{random.below(4), pinned, 3 + random.below(2)});
    std::erase_if(problem.uses, [&](const Use& use) {
      const BankCount count = count_plainly(use.atom, use.owners.tv, element_bits, offsets);
      return count.wavefronts != count.ideal;
    });
    if (std::ssize(problem.uses) < uses || std::ranges::max(offsets) >= std::ssize(offsets)) continue;
    problem.uses.resize(uses);
    return problem;
  }
}

std::vector<i64> offsets_of(const Problem& problem, const XorLayout& layout) {
  std::vector<i64> offsets(static_cast<std::size_t>(problem.rows) * problem.cols);
  for (i64 index = 0; index < std::ssize(offsets); ++index) offsets[index] = layout(index);
  return offsets;
}

BankCount count_plainly(const CopyAtom& atom, const Layout& tv, int element_bits, const std::vector<i64>& offsets) {
  return count_indices(atom, indices_of(tv), size(mode(tv, 0)), element_bits, offsets);
}

BankCount count_plainly(const Problem& problem, const std::vector<i64>& offsets) {
  BankCount total;
  for (const Use& use : problem.uses) {
    const BankCount count = count_plainly(use.atom, use.owners.tv, problem.element_bits, offsets);
    if (count.wavefronts < 0) return count;
    total = {total.wavefronts + count.wavefronts, total.ideal + count.ideal};
  }
  return total;
}

i64 least_with_one_swizzle(const Problem& problem, int pinned) {
  std::vector<Leaf> digits = pinned_digits(problem, pinned);
  const i64 count = i64{problem.rows} * problem.cols;
  const int top = detail::floor_log2(2 * count - 1);
  Counter counter(problem);
  do {
    const std::vector<i64> plain = packed_offsets(problem, digits);
    counter.consider(plain);
    std::vector<i64> offsets = plain;
    for (int bits = 1; bits < top; ++bits) {
      for (int base = pinned; count % (i64{1} << (base + bits)) == 0; ++base) {
        for (int shift = bits; base + shift + bits <= top; ++shift) {
          std::ranges::transform(plain, offsets.begin(), Swizzle{bits, base, shift});
          counter.consider(offsets);
        }
      }
    }
  } while (std::ranges::next_permutation(digits.begin() + pinned, digits.end(), {}, &Leaf::stride).found);
  return counter.least;
}

i64 least_with_any_xor(const Problem& problem) {
  const int pinned = detail::floor_log2(128 / problem.element_bits);
  std::vector<Leaf> digits = pinned_digits(problem, pinned);
  const int free = static_cast<int>(digits.size()) - pinned;
  Counter counter(problem);
  // Up to a renaming of the banks, a map takes three digits to the three bank bits, and each other one anywhere.
  for (unsigned chosen = 0; chosen < 1U << free; ++chosen) {
    if (std::popcount(chosen) != 3) continue;
    std::vector<Leaf> order(digits.begin(), digits.begin() + pinned);
    for (const unsigned wanted : {1U, 0U}) {
      for (int i = 0; i < free; ++i) {
        if ((chosen >> i & 1) == wanted) order.push_back(digits[pinned + i]);
      }
    }
    const std::vector<i64> plain = packed_offsets(problem, order);
    std::vector<i64> offsets(plain.size());
    for (i64 images = 0; images < i64{1} << 3 * (free - 3); ++images) {
      std::ranges::transform(plain, offsets.begin(), [&](i64 offset) {
        for (int i = 0; i < free - 3; ++i) offset ^= (offset >> (pinned + 3 + i) & 1) * (images >> 3 * i & 7) << pinned;
        return offset;
      });
      counter.consider(offsets);
    }
  }
  return counter.least;
}

Solution solve(const Problem& problem) { return solve_layout(problem.tile()); }
XorSolution solve_fully(const Problem& problem, int effort) { return solve_xor_layout(problem.tile(), effort); }

}  // namespace heddle::test
