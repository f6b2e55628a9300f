// The planner's models of time as a C library, so that fit.py fits the very code that the planner runs.
#include <cstring>

#include "ops/chain/fused.hpp"
#include "ops/core/plan_words.hpp"
#include "ops/gemm/sm80.hpp"
#include "ops/gemm/sm90.hpp"
#include "shape.hpp"

namespace heddle::fit {
namespace {

/// Both structs hold only doubles, in the order of constants.tsv.
struct Costs {
  ops::GemmCosts gemm;
  ops::ChainCosts chain;
};

using Prediction = std::function<double(const Costs&)>;

const runtime::DeviceInfo& h100() {
  static const runtime::DeviceInfo device = runtime::nominal_device(90);
  return device;
}

std::vector<Prediction> predictions;

template <class Kernel, class Problem, class Member>
Prediction prediction_for(Kernel kernel, const Problem& problem, Member member) {
  if (const Refusal why = configure(kernel, problem, h100())) throw Error(text(why));
  return [=](const Costs& costs) { return predict_us(kernel, problem, h100(), costs.*member); };
}

Prediction prediction_for(const ops::GemmProblem& problem, std::string_view plan) {
  return ops::PlanWords::has_flag(plan, "ampere")
             ? prediction_for(ops::Sm80Kernel{ops::read_sm80_choice(plan)}, problem, &Costs::gemm)
             : prediction_for(ops::Sm90Kernel{ops::read_sm90_choice(plan)}, problem, &Costs::gemm);
}
Prediction prediction_for(const ops::ConvProblem& problem, std::string_view plan) {
  return prediction_for(problem.main_product(), plan);
}
Prediction prediction_for(const ops::ChainProblem& problem, std::string_view plan) {
  return prediction_for(ops::ChainKernel{ops::read_chain_choice(plan)}, problem, &Costs::chain);
}

}  // namespace

extern "C" {

int constant_count() { return sizeof(Costs) / sizeof(double); }

/// Copies the constants that heddle was built with.
void built_constants(double* constants) {
  const Costs costs;
  std::memcpy(constants, &costs, sizeof costs);
}

/// Adds a plan to those that `predict` goes through. Returns null, or else why it cannot.
const char* add_plan(const char* shape, const char* plan) try {
  Shape(shape).with_placeholder_call([&](AnyCall any) {
    predictions.push_back(std::visit([&](auto call) { return prediction_for(describe(*call), plan); }, any));
  });
  return nullptr;
} catch (const std::exception& error) {
  static std::string message;
  message = error.what();
  return message.c_str();
}

void predict(const double* constants, double* microseconds) {
  Costs costs;
  std::memcpy(static_cast<void*>(&costs), constants, sizeof costs);
  for (const Prediction& prediction : predictions) *microseconds++ = prediction(costs);
}

}  // extern "C"
}  // namespace heddle::fit
