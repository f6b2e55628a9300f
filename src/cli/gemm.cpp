// heddle gemm: one matrix product, from files or random numbers, verified and timed.
#include "ops/gemm.hpp"

#include <chrono>
#include <deque>

#include "cli/device_choice.hpp"
#include "cli/epilogue_options.hpp"
#include "cli/gemm_inputs.hpp"
#include "cli/gemm_report.hpp"
#include "cli/gemm_words.hpp"
#include "harness/npy.hpp"
#include "harness/timer.hpp"
#include "harness/verify_epilogue.hpp"
#include "ops/tuning.hpp"
#include "runtime/file.hpp"

namespace heddle::cli {
namespace {

using harness::DeviceMatrix;

harness::MatrixShape shape_of_d(const harness::Problem& problem) {
  return harness::Operands(problem, harness::Pitch::tight).d;
}

// Tensor cores compute whole tiles, however few rows there are.
double flops_in_whole_tiles(harness::Problem problem) {
  for (std::int64_t* extent : {&problem.m, &problem.n, &problem.k}) *extent = round_up(*extent, 64);
  return problem.flops();
}

struct Call {
  ConstMatrixView a, b;
  GemmOptions options;
};

struct Gemm {
  GemmInputOptions what;
  EpilogueOptions afterwards;
  DeviceOptions where;
  std::string output, plan_text;
  std::string reduce = "auto", sum_order = "repeatable", kernel = "auto";
  double alpha = 1;
  std::int64_t seed = 0;
  bool fast_fp8 = false, explain = false, json = false;

  void declare(Arguments& arguments) {
    arguments.add("-o,--output", output, "Save the result").value("D.npy");
    what.declare(arguments);
    arguments.add("--alpha", alpha, "Scales A*B (default 1)").value("X");
    afterwards.declare(arguments);
    arguments.add("--seed", seed, "Of the random inputs").value("N");
    arguments.add("--fast-fp8", fast_fp8, "Leave fp8 sums to the tensor cores, which keep 14 bits");
    arguments.add("--reduce", reduce, "How K is shared").choices(share_k_words.all);
    arguments.add("--sum-order", sum_order, "What is promised of the last bits").choices(sum_order_words.all);
    arguments.add("--kernel", kernel, "Which family of kernels").choices(kernel_words.all);
    arguments.add("--plan", plan_text, "Use this plan instead of the planner's").value("TEXT");
    arguments.add("--explain", explain, "Only show the plan and the runners-up; needs no GPU");
    where.declare(arguments);
    arguments.add_json(json);
  }

  // The two functions give each input and each further output its address, and are told a number that no other has.
  [[nodiscard]] Call call_with(
      const GemmInputs& inputs, const EpilogueFiles& epilogue,
      const std::function<ConstMatrixView(const GemmInput&, unsigned)>& place,
      const std::function<MatrixView(const harness::MatrixShape&, unsigned)>& place_output) const {
    Call call = {place(inputs.a, 0),
                 place(inputs.b, 1),
                 {.alpha = alpha,
                  .beta = inputs.beta,
                  .fast_fp8 = fast_fp8,
                  .reduce = share_k_words.read(reduce),
                  .sum_order = sum_order_words.read(sum_order),
                  .kernel = kernel_words.read(kernel)}};
    if (inputs.c) call.options.c = place(*inputs.c, 2);
    if (inputs.a_scale) call.options.a_scale = place(*inputs.a_scale, 3);
    if (inputs.b_scale) call.options.b_scale = place(*inputs.b_scale, 4);
    call.options.epilogue = epilogue.placed(6, place, place_output);
    return call;
  }

  [[nodiscard]] ops::GemmProblem describe(const GemmInputs& inputs, const EpilogueFiles& epilogue) const {
    const auto place = [](const GemmInput& input, unsigned slot) { return input.shape.placeholder(slot); };
    const Call call = call_with(inputs, epilogue, place, &harness::MatrixShape::placeholder);
    return ops::describe_gemm(call.a, call.b, epilogue.result.placeholder(5), call.options);
  }

  [[nodiscard]] GemmResult multiply(const GemmInputs& inputs, const EpilogueFiles& epilogue, const ops::GemmPlan& plan,
                                    DeviceChoice& choice) const {
    runtime::Device& device = choice.open(flops_in_whole_tiles(inputs.problem));
    const DeviceMatrix d(device, epilogue.result);
    std::vector<const DeviceMatrix*> results = {&d};
    std::deque<DeviceMatrix> placed;
    const auto place = [&](const GemmInput& input, unsigned slot) {
      if (input.given) return placed.emplace_back(DeviceMatrix::upload(device, *input.given)).view();
      placed.emplace_back(device, input.shape).randomize(64 * static_cast<std::uint64_t>(seed) + slot);
      return placed.back().view();
    };
    Call call = call_with(inputs, epilogue, place, [&](const harness::MatrixShape& shape, unsigned /*slot*/) {
      return results.emplace_back(&placed.emplace_back(device, shape))->view();
    });
    // With its own workspace, the graph that is timed holds no allocation.
    const runtime::Buffer workspace(device, plan.workspace_bytes);
    workspace.fill(0xff);
    call.options.workspace = Workspace{workspace.data(), workspace.size()};
    const harness::Work work = [&](int, Stream stream) {
      call.options.stream = stream;
      ops::gemm(device, plan, call.a, call.b, d.view(), call.options);
    };

    GemmResult result = {.verdict = {}, .output = output};
    device.prepare(ops::kernel_sources(plan));
    const auto run_once = [&] {
      const auto start = std::chrono::steady_clock::now();
      work(0, nullptr);
      result.host_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    result.verdict = epilogue.expression.empty()
                         ? harness::verify_gemm(device, call.a, call.b, d, call.options, run_once)
                         : harness::verify_epilogue(device, call.a, call.b, results, call.options, run_once);
    if (device.info().emulated) result.report = choice.report();
    if (!result.faultless()) return result;
    if (!output.empty()) harness::write_npy(output, d.download(), what.batch.has_value());
    for (std::size_t i = 0; i < epilogue.outputs.size(); ++i) {
      harness::write_npy(epilogue.outputs[i].path, results[i + 1]->download(), what.batch.has_value());
    }
    if (!device.info().emulated && inputs.problem.flops() > 0) result.microseconds = harness::Timer().time(work);
    return result;
  }

  [[nodiscard]] ops::GemmPlan plan_for(const ops::GemmProblem& problem, const runtime::DeviceInfo& info) const {
    if (plan_text.empty()) return ops::plan_for_call(problem, info);
    const ops::GemmPlan plan = ops::parse_plan(plan_text, problem, info);
    const auto require = [&](const char* option, const std::string& asked, const std::string& given) {
      if (asked == "auto" || asked == given) return;
      throw Error("--plan " + plan_text + " means " + option + " " + given + ", not " + asked);
    };
    require("--reduce", reduce, share_k_words.of(plan.share_k()));
    require("--kernel", kernel, kernel_words.of(plan.family()));
    return plan;
  }

  [[nodiscard]] GemmReport report_for(const GemmInputs& inputs, const ops::GemmProblem& problem,
                                      const runtime::DeviceInfo& info) const {
    return {inputs.problem, info, json, plan_text.empty() && ops::tuning_in_use().find(problem, info)};
  }

  [[nodiscard]] Status run() const {
    if (explain && !output.empty()) throw Error("--explain runs nothing, so there is nothing for -o to save");
    if (!output.empty()) runtime::require_writable(output);
    const GemmInputs inputs = what.read();
    const EpilogueFiles epilogue = afterwards.read(shape_of_d(inputs.problem), output);
    const ops::GemmProblem problem = describe(inputs, epilogue);
    if (explain) {
      const runtime::DeviceInfo info = device_to_plan_for(where);
      report_for(inputs, problem, info).print_choice(plan_for(problem, info), ops::plan_gemm(problem, info));
      return Status::success;
    }
    DeviceChoice choice(where);
    const ops::GemmPlan plan = plan_for(problem, choice.info());
    const GemmResult result = multiply(inputs, epilogue, plan, choice);
    report_for(inputs, problem, choice.info()).print_result(plan, result);
    return result.faultless() ? Status::success : Status::fault;
  }
};

const Register<Gemm> registered({
    .name = "gemm",
    .summary = "Multiply matrices, D = alpha*A*B + beta*C, and verify the result",
    .examples = "heddle gemm 512x512x512 --type bf16\n"
                "heddle gemm A.npy B.npy -o D.npy\n"
                "heddle gemm A.npy B.npy --type bf16 --c C.npy --alpha 2 --beta -1 -o D.npy\n"
                "heddle gemm 256x256x512 --type e4m3 --a-scale rows --b-scale 0.5 --out-type f16\n"
                "heddle gemm 128x128x1024 --type s8 --b-order row --reduce split --device emulator --arch sm_80\n"
                "heddle gemm X.npy W.npy --epilogue 'gelu(acc + bias) * s' --input bias=b.npy --input s=0.5 -o Y.npy\n"
                "heddle gemm 16x4096x14336 --explain",
    .details = "Files may be in C or Fortran order. NumPy has no bf16 or fp8, so such a result is saved as float32.\n"
               "A wrong result or a fault gives status 1, and nothing is saved.",
});

}  // namespace
}  // namespace heddle::cli
