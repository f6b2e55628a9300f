// One row of the benchmark: heddle's kernels and cuBLASLt's, verified and then timed in turns on the same buffers.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/peer.hpp"
#include "harness/timer.hpp"
#include "harness/verify.hpp"

namespace heddle::harness {

/// Queues D = A * B.
using Contender = std::function<void(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, Stream)>;

struct Outcome {
  std::optional<Verdict> verdict = {};
  std::optional<double> microseconds = {};  ///< Absent for a wrong result of ours.
  std::string failure = {};                 ///< Why it did not run.
};

/// A kernel of ours faulted as it was first run, so the GPU can do no more.
struct ContenderFault : runtime::KernelFault {
  ContenderFault(const KernelFault& fault, std::size_t which) : KernelFault(fault), index(which) {}
  std::size_t index;
};

struct RaceResult {
  std::vector<Outcome> ours;
  Outcome peer;  ///< Its fastest choice.
};

/// The peer may be null, and must be if the problem or the options, which say what ours compute, go beyond D = A * B.
/// Buffers are tight, hold normal random numbers, and rotate through more than twice the L2.
RaceResult race(runtime::Device& gpu, const Problem& problem, const std::vector<Contender>& ours, const Peer* peer,
                const Protocol& protocol = full_protocol, const GemmOptions& options = {});

}  // namespace heddle::harness
