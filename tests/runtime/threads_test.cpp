// gemm, chain and conv from many threads, on both GPUs of the mock driver. `make test-threads` runs this under
// ThreadSanitizer, with an empty cache.
#include <algorithm>
#include <latch>
#include <thread>

#include "heddle/chain.hpp"
#include "heddle/conv.hpp"
#include "runtime/streams.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

constexpr int side = 16, depth = 1024;

/// Every input is all `value`, and every result has `side` x `side` equal elements.
class Caller {
 public:
  explicit Caller(int value) : value_(value) { inputs_.fill(static_cast<std::uint8_t>(value)); }

  void call(int operation) {
    const auto input = [&](int rows, int cols, Order order) {
      return matrix_view(inputs_.data(), Type::s8, rows, cols, order);
    };
    const MatrixView a = input(side, depth, Order::row), b = input(depth, side, Order::col);
    const MatrixView d = matrix_view(result_.data(), Type::s32, side, side);
    result_.fill(0xff);
    int expected = depth * value_ * value_;
    if (operation == 0) {
      gemm(a, b, d, {.reduce = ShareK::split, .stream = stream_.get()});
    } else if (operation == 1) {
      const auto graph = capture(
          stream_.get(),
          [&] { gemm(a, b, d, {.epilogue = {"acc + x", {{"x", 1.0 * value_}}}, .stream = stream_.get()}); },
          cuda::capture_thread_local);
      cuda::check(cuda::driver().cuGraphLaunch(graph.get(), stream_.get()), "replay a graph");
      expected += value_;
    } else if (operation == 2) {
      chain(a, b, input(side, side, Order::col), d, {.route = ChainRoute::registers, .stream = stream_.get()});
      expected = side * 127 * value_;  // The intermediate saturates.
    } else {
      conv({a.data, Type::s8, {1, 6, 6, 3}}, {a.data, Type::s8, {side, 3, 3, 3}}, {d.data, Type::s32, {1, 4, 4, side}},
           {.stream = stream_.get()});
      expected = 27 * value_ * value_;
    }
    cuda::check(cuda::driver().cuStreamSynchronize(stream_.get()), "finish a call");
    std::vector<int> found(side * side);
    result_.download(found.data());
    EXPECT_EQ(std::ranges::count(found, expected), side * side) << "operation " << operation << " gave " << found[0];
    EXPECT_TRUE(throws([&] { gemm(a, a, d); }, "must match"));
  }

 private:
  int value_;
  Owned<CUstream_st> stream_ = new_stream();
  runtime::Buffer inputs_{runtime::current_gpu(), side * depth};
  runtime::Buffer result_{runtime::current_gpu(), 4 * side * side};
};

void use_second_gpu() {
  cuda::start_driver();
  cuda::Context context = nullptr;
  cuda::check(cuda::driver().cuDevicePrimaryCtxRetain(&context, 1), "open the second GPU");
  cuda::check(cuda::driver().cuCtxSetCurrent(context), "open the second GPU");
}

// Nothing is loaded before the threads start. Those of the second wave find every kernel in memory.
TEST(Threads, EachGetsItsOwnResultFromItsFirstCallOn) {
  const ScratchFolder folder;
  const ScopedVariable cache("HEDDLE_CACHE_DIR", folder.path());
  constexpr int count = 12;
  for (int wave = 0; wave < 2; ++wave) {
    std::latch start(count);
    const auto work = [&](int number) {
      start.arrive_and_wait();
      if (number % 3 == 0) use_second_gpu();
      Caller caller(1 + number);
      for (int call = 0; call < 8; ++call) caller.call((number + call) % 4);
    };
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) threads[i] = std::jthread(work, i);
  }
}

}  // namespace
}  // namespace heddle::test
