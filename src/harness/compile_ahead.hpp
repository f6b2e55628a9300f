// Compiling many kernels on every core. NVRTC holds one lock over its front end, so that takes processes, not threads.
// Only heddle's own programs do this: the library never forks its host.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/device.hpp"

namespace heddle::harness {

/// Workers fill the disk cache, in the order given, and never touch CUDA. It only saves time: whatever they do not
/// compile, for any reason, is compiled when it is loaded.
class CompileAhead {
 public:
  /// No other thread may be compiling, since the workers would inherit its lock. This thread must outlive the object.
  CompileAhead(std::span<const runtime::KernelSource> sources, runtime::Target target);
  CompileAhead(const CompileAhead&) = delete;
  CompileAhead& operator=(const CompileAhead&) = delete;
  ~CompileAhead();

  /// Returns once no worker is still to compile any of these. Many threads may wait.
  void wait_for(std::span<const runtime::KernelSource> sources);

  [[nodiscard]] const std::vector<pid_t>& workers() const { return workers_; }

 private:
  [[noreturn]] void work(runtime::Target target);
  [[nodiscard]] bool is_coming(std::size_t source);

  std::vector<runtime::KernelSource> sources_;
  std::span<std::atomic<pid_t>> claims_;  // In shared memory: for each source, 0, then its worker, then -1.
  std::mutex mutex_;
  std::vector<pid_t> workers_;  // Those not yet seen to have ended.
};

/// Compiles them all, and waits.
void compile_together(std::span<const runtime::KernelSource> sources, runtime::Target target);

}  // namespace heddle::harness
