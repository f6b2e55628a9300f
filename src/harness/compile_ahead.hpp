// Compiling on spare cores while the GPU is busy with earlier kernels.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>
#include <thread>
#include <vector>

#include "runtime/compiler.hpp"

namespace heddle::harness {

/// Fills the disk cache, in the order given. It loads nothing, since loading would hold up the launches being timed.
class CompileAhead {
 public:
  CompileAhead(std::span<const runtime::KernelSource> sources, int arch);

  /// Returns once each of these that was given has been compiled, or has failed to.
  void wait_for(std::span<const runtime::KernelSource> sources) const;

 private:
  std::vector<runtime::KernelSource> sources_;
  std::vector<std::atomic_flag> done_;
  std::atomic<std::size_t> next_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace heddle::harness
