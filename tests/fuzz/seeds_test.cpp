// Replays the fuzzers' seeds. Each is valid input, so that a search starts from inside the parser.
#include "fuzz.hpp"
#include "support.hpp"

namespace heddle::fuzz {
namespace {

void replay(const char* folder, bool (*target)(std::string_view)) {
  int seeds = 0;
  for (const auto& file : std::filesystem::directory_iterator(std::filesystem::path(HEDDLE_SEEDS) / folder)) {
    SCOPED_TRACE(file.path().string());
    EXPECT_TRUE(target(test::read(file.path())));
    ++seeds;
  }
  EXPECT_GT(seeds, 0);
  target("");
}

TEST(Seeds, Layout) { replay("layout", layout); }
TEST(Seeds, Source) { replay("source", source); }
TEST(Seeds, Epilogue) { replay("epilogue", epilogue); }
TEST(Seeds, Ptx) { replay("ptx", ptx); }
TEST(Seeds, Npy) { replay("npy", npy); }
TEST(Seeds, Suite) { replay("suite", suite); }
TEST(Seeds, Chart) { replay("chart", chart); }
TEST(Seeds, Plan) { replay("plan", plan); }
TEST(Seeds, Selftest) { replay("selftest", selftest); }
TEST(Seeds, Suppressions) { replay("suppressions", suppressions); }
TEST(Seeds, FatBinary) { replay("fat_binary", fat_binary); }

}  // namespace
}  // namespace heddle::fuzz
