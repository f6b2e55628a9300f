// Holding any pass of attention to its definition, which the host evaluates in f64.
#pragma once

#include "harness/verify.hpp"
#include "ops/attention/problem.hpp"

namespace heddle::harness {

/// The right answers are worked out once, so the inputs must not change between one check and the next. Every row of a
/// small call is recomputed, and a sample of a large one. The backward pass is a function of the `out` and
/// `log_sum_exp` that it is given, whatever made them. Lengths, offsets and page numbers must be valid, and there is no
/// functor.
class AttentionVerifier {
 public:
  AttentionVerifier(runtime::Device& device, const ops::AttentionCall& call);

  /// `results` hold all that the call writes. This poisons them, calls `run`, waits, and checks.
  [[nodiscard]] Verdict verify(const std::vector<const DeviceMatrix*>& results, const std::function<void()>& run) const;

  struct Expected {
    std::array<i64, 4> at;
    double value;
    double bound;
  };
  struct Result {
    const char* name;
    ConstHeadsView view;
    std::vector<Expected> elements = {};
  };

 private:
  runtime::Device* device_;
  std::vector<Result> results_;
};

}  // namespace heddle::harness
