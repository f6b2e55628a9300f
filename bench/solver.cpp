// How long the shared-layout solver takes at run time, and how often its answer is provably the best, on the random
// problems of its tests.
#include <cstdio>
#include <ctime>
#include <functional>

#include "solve/problems.hpp"

namespace heddle::test {
namespace {

/// The processor time of this thread, which other programs disturb less than they do the clock.
double milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e3 * static_cast<double>(now.tv_sec) + 1e-6 * static_cast<double>(now.tv_nsec);
}

void measure(const char* kind, const std::function<Problem(Random&)>& make) {
  constexpr int count = 1000;
  Random random(100);
  std::vector<double> times;
  int conflict_free = 0;
  int one_swizzle = 0;
  int at_bound = 0;
  for (int i = 0; i < count; ++i) {
    const Problem problem = make(random);
    const double start = milliseconds();
    const XorSolution solution = solve_fully(problem, 1);
    times.push_back(milliseconds() - start);
    conflict_free += solution.conflict_free ? 1 : 0;
    one_swizzle += solution.single.conflict_free() ? 1 : 0;
    at_bound += solution.meets_bound ? 1 : 0;
  }
  std::ranges::sort(times);
  std::printf("%-44s%8.3f%8.3f%8.3f%13d%13d%10d\n", kind, times[count / 2], times[count * 99 / 100], times.back(),
              conflict_free, one_swizzle, at_bound);
}

Problem scattered(Random& random, bool odd, int uses, Widths widths) {
  const int rows = odd ? random.pick({16, 24, 32, 40}) : random.pick({32, 64, 128});
  const int cols = odd ? random.pick({48, 80, 96, 160}) : random.pick({32, 64, 128, 256});
  return scattered_problem(random, rows, cols, random.pick({8, 16, 32, 64}), uses, widths);
}

void run() {
  std::printf("%-44s%8s%8s%8s%13s%13s%10s\n", "1000 problems each; times in ms", "median", "99%", "worst",
              "no conflict", "one swizzle", "at bound");
  measure("2 accesses of one width", [](Random& random) { return scattered(random, false, 2, Widths::equal); });
  measure("3 to 6 accesses of one width",
          [](Random& random) { return scattered(random, false, 3 + random.below(4), Widths::equal); });
  measure("2 to 6 accesses of mixed widths",
          [](Random& random) { return scattered(random, false, 2 + random.below(5), Widths::mixed); });
  measure("a kernel's accesses, 48 to 224 wide", [](Random& random) {
    const int width = random.pick({48, 80, 96, 112, 160, 192, 224});
    return kernel_problem(random, width, 2 + random.below(2));
  });
  measure("odd digits among the lanes, answer planted", [](Random& random) {
    const int rows = random.pick({16, 24, 32});
    const int cols = random.pick({48, 80, 96});
    return planted_problem(random, rows, cols, 16, 2 + random.below(3));
  });
  measure("odd digits among the lanes, mixed widths",
          [](Random& random) { return scattered(random, true, 2 + random.below(2), Widths::mixed); });
}

}  // namespace
}  // namespace heddle::test

int main() { heddle::test::run(); }
