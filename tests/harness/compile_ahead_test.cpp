// Worker processes fill the disk cache, and nothing that becomes of them can hold up their parent.
#include "harness/compile_ahead.hpp"

#include <csignal>

#include "support.hpp"

namespace heddle::harness {
namespace {

class Workers : public testing::Test {
 protected:
  Workers() {
    for (int i = 0; i < 6; ++i) {
      sources.push_back({"extern \"C\" __global__ void put(int* x) { *x = " + std::to_string(i % 5) + "; }", "put"});
    }
  }

  test::ScratchFolder folder;
  test::ScopedVariable cache{"HEDDLE_CACHE_DIR", folder.path()};
  std::vector<runtime::KernelSource> sources;
};

TEST_F(Workers, FillTheCacheEvenAfterTheParentHasCompiled) {
  runtime::compile(sources[0]);
  sources.insert(sources.begin(), {"nonsense", "broken"});
  compile_together(sources, {});
  EXPECT_THROW(runtime::compile(sources[0]), runtime::CompileError);
  sources.erase(sources.begin());
  for (const runtime::KernelSource& source : sources) EXPECT_TRUE(runtime::compile(source).from_cache);
  EXPECT_TRUE(CompileAhead(sources, {}).workers().empty());
}

TEST_F(Workers, ThatAreKilledAreNotWaitedFor) {
  CompileAhead ahead(sources, {});
  ASSERT_FALSE(ahead.workers().empty());
  for (const pid_t worker : ahead.workers()) kill(worker, SIGKILL);
  ahead.wait_for(sources);
  for (const runtime::KernelSource& source : sources) EXPECT_FALSE(runtime::compile(source).image.empty());
}

TEST_F(Workers, AreNotStartedWithNoCacheToFill) {
  const test::ScopedVariable off("HEDDLE_CACHE_MB", "0");
  CompileAhead ahead(sources, {});
  EXPECT_TRUE(ahead.workers().empty());
  ahead.wait_for(sources);
}

}  // namespace
}  // namespace heddle::harness
