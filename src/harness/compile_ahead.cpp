// A queue of sources, and threads that empty it.
#include "harness/compile_ahead.hpp"

#include <algorithm>

namespace heddle::harness {

CompileAhead::CompileAhead(std::span<const runtime::KernelSource> sources, int arch) : done_(sources.size()) {
  for (const runtime::KernelSource& source : sources) {
    if (std::ranges::find(sources_, source) == sources_.end()) sources_.push_back(source);
  }
  const auto work = [this, arch](const std::stop_token& stop) {
    for (std::size_t i = next_++; i < sources_.size() && !stop.stop_requested(); i = next_++) {
      try {
        runtime::compile(sources_[i], {arch});
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever loads this kernel gets the error.
      }
      done_[i].test_and_set();
      done_[i].notify_all();
    }
  };
  // One core is left to the thread that launches.
  const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 2U, 33U) - 1;
  for (unsigned i = 0; i < threads; ++i) threads_.emplace_back(work);
}

void CompileAhead::wait_for(std::span<const runtime::KernelSource> sources) const {
  for (const runtime::KernelSource& source : sources) {
    const auto found = std::ranges::find(sources_, source);
    if (found != sources_.end()) done_[static_cast<std::size_t>(found - sources_.begin())].wait(false);
  }
}

}  // namespace heddle::harness
