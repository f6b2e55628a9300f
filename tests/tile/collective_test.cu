// Scans, reduce-scatter, reductions and broadcasts by blocks, and a column with a row.
#include <set>
#include <span>

#include "tile/rig.cuh"

namespace heddle::test {
namespace {

constexpr auto stacked = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<4, 1>);
constexpr auto two_by_three = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<2, 3>);

struct Slot {
  Coordinate at;
  float value;
};

struct Dump {
  int rows, cols, count;
  Slot slots[8192];
};

template <class Make, int ScratchBytes>
__global__ void made(Dump* dump) {
  __shared__ Scratch<ScratchBytes> scratch;
  const auto result = Make::run(scratch);
  if (threadIdx.x >= result.owners.threads) return;
#pragma unroll
  for (int slot = 0; slot < result.size; ++slot)
    dump->slots[threadIdx.x * result.size + slot] = {result.coordinate(slot), number_cast<float>(result[slot])};
  if (threadIdx.x > 0) return;
  dump->rows = result.rows;
  dump->cols = result.cols;
  dump->count = result.owners.threads * result.size;
}

/// Runs `Make::run(scratch)` in one group. Every element must have a holder, and every holder `expected(row, col)`.
template <class Make, int ScratchBytes = 4096>
void check(int threads, auto expected) {
  const Managed<Dump> memory(1);
  made<Make, ScratchBytes><<<1, round_up(threads, 32)>>>(memory.data());
  finish();
  const Dump& dump = memory[0];
  std::set<int> held;
  for (const auto& [at, value] : std::span(dump.slots, dump.count)) {
    ASSERT_EQ(value, expected(at.row, at.col)) << text(at).c_str();
    held.insert(at.row * dump.cols + at.col);
  }
  EXPECT_EQ(held.size(), dump.rows * dump.cols);
}

template <class T, int Rows, int Cols, class A>
__device__ auto patterned(A arrangement) {
  auto result = fragment<T, Rows, Cols>(arrangement);
  fill_with_pattern(result);
  return result;
}

/// The map x -> a x + b modulo 251. Composition is not commutative, so any element out of order changes the result.
struct Affine {
  int a, b;
};

struct Then {
  __host__ __device__ Affine operator()(Affine first, Affine next) const {
    return {first.a * next.a % 251, (first.b * next.a + next.b) % 251};
  }
};

__host__ __device__ Affine affine_at(int row, int col) { return {pattern<int>(row, col), pattern<int>(col + 1, row)}; }

template <int Rows, int Cols, class A, Each Along, Direction Way, bool Exclusive>
struct Composed {
  __device__ static auto run(auto& scratch) {
    const auto maps =
        map_with_coordinates([](int, int row, int col) { return affine_at(row, col); }, fragment<int, Rows, Cols>(A{}));
    const auto number = [](Affine x) { return 251 * x.a + x.b; };
    if constexpr (Exclusive) {
      return map(number, exclusive_scan<Way>(maps, Reduction<Along>{}, Affine{3, 7}, Then{}, scratch));
    } else {
      return map(number, scan<Way>(maps, Reduction<Along>{}, Then{}, scratch));
    }
  }
};

template <int Rows, int Cols, Each Along, Direction Way, bool Exclusive, int ScratchBytes = 4096, class A>
void check_order(A /*arrangement*/) {
  check<Composed<Rows, Cols, A, Along, Way, Exclusive>, ScratchBytes>(
      A::arrange(Rows, Cols).threads(), [](int row, int col) {
        const int length = Along == Each::row ? Cols : Rows, own = Along == Each::row ? col : row;
        const int step = Way == Direction::forward ? 1 : -1;
        Affine all = Exclusive ? Affine{3, 7} : Affine{1, 0};
        for (int i = step > 0 ? 0 : length - 1; i != own + (Exclusive ? 0 : step); i += step)
          all = Then{}(all, Along == Each::row ? affine_at(row, i) : affine_at(i, col));
        return 251 * all.a + all.b;
      });
}

TEST(Scan, KeepsTheOrderThroughSlotsLanesAndWarps) {
  check_order<64, 24, Each::row, Direction::forward, false>(stacked.c);
  check_order<64, 8, Each::col, Direction::backward, false>(stacked.c);
  check_order<32, 48, Each::row, Direction::backward, true, 1536>(two_by_three.c);
  check_order<64, 24, Each::col, Direction::forward, true>(two_by_three.c);
}

TEST(Scan, TakesPermutedAxesAndGroupsThatAreNotWholeWarps) {
  check_order<64, 16, Each::row, Direction::forward, false>(stacked.permute_n("(2,4,2):(1,4,2)"_layout).c);
  check_order<4, 12, Each::row, Direction::forward, true>(tiled_copy("(4,6):(6,1)"_layout, "(1,2):(0,1)"_layout));
}

struct RunningSum {
  __device__ static auto run(auto& /*scratch*/) { return scan(patterned<bf16, 64, 32>(stacked.c), each_row, Plus{}); }
};

struct RunningMaximum {
  __device__ static auto run(auto& scratch) {
    return scan(patterned<f16, 64, 8>(stacked.c), each_col, maximum, scratch);
  }
};

TEST(Scan, SumsNarrowElementsInAWideType) {
  check<RunningSum>(stacked.threads, [](int row, int col) {
    int sum = 0;
    for (int i = 0; i <= col; ++i) sum += pattern<bf16>(row, i);
    return sum;
  });
  check<RunningMaximum>(stacked.threads, [](int row, int col) {
    int most = 0;
    for (int i = 0; i <= row; ++i) most = std::max(most, pattern<f16>(i, col));
    return most;
  });
}

/// With 24 columns the slots pair up only once, and the lanes then hold copies.
template <int Cols, int Slots>
struct ScatteredBlocks {
  __device__ static auto run(auto& /*scratch*/) {
    const auto sums = reduce_scatter(patterned<float, 64, Cols>(stacked.c), each_block<16, 1>, Plus{});
    static_assert(sums.size == Slots);
    return sums;
  }
};

TEST(ReduceScatter, SharesBlocksAmongLanes) {
  const auto sum = [](int block, int col) {
    int total = 0;
    for (int row = 16 * block; row < 16 * block + 16; ++row) total += pattern<float>(row, col);
    return total;
  };
  check<ScatteredBlocks<64, 2>>(stacked.threads, sum);
  check<ScatteredBlocks<24, 3>>(stacked.threads, sum);
}

/// Term t of each element is its pattern times t + 1.
template <class T, int Rows, int Cols, int Terms, int Slots>
struct Scattered {
  __device__ static auto run(auto& scratch) {
    constexpr auto mma = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<2, 1, Terms>);
    auto terms = patterned<T, Rows, Cols>(mma.c);
    terms *= static_cast<int>(threadIdx.x / 64 + 1);
    const auto sum = reduce_scatter(terms, scratch);
    static_assert(sum.size == Slots && !sum.owners.partial);
    return sum;
  }
};

template <class T, int Cols, int Terms, int Slots, int ScratchBytes>
void check_scatter() {
  check<Scattered<T, 32, Cols, Terms, Slots>, ScratchBytes>(
      64 * Terms, [](int row, int col) { return pattern<T>(row, col) * Terms * (Terms + 1) / 2; });
}

TEST(ReduceScatter, LeavesEachWarpAShare) {
  check_scatter<float, 64, 4, 8, 32768>();
  check_scatter<float, 64, 4, 8, 4096>();
  check_scatter<double, 24, 3, 4, 8192>();
  check_scatter<int, 8, 6, 2, 4096>();  // Six warps can share four slots only two ways.
}

struct BlockMaxima {
  __device__ static auto run(auto& scratch) {
    return reduce(patterned<float, 64, 96>(two_by_three.c), each_block<32, 48>, Maximum{}, scratch);
  }
};

struct RowBlockSums {
  __device__ static auto run(auto& /*scratch*/) {
    const auto tile = patterned<float, 64, 64>(stacked.c);
    return tile + broadcast(reduce(tile, each_block<1, 32>, Plus{}), tile.owners);
  }
};

TEST(Blocks, ReduceAndBroadcastBack) {
  check<BlockMaxima>(two_by_three.threads, [](int i, int j) {
    int most = 0;
    for (int n = 0; n < 32 * 48; ++n) most = std::max(most, pattern<float>(32 * i + n / 48, 48 * j + n % 48));
    return most;
  });
  check<RowBlockSums>(stacked.threads, [](int row, int col) {
    int sum = pattern<float>(row, col);
    for (int n = 0; n < 32; ++n) sum += pattern<float>(row, col / 32 * 32 + n);
    return sum;
  });
}

__global__ void scaled(GlobalTensor<const bf16> scales, float* dumped) {
  const auto acc = patterned<float, 64, 256>(tiled_mma(wgmma_atom<256, float, f16>).c);
  dump(acc * broadcast(scales.tile<64, 2>(0, 0), acc.owners), dumped);
}

TEST(Blocks, ScalesComeStraightFromMemory) {
  const Managed<bf16> scales(128);
  const Managed<float> dumped(64 * 256);
  for (int i = 0; i < 128; ++i) scales[i] = bf16(static_cast<float>(i));
  scaled<<<1, 128>>>(global_tensor(scales.data(), 64, 2), dumped.data());
  finish();
  EXPECT_TRUE(holds(dumped.data(), tiled_mma(wgmma_atom<256, float, f16>).c.arrange(64, 256),
                    [](int row, int col) { return pattern<float>(row, col) * (2 * row + col / 128); }));
}

__global__ void vote(int* answers) {
  for (int round = 0; round < 2; ++round)
    answers[256 * round + threadIdx.x] = sync_any<128>(threadIdx.x == 70 + 128 * round) ? 1 : 0;
}

TEST(Groups, AVoteReachesOnlyItsOwnGroup) {
  const Managed<int> answers(512);
  vote<<<1, 256>>>(answers.data());
  finish();
  for (int i = 0; i < 512; ++i) ASSERT_EQ(answers[i], i / 256 == i / 128 % 2 ? 1 : 0) << i;
}

struct Crossed {
  __device__ static auto run(auto& /*scratch*/) {
    const auto tile = patterned<float, 64, 48>(two_by_three.c);
    const auto col = patterned<float, 64, 1>(owners(tile.owners, each_row));
    const auto row = patterned<float, 1, 48>(owners(tile.owners, each_col));
    const auto mixed = map([](float r, int scale, float c) { return r * scale + c; }, row, 3, col);
    return tile + col * row + (row - col) + mixed;
  }
};

TEST(Outer, AColumnWithARowGivesTheirTile) {
  check<Crossed>(two_by_three.threads, [](int row, int col) {
    const int down = pattern<float>(row, 0), across = pattern<float>(0, col);
    return pattern<float>(row, col) + down * across + 4 * across;
  });
}

}  // namespace
}  // namespace heddle::test
