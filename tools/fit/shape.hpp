// One row of shapes.tsv, as a call of its operation.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "harness/matrix.hpp"
#include "ops/chain/chain.hpp"
#include "ops/conv/conv.hpp"
#include "ops/gemm/gemm.hpp"

namespace heddle::fit {

using AnyCall = std::variant<const ops::GemmCall*, const ops::ChainCall*, const ops::ConvCall*>;

class Shape {
 public:
  /// The words are those that tools/fit/README.md lists, such as "gemm bf16 512x4096x1024 row col bias". Throws if one
  /// cannot be read.
  explicit Shape(const std::string& words);

  /// All the call's matrices, with its result first. A GEMM's A and B follow.
  [[nodiscard]] const std::vector<harness::MatrixShape>& matrices() const { return matrices_; }
  /// Whether it is D = A * B and no more.
  [[nodiscard]] bool is_plain_product() const {
    return operation_ == "gemm" && epilogue_.empty() && weights_.empty() && groups_ == 0;
  }
  /// The packed weight whose words take the place of B, if there is one.
  [[nodiscard]] const std::optional<PackedWeight>& packed() const { return packed_; }

  /// What the last matrix must hold in a grouped product: the offsets, and then any rows to gather.
  [[nodiscard]] std::vector<std::int32_t> indices() const;

  /// `views` has one for each of `matrices()`. The call lasts until `visit` returns.
  void with_call(const std::vector<MatrixView>& views, const std::optional<Workspace>& workspace, Stream stream,
                 const std::function<void(AnyCall)>& visit) const;
  /// The same with made-up addresses.
  void with_placeholder_call(const std::function<void(AnyCall)>& visit) const;

 private:
  void add_gemm_matrices(Type type, Order a, Order b, std::int64_t batch);
  void add_epilogue_matrices(harness::MatrixShape result, std::int64_t cols);
  void quantize_gemm_matrices();
  void add_chain_matrices(Type type);
  void add_conv_matrices(Type type);
  [[nodiscard]] Epilogue epilogue_with(const MatrixView* operands) const;

  std::string operation_;
  std::vector<std::int64_t> extents_;
  std::string epilogue_;
  std::string weights_;
  std::optional<PackedWeight> packed_;
  std::int64_t groups_ = 0;
  bool gathers_ = false;
  KernelFamily family_ = KernelFamily::automatic;
  std::vector<harness::MatrixShape> matrices_;
};

}  // namespace heddle::fit
