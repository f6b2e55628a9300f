// A matrix product as an Operation, for `heddle gemm` and `grouped`, and for the rows of a suite.
#pragma once

#include "cli/epilogue_options.hpp"
#include "cli/gemm_inputs.hpp"
#include "cli/operation.hpp"
#include "ops/grouped/grouped.hpp"

namespace heddle::cli {

/// All that a product's options say apart from its matrices.
struct GemmVariant {
  GemmOptions options;  ///< Only those that need no address.
  EpilogueOptions epilogue;
  bool bias = false, gather = false, scatter = false;

  /// It leaves out --kernel, which `heddle bench` takes alone.
  void declare(Arguments& arguments);
  /// It also leaves out --reduce and --sum-order.
  void declare_without_sums(Arguments& arguments);
  /// Throws if the options do not suit these inputs. `output` is where the result will be saved, if anywhere.
  [[nodiscard]] EpilogueFiles read_epilogue(const GemmInputs& inputs, const std::string& output) const;
  [[nodiscard]] std::shared_ptr<const Operation> operation(GemmInputs inputs, const std::string& output) const;
};

class GemmOperation : public Operation {
 public:
  GemmOperation(GemmVariant variant, GemmInputs inputs, EpilogueFiles epilogue)
      : variant_(std::move(variant)), inputs_(std::move(inputs)), epilogue_(std::move(epilogue)) {}

  [[nodiscard]] std::string label() const override { return inputs_.problem.label(); }
  [[nodiscard]] Items description() const override;
  [[nodiscard]] nlohmann::ordered_json fields() const override;
  [[nodiscard]] double flops(int tile) const override;
  void check_given_plan(const std::string& text, const ops::Plan& plan) const override;
  [[nodiscard]] ops::Planner planner(const runtime::DeviceInfo& device) const override;
  void place(Addresses& addresses) const override { std::ignore = call_at(addresses); }
  void run(Placement& placement, int set, const ops::Plan& plan, Workspace workspace, Stream stream) const override;
  [[nodiscard]] Verify verifier(Placement& placement) const override;
  void save(const Placement& placement, const std::string& path) const override;

 protected:
  struct Call {
    ConstMatrixView a, b;
    MatrixView d;
    GemmOptions options;
    std::optional<Groups> groups = {};
    std::optional<PackedWeight> packed = {};  ///< It takes the place of `b`.

    [[nodiscard]] ops::GemmCall view() const;
  };

  [[nodiscard]] virtual Call call_at(Addresses& addresses) const;
  [[nodiscard]] Verify verifier_of(Placement& placement, const Call& call) const;
  [[nodiscard]] const harness::Problem& problem() const { return inputs_.problem; }

 private:
  GemmVariant variant_;
  GemmInputs inputs_;
  EpilogueFiles epilogue_;
};

// These also serve an operation that runs as a product.

/// Such as "64x64x64 bf16, A in row order, B in col order".
std::string product_in_words(const harness::Problem& problem);
nlohmann::ordered_json product_fields(const harness::Problem& problem);
double product_flops(harness::Problem problem, int tile);

}  // namespace heddle::cli
