// The reductions of a product's epilogue: where their partial results lie, and the launches that finish them.
#pragma once

#include "heddle/kernel/gemm/finish_reduction.hpp"
#include "ops/gemm/problem.hpp"

namespace heddle::ops {

/// Notes what the outputs' shapes ask for beyond the epilogue's own code, and refuses what cannot be reduced.
void describe_reductions(GemmProblem& problem, const GemmCall& call);

class Reductions {
 public:
  Reductions() = default;
  /// The product's kernel combines `partial` rows of a column, or columns of a row, into each partial result. These lie
  /// in the workspace from `offset` on.
  Reductions(const GemmProblem& problem, Coordinate partial, std::size_t offset);

  [[nodiscard]] bool empty() const { return launches_.empty(); }
  [[nodiscard]] std::size_t bytes() const { return end_ - offset_; }
  void add_launches(std::vector<Launch>& launches) const;

  /// The caller's epilogue, with a matrix of partial results in the place of each reduction's output.
  [[nodiscard]] Epilogue with_partial_results(Epilogue epilogue, const Queue& queue) const;
  /// A grouped product leaves out the rows that are in no group, so their results are zeros.
  void clear(const Queue& queue) const { queue.clear_workspace(offset_, bytes()); }
  void finish(Queue& queue, const Epilogue& epilogue) const;

 private:
  /// A dense batch in the workspace.
  struct Terms {
    std::size_t offset = 0;
    std::int64_t batch = 1;
    std::int64_t rows = 1;
    std::int64_t cols = 1;
  };

  /// What the product's kernel writes. The reduced axis runs down these terms, and the value has `length` along it.
  struct PartialResults {
    expression::Reduction reduction;
    Terms terms;
    std::int64_t length = 0;
  };

  /// Reduces each column of `from`. With no `to`, its results are the output's.
  struct Step {
    expression::Reduction reduction;
    Terms from;
    int block = 1;
    std::optional<Terms> to = {};
  };

  Terms allocate(std::int64_t batch, std::int64_t rows, std::int64_t cols);
  /// The steps go in launches from `next_launch` on, which is then moved past them.
  Terms add_steps(const expression::Reduction& reduction, Terms from, int block, bool is_last,
                  std::size_t& next_launch);
  [[nodiscard]] MatrixView view_of(const Terms& terms, std::byte* workspace) const;
  [[nodiscard]] ReductionStep arguments_of(const Step& step, std::byte* workspace) const;

  Type real_ = Type::f32;
  std::size_t offset_ = 0;
  std::size_t end_ = 0;
  std::vector<PartialResults> partial_results_;
  std::vector<std::vector<Step>> launches_;
};

}  // namespace heddle::ops
