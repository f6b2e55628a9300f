// Recognises a machine that goes round in circles, and says who waits for what.
#pragma once

#include "emulator/core/state.hpp"

namespace heddle::emulator::detail {

using Residents = std::vector<std::unique_ptr<Cluster>>;

// A hash of every thread's state. With no progress in between, two equal ones mean an endless loop.
// Empty while some path has not had a turn since the last progress.
std::optional<U64> fingerprint(const Launch& launch, const Residents& clusters);

struct Waiter {
  U32 site = 0;
  std::string message;
};
// One for each line at which threads wait.
std::vector<Waiter> explain_deadlock(const Launch& launch, const Residents& clusters, U64 clusters_not_started);

}  // namespace heddle::emulator::detail
