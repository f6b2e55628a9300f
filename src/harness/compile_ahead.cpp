// A queue of sources in shared memory, and forked workers that empty it.
#include "harness/compile_ahead.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <thread>

#include "runtime/cache.hpp"

namespace heddle::harness {
namespace {

constexpr pid_t unclaimed = 0;
constexpr pid_t done = -1;
constexpr unsigned most_seconds_each = 120;
constexpr std::size_t most_workers = 32;  // Each holds a few hundred megabytes.

static_assert(std::atomic<pid_t>::is_always_lock_free);

}  // namespace

CompileAhead::CompileAhead(std::span<const runtime::KernelSource> sources, runtime::Target target) {
  if (!runtime::DiskCache::from_environment().can_store()) return;
  for (const runtime::KernelSource& source : sources) {
    // Asking also loads NVRTC, which the workers then inherit.
    if (std::ranges::count(sources_, source) == 0 && !runtime::is_cached(source, target)) sources_.push_back(source);
  }
  if (sources_.empty()) return;
  void* const shared =
      mmap(nullptr, sources_.size() * sizeof(pid_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return;
  claims_ = {static_cast<std::atomic<pid_t>*>(shared), sources_.size()};

  const pid_t parent = getpid();
  const auto count = std::min<std::size_t>({sources_.size(), std::thread::hardware_concurrency(), most_workers});
  workers_.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    const pid_t worker = fork();
    if (worker > 0) workers_.push_back(worker);
    if (worker != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(0);
    work(target);
  }
}

CompileAhead::~CompileAhead() {
  for (const pid_t worker : workers_) kill(worker, SIGKILL);
  for (const pid_t worker : workers_) {
    while (waitpid(worker, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  if (!claims_.empty()) munmap(claims_.data(), claims_.size_bytes());
}

void CompileAhead::work(runtime::Target target) {
  // The parent may be launching kernels against a clock.
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 3);
  const pid_t self = getpid();
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    pid_t expected = unclaimed;
    if (!claims_[i].compare_exchange_strong(expected, self)) continue;
    alarm(most_seconds_each);
    try {
      runtime::compile(sources_[i], target);
    } catch (...) {  // NOLINT(bugprone-empty-catch): whoever loads this kernel gets the error.
    }
    claims_[i] = done;
  }
  _exit(0);  // The parent's buffers and exit handlers are not ours to run.
}

bool CompileAhead::is_coming(std::size_t source) {
  if (claims_[source] == done) return false;
  const std::scoped_lock lock(mutex_);
  const pid_t claim = claims_[source];
  // A source that is unclaimed depends on any one worker living.
  while (!workers_.empty()) {
    const auto worker = claim == unclaimed ? workers_.begin() : std::ranges::find(workers_, claim);
    if (worker == workers_.end()) return false;
    if (waitpid(*worker, nullptr, WNOHANG) == 0) return true;
    workers_.erase(worker);
  }
  return false;
}

void CompileAhead::wait_for(std::span<const runtime::KernelSource> sources) {
  for (const runtime::KernelSource& source : sources) {
    const auto index = static_cast<std::size_t>(std::ranges::find(sources_, source) - sources_.begin());
    while (index < claims_.size() && is_coming(index)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void compile_together(std::span<const runtime::KernelSource> sources, runtime::Target target) {
  CompileAhead(sources, target).wait_for(sources);
}

}  // namespace heddle::harness
