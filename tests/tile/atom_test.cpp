// Every MMA atom multiplies small integers through the tile API, and must give the exact product. A GPU runs wgmma at
// every width; the emulator, which has less time, at a few.
#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "heddle/atom/mma.hpp"
#include "ops/test_device.hpp"

namespace heddle {
namespace {

using Kind = MmaAtom::Kind;

constexpr const char* kernel_text = R"(
#include "heddle/tile.cuh"
#include "heddle/tile/sparse.cuh"
using namespace heddle;

// Operands arrive as floats. Fragments with a plain ownership convert them and put them in shared memory.
template <class Tile>
__device__ void stage(const float* from, const Tile& to) {
  using T = typename Tile::Element;
  const auto whole = global_tensor(from, Tile::rows, Tile::cols).template tile<Tile::rows, Tile::cols>(0, 0);
  if constexpr (bits_of<T> == 4) {
    copy(cast<T>(load(whole, Coalesced<128, Order::row, 2>{})), to);
  } else {
    for (int i = threadIdx.x; i < Tile::rows * Tile::cols; i += 128) to(i / Tile::cols, i % Tile::cols) = number_cast<T>(from[i]);
  }
}

template <MmaAtom Atom, int M, int N, int K, Order AOrder, Order BOrder, int Line, bool AInRegisters>
__device__ __forceinline__ void product(const float* a, const float* b, float* d) {
  constexpr int atoms = 128 / Atom.threads();
  constexpr StaticAtom<Atom.kind, Atom.m, Atom.n, Atom.k, Atom.c, Atom.a, Atom.b> atom;
  constexpr auto mma = tiled_mma(atom, grid<(atoms > 1 ? atoms / 2 : 1), (atoms > 1 ? 2 : 1)>);
  constexpr int kept = Atom.is_sparse() ? K / 2 : K;
  constexpr auto a_layout = lift([] { return hardware_layout(M, kept, bits(Atom.a), AOrder, Line); });
  constexpr auto b_layout = lift([] { return hardware_layout(N, K, bits(Atom.b), BOrder, Line); });
  struct Shared {
    SharedTile<ElementOf<Atom.a>, M, kept, a_layout> a;
    SharedTile<ElementOf<Atom.b>, N, K, b_layout> b;
  };
  const Shared& shared = dynamic_shared<Shared>();
  stage(a, shared.a);
  stage(b, shared.b);
  fence_for_async();
  __syncthreads();
  auto sum = mma.template accumulator<M, N>();
  fill(sum, 3);
  if constexpr (Atom.is_sparse()) {
    const auto metadata = cast<u4>(load(global_tensor(a + M * kept, M, K / 4).template tile<M, K / 4>(0, 0), mma.e));
    if constexpr (AInRegisters) {
      mma.multiply(sum, sparse(load(shared.a, mma.a), metadata), shared.b);
    } else {
      mma.multiply(sum, sparse(shared.a, metadata), shared.b);
    }
  } else if constexpr (AInRegisters) {
    mma(sum, load(shared.a, mma.a), shared.b);
  } else {
    mma(sum, shared.a, shared.b);
  }
  copy(cast<float>(sum), global_tensor(d, M, N).template aligned<16>().template tile<M, N>(0, 0).whole());
}
)";

struct Case {
  MmaAtom atom;
  int m = 0, n = 0, k = 0;
  bool a_transposed = false, b_transposed = false;
  int line = 128;
  bool a_in_registers = false;

  [[nodiscard]] std::string call() const {
    const auto order = [](bool transposed) { return transposed ? "Order::col, " : "Order::row, "; };
    return text("product<MmaAtom{MmaAtom::Kind(", static_cast<int>(atom.kind), "), ", atom.m, ", ", atom.n, ", ",
                atom.k, ", Type::", atom.c, ", Type::", atom.a, ", Type::", atom.b, "}, ", m, ", ", n, ", ", k, ", ",
                order(a_transposed), order(b_transposed), line, a_in_registers ? ", true>" : ", false>")
        .c_str();
  }
};

std::vector<MmaAtom> atoms_of(Kind kind, int m, int n) {
  std::vector<MmaAtom> atoms;
  for (int k = 1; k <= 64; k *= 2) {
    for (int i = 0; i < detail::type_count * detail::type_count * detail::type_count; ++i) {
      const MmaAtom atom{kind,
                         m,
                         n,
                         k,
                         static_cast<Type>(i % detail::type_count),
                         static_cast<Type>(i / detail::type_count / detail::type_count),
                         static_cast<Type>(i / detail::type_count % detail::type_count)};
      if (!check(atom)) atoms.push_back(atom);
    }
  }
  return atoms;
}

std::vector<float> small_integers(int count, Type type, std::mt19937& random) {
  std::vector<float> values(count);
  const int least = type == Type::u8 || type == Type::u4 ? 0 : -2;
  for (float& value : values) value = static_cast<float>(least + static_cast<int>(random() % 5));
  // Only a value with its top bit set tells an unsigned instruction from a signed one.
  if (least == 0) values[random() % count] = type == Type::u8 ? 200 : 13;
  return values;
}

/// Makes two of every four elements zero. It returns the others, and then the metadata of each four.
std::vector<float> prune(std::vector<float>& dense, std::mt19937& random) {
  std::vector<float> kept, metadata;
  for (std::size_t four = 0; four < dense.size(); four += 4) {
    const std::size_t first = random() % 3, second = first + 1 + random() % (3 - first);
    kept.insert(kept.end(), {dense[four + first], dense[four + second]});
    metadata.push_back(static_cast<float>(first + 4 * second));
    for (std::size_t i = 0; i < 4; ++i) dense[four + i] *= i == first || i == second ? 1 : 0;
  }
  kept.insert(kept.end(), metadata.begin(), metadata.end());
  return kept;
}

void run_case(const Case& test, const runtime::Kernel& kernel, int which) {
  std::mt19937 random(which);
  std::vector<float> a = small_integers(test.m * test.k, test.atom.a, random);
  const std::vector<float> stored = test.atom.is_sparse() ? prune(a, random) : a;
  const std::vector<float> b = small_integers(test.n * test.k, test.atom.b, random);
  std::vector<float> d(static_cast<std::size_t>(test.m) * test.n);
  const runtime::Buffer left(test::device(), 4 * stored.size()), right(test::device(), 4 * b.size()),
      out(test::device(), 4 * d.size());
  left.upload(stored.data());
  right.upload(b.data());
  out.fill(0xff);
  runtime::launch(test::device(), kernel, {.block = {128}}, left.data(), right.data(), out.data(), which);
  test::finish();
  out.download(d.data());
  for (int i = 0; i < test.m * test.n; ++i) {
    float sum = 3;
    for (int k = 0; k < test.k; ++k) sum += a[i / test.n * test.k + k] * b[i % test.n * test.k + k];
    ASSERT_EQ(d[i], sum) << test.call() << " at (" << i / test.n << ',' << i % test.n << ')';
  }
}

/// Several cases share a kernel, so that the headers are read less often.
void run_all(const std::vector<Case>& cases) {
  constexpr std::size_t together = 8;
  std::vector<runtime::KernelSource> sources;
  for (std::size_t first = 0; first < cases.size(); first += together) {
    std::string source = std::string(kernel_text) +
                         "extern \"C\" __global__ void run(const float* a, const float* b, float* d, int which) {\n";
    for (std::size_t i = first; i < std::min(first + together, cases.size()); ++i) {
      source += "if (which == " + std::to_string(i) + ") " + cases[i].call() + "(a, b, d);\n";
    }
    sources.push_back({.text = source + "}\n", .entry = "run", .shared_bytes = 48 * 1024});
  }
  test::device().prepare(sources);
  for (std::size_t i = 0; i < cases.size(); ++i)
    run_case(cases[i], test::device().kernel(sources[i / together]), static_cast<int>(i));
}

TEST(Atoms, EveryWarpInstructionAndFma) {
  std::vector<Case> cases;
  for (const MmaAtom& atom : atoms_of(Kind::fma, 1, 1)) cases.push_back({atom, 64, 8, 4});
  for (const int m : {8, 16}) {
    for (const MmaAtom& atom : atoms_of(Kind::mma, m, 8)) {
      const bool transposed = bits(atom.a) >= 8 && cases.size() % 2 == 0;
      cases.push_back({atom, 64, 32, std::max(2 * atom.k, 8), transposed, transposed});
    }
  }
  EXPECT_EQ(cases.size(), 3 + 42);
  run_all(cases);
}

TEST(Atoms, WgmmaOfEveryTypeAndWidth) {
  std::vector<Case> cases;
  for (int n = 8; n <= 256; n += 8) {
    const std::vector<MmaAtom> atoms = atoms_of(Kind::wgmma, 64, n);
    for (std::size_t i = 0; i < atoms.size(); ++i) {
      const bool sampled = n == 24 || (n % 56 == 32 && i == static_cast<std::size_t>(n / 56) * 3);
      if (test::on_gpu() || sampled)
        cases.push_back({atoms[i], 64, n, 2 * atoms[i].k, false, false, 128, (i + n / 8) % 2 == 0});
    }
  }
  run_all(cases);
}

TEST(Atoms, SparseInstructionsOfEveryType) {
  std::vector<Case> cases;
  for (const auto& [kind, m, n] : {std::tuple{Kind::sparse_mma, 16, 8}, {Kind::sparse_wgmma, 64, 24}}) {
    const std::vector<MmaAtom> atoms = atoms_of(kind, m, n);
    EXPECT_GE(atoms.size(), 11U);
    for (std::size_t i = 0; i < atoms.size(); i += test::on_gpu() ? 1 : 3)
      cases.push_back({atoms[i], 64, std::lcm(n, m == 16 ? 16 : 8), 2 * atoms[i].k, false, false, 128, i % 2 == 0});
  }
  run_all(cases);
}

TEST(Atoms, WgmmaDescriptorsOfEverySwizzleAndOrder) {
  std::vector<Case> cases;
  for (const int line : {16, 32, 64, 128}) {
    for (const bool transposed : {false, true}) {
      cases.push_back(
          {{Kind::wgmma, 64, 128, 16, Type::f32, Type::bf16, Type::bf16}, 128, 128, 64, transposed, transposed, line});
    }
  }
  run_all(cases);
}

}  // namespace
}  // namespace heddle
