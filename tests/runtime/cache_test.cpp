// The disk cache, and the atomic files under it.
#include "runtime/cache.hpp"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

#include "runtime/file.hpp"
#include "support.hpp"

namespace heddle::runtime {
namespace {

namespace fs = std::filesystem;

/// The child's status is 0 if the work returns true.
template <class Work>
pid_t start_process(const Work& work) {
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child > 0) return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

std::uintmax_t bytes_in(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  for (const auto& file : fs::directory_iterator(folder)) bytes += file.file_size();
  return bytes;
}

class Cache : public testing::Test {
 protected:
  test::ScratchFolder folder;
  DiskCache cache{folder.path(), 1 << 20};
  DiskCache::Entry entry = {std::string("im\0age\n", 7), "12 registers\n"};
};

TEST_F(Cache, ReturnsWhatWasStoredUnderThatKey) {
  EXPECT_FALSE(cache.load("key"));
  cache.store("key", entry);
  EXPECT_EQ(cache.load("key").value().image, entry.image);
  EXPECT_EQ(cache.load("key").value().log, entry.log);
  EXPECT_FALSE(cache.load("ke"));
}

TEST_F(Cache, MissesOnAnyDamageAndThenHeals) {
  cache.store("key", entry);
  const fs::path path = cache.path_of("key");
  const std::string good = test::read(path);
  for (std::size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 1;
    for (const std::string& bad : {flipped, good.substr(0, i), good + good.substr(i)}) {
      test::write(path, bad);
      EXPECT_FALSE(cache.load("key")) << bad;
    }
  }
  cache.store("key", entry);
  EXPECT_TRUE(cache.load("key"));
}

TEST_F(Cache, MissesOnAnotherKeysEntry) {
  cache.store("key and more", entry);
  fs::rename(cache.path_of("key and more"), cache.path_of("key"));
  EXPECT_FALSE(cache.load("key"));
}

TEST_F(Cache, IsPrivateAndDistrustsWhatOthersCanWrite) {
  cache.store("key", entry);
  const fs::path path = cache.path_of("key");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(fs::status(path.parent_path()).permissions(), fs::perms::owner_all);
  for (const fs::path& opened : {path, path.parent_path()}) {
    fs::permissions(opened, fs::perms::others_write, fs::perm_options::add);
    EXPECT_FALSE(cache.load("key"));
    fs::permissions(opened, fs::perms::others_write, fs::perm_options::remove);
    EXPECT_TRUE(cache.load("key"));
  }
}

TEST_F(Cache, MakesEveryFolderPrivateWhateverTheUmask) {
  const mode_t usual = umask(0);
  DiskCache(folder / "above/heddle", 1 << 20).store("key", entry);
  umask(usual);
  for (const char* made : {"above", "above/heddle", "above/heddle/kernels-v1"})
    EXPECT_EQ(fs::status(folder / made).permissions(), fs::perms::owner_all) << made;
}

TEST_F(Cache, StaysNearItsLimitAndSweepsUpAfterTheKilled) {
  ASSERT_TRUE(cache.can_store());
  const fs::path inner = cache.path_of("key").parent_path(), draft = inner / ".heddle-1.tmp";
  test::write(draft, "half");
  fs::last_write_time(draft, fs::file_time_type::clock::now() - std::chrono::hours(2));
  for (int i = 0; i < 200; ++i) {
    cache.store(std::to_string(i), {std::string(16000, 'x'), ""});
    ASSERT_LE(bytes_in(inner), (1 << 20) + (1 << 18)) << i;
  }
  EXPECT_GT(bytes_in(inner), 1 << 19);
  EXPECT_FALSE(fs::exists(draft));
}

TEST_F(Cache, ProcessesThatRaceToFillTrimAndDeleteItGetTheRightEntryOrNone) {
  const DiskCache small(folder.path(), 40000);
  const auto work = [&](int process) {
    for (int i = 0; i < 100; ++i) {
      const char letter = static_cast<char>('a' + (i + process) % 7);
      const std::string key = {letter}, image(9000, letter);
      if (const auto seen = small.load(key); seen && seen->image != image) return false;
      small.store(key, {image, ""});
      std::error_code raced;
      if (i % 40 == process) fs::remove_all(small.path_of(key).parent_path(), raced);
    }
    return true;
  };
  std::vector<pid_t> children(4);
  for (int i = 0; i < 4; ++i) children[i] = start_process([&] { return work(i); });
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  small.store("key", entry);
  EXPECT_TRUE(small.load("key"));
}

TEST_F(Cache, StillReadsAFolderThatIsReadOnly) {
  cache.store("key", entry);
  const fs::path inner = cache.path_of("key").parent_path();
  fs::permissions(inner, fs::perms::owner_write, fs::perm_options::remove);
  cache.store("other", entry);
  EXPECT_TRUE(cache.load("key"));
  fs::permissions(inner, fs::perms::owner_all);
}

TEST_F(Cache, KeepsNothingWhereItCannotOrMayNot) {
  test::write(folder / "file", "");
  for (const DiskCache& useless :
       {DiskCache(folder / "file", 1 << 20), DiskCache("", 1 << 20), DiskCache(folder.path(), 0)}) {
    useless.store("key", entry);
    EXPECT_FALSE(useless.load("key"));
  }
  cache.store("first", entry);
  ASSERT_EQ(mkfifo(cache.path_of("key").c_str(), 0600), 0);
  EXPECT_FALSE(cache.load("key"));
}

TEST_F(Cache, DropsTheEntriesUsedLongestAgo) {
  const DiskCache small(folder.path(), 3500);
  const DiskCache::Entry big = {std::string(1000, 'x'), ""};
  auto when = fs::file_time_type::clock::now() - std::chrono::hours(9);
  for (const char* key : {"a", "b", "c"}) {
    small.store(key, big);
    fs::last_write_time(small.path_of(key), when += std::chrono::hours(1));
  }
  ASSERT_TRUE(small.load("a"));
  small.store("d", big);
  EXPECT_FALSE(small.load("b"));
  for (const char* key : {"a", "c", "d"}) EXPECT_TRUE(small.load(key)) << key;
}

TEST_F(Cache, RacingWritersNeverShowAMixedOrMissingEntry) {
  cache.store("key", {"0", "0"});
  std::atomic<int> bad = 0;
  {
    std::vector<std::jthread> threads;
    for (const char digit : {'1', '2', '3', '4'}) {
      threads.emplace_back([&, digit] {
        for (int i = 0; i < 20; ++i) {
          cache.store("key", {std::string(20000, digit), {digit}});
          const auto seen = cache.load("key");
          if (!seen || seen->image.find_first_not_of(seen->log) != std::string::npos) ++bad;
        }
      });
    }
  }
  EXPECT_EQ(bad, 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(cache.path_of("key").parent_path()), {}), 1);
}

TEST_F(Cache, FollowsTheEnvironment) {
  const test::ScopedVariable unset("HEDDLE_CACHE_DIR", "");
  const test::ScopedVariable base("XDG_CACHE_HOME", folder.path());
  EXPECT_EQ(DiskCache::from_environment().path_of("key").parent_path(), folder / "heddle/kernels-v1");
  const test::ScopedVariable size("HEDDLE_CACHE_MB", "lots");
  EXPECT_TRUE(test::throws(DiskCache::from_environment, "HEDDLE_CACHE_MB is 'lots'"));
}

TEST(File, ReplacesThroughALinkAndKeepsPermissions) {
  const test::ScratchFolder folder;
  test::write(folder / "real", "old");
  fs::permissions(folder / "real", fs::perms::owner_all);
  fs::create_symlink("real", folder / "link");
  write_file(folder / "link", {"n", "ew"});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_file(folder / "real", 3), "new");
  EXPECT_EQ(fs::status(folder / "real").permissions(), fs::perms::owner_all);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
}

TEST(File, AKilledWriterLeavesAWholeFile) {
  const test::ScratchFolder folder;
  const std::string texts[] = {std::string(1 << 20, 'a'), std::string(1 << 21, 'b')};
  write_file(folder / "file", {texts[0]});
  for (int round = 0; round < 20; ++round) {
    const pid_t writer = start_process([&] {
      for (int i = 1; i < 100000; ++i) write_file(folder / "file", {texts[i % 2]});
      return true;
    });
    std::this_thread::sleep_for(std::chrono::microseconds(700 * round));
    kill(writer, SIGKILL);
    ASSERT_TRUE(WIFSIGNALED(status_of(writer)));
    const std::string found = read_file(folder / "file", 1 << 21);
    ASSERT_TRUE(found == texts[0] || found == texts[1]) << found.size() << " bytes";
  }
}

TEST(File, FailuresNameTheFileAndTheCause) {
  const test::ScratchFolder folder;
  test::write(folder / "four", "four");
  EXPECT_TRUE(test::throws([&] { read_file(folder / "four", 3); }, "four is larger than the limit of 3 bytes"));
  EXPECT_TRUE(test::throws([&] { read_file(folder / "none", 3); }, "none: No such file"));
  EXPECT_TRUE(test::throws([&] { write_file(folder / "none/x", {"x"}); }, "none/x: No such file"));
  EXPECT_TRUE(test::throws([&] { require_writable(folder / "none/x"); }, "none/x: No such file"));
  EXPECT_TRUE(test::throws([&] { require_writable(folder.path()); }, "Is a directory"));
}

}  // namespace
}  // namespace heddle::runtime
