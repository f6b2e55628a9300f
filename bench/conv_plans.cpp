// The passes of a convolution with a choice of plans, behind C functions, for conv.py. A case is a square bf16
// convolution with "same" padding, given by eight numbers: batch, side, channels, filters, the filter's side, stride,
// groups, and the pass.
#include <cstdio>
#include <string>
#include <vector>

#include "harness/matrix.hpp"
#include "ops/conv/conv.hpp"

namespace {

using namespace heddle;

struct Call {
  ops::ConvPass pass;
  ConvOptions options;
  ImageView x, w, y;

  explicit Call(const int* numbers)
      : pass(static_cast<ops::ConvPass>(numbers[7])),
        options{.stride = {numbers[5]}, .padding = {numbers[4] / 2}, .groups = numbers[6]} {
    const auto somewhere = [](unsigned slot) { return harness::MatrixShape{}.placeholder(slot).data; };
    x = {somewhere(0), Type::bf16, {numbers[0], numbers[1], numbers[1], numbers[2]}};
    w = {somewhere(1), Type::bf16, {numbers[3], numbers[4], numbers[4], numbers[2] / numbers[6]}};
    y = {somewhere(2), Type::bf16, conv_output_shape(x, w, options)};
  }

  [[nodiscard]] ops::Planner planner() const {
    return ops::planner_for(ops::describe(ops::ConvCall(pass, x, w, y, options)), runtime::current_gpu().info());
  }
};

std::vector<std::pair<Call, ops::Plan>> chosen;

/// An exception cannot cross into Python, so it is printed and gives -1.
template <class Action>
int reported(Action action) try {
  return action();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return -1;
}

}  // namespace

/// Calls `take(plan, predicted microseconds)` for the plan that a call takes, and then for each legal plan, fastest
/// first.
extern "C" int list_plans(const int* numbers, void (*take)(const char*, double)) {
  return reported([&] {
    const ops::Planner planner = Call(numbers).planner();
    for (const auto& plans : {planner.rank(ops::Search::quick, 1), planner.rank(ops::Search::exhaustive)}) {
      for (const ops::Candidate& plan : plans) take(plan.text.c_str(), plan.predicted_us);
    }
    return 0;
  });
}

/// Gives the number by which `run` knows the plan.
extern "C" int choose(const int* numbers, const char* plan) {
  return reported([&] {
    const Call call(numbers);
    chosen.emplace_back(call, call.planner().complete(plan));
    return static_cast<int>(chosen.size()) - 1;
  });
}

extern "C" int compile_chosen() {
  return reported([] {
    std::vector<runtime::KernelSource> sources;
    for (const auto& [call, plan] : chosen) plan.add_kernels_to(sources);
    runtime::current_gpu().prepare(sources);
    return 0;
  });
}

extern "C" int run(int which, void* x, void* w, void* y, void* workspace, std::size_t bytes, Stream stream) {
  return reported([&] {
    auto& [call, plan] = chosen.at(which);
    call.x.data = x, call.w.data = w, call.y.data = y;
    call.options.workspace = Workspace{workspace, bytes};
    call.options.stream = stream;
    ops::run(runtime::current_gpu(), ops::ConvCall(call.pass, call.x, call.w, call.y, call.options), plan);
    return 0;
  });
}
