// What the plans of every pass of attention are built from: launches with their arguments, the workspace, and copies of
// the tensors that TMA cannot reach.
#pragma once

#include "ops/attention/problem.hpp"
#include "ops/core/parts.hpp"

namespace heddle::ops {

/// One call, as it is being queued.
struct QueuedAttention {
  Queue& queue;
  const AttentionCall& call;
  ForEachHeads<ConstHeadsView> tensors;  ///< A copy stands in the place of the caller's.
  AttentionArguments arguments;
  BandedScores scores;

  template <class T>
  [[nodiscard]] T* workspace(std::size_t offset) const {
    return reinterpret_cast<T*>(queue.workspace(offset));
  }
  [[nodiscard]] HeadsMap map(Heads which, int tile_rows) const;

  /// Starts the next kernel, whose parameters are `arguments` and then these.
  template <class... More>
  void launch(const More&... more) const {
    Parameters parameters;
    parameters.add(arguments);
    (parameters.add(more), ...);
    queue.launch(parameters);
  }
};

class AttentionSteps {
 public:
  using Start = std::function<void(const QueuedAttention&)>;

  explicit AttentionSteps(const AttentionProblem& problem) : problem_(problem) {}

  /// Gives the offset of so many bytes of the workspace.
  std::size_t reserve(std::int64_t bytes);
  /// The kernels then write so many heads in the place of each of this gradient's, and those are added up afterwards.
  void write_in_shares(Heads which, int shares) { shares_[which] = shares; }
  /// A kernel with no blocks is left out. Throws if it has too many.
  void add(const KernelOfParts& kernel, std::int64_t blocks, Start start);

  [[nodiscard]] Plan finish(std::string text, double predicted_us, std::string summary) &&;

 private:
  void add_copy(Heads which);

  const AttentionProblem& problem_;
  ForEachHeads<int> shares_;
  std::size_t used_bytes_ = 0;
  std::vector<std::pair<Launch, Start>> steps_;
};

/// The functor of a problem's masks and logits, as a part of a kernel.
PartSource scores_source(const AttentionProblem& problem);

}  // namespace heddle::ops
