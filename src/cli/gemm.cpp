// heddle gemm: one matrix product, from files or random numbers, verified and timed.
#include "ops/gemm.hpp"

#include <fmt/format.h>

#include <chrono>

#include "cli/command.hpp"
#include "cli/device_choice.hpp"
#include "cli/json.hpp"
#include "harness/npy.hpp"
#include "harness/timer.hpp"
#include "harness/verify.hpp"
#include "runtime/file.hpp"

namespace heddle::cli {
namespace {

using harness::DeviceMatrix;
using harness::HostMatrix;

/// Without matrices, the inputs are random.
struct Inputs {
  harness::Problem problem;
  std::optional<HostMatrix> a = {}, b = {}, c = {};
};

struct Result {
  harness::Verdict verdict;
  std::optional<double> microseconds = {};
  std::optional<emulator::Report> report = {};
  double host_seconds = 0;

  [[nodiscard]] bool faultless() const { return verdict.correct() && (!report || report->faults.empty()); }
};

HostMatrix convert(const std::string& path, harness::NpyMatrix matrix, Type type) try {
  return harness::convert(std::move(matrix), type);
} catch (const Error& error) {
  throw Error(path + ": " + error.what());
}

// A line of the report, with any further lines set under the first.
void print_item(const char* label, std::string words) {
  while (words.ends_with('\n')) words.pop_back();
  for (std::size_t at = words.find('\n'); at != std::string::npos; at = words.find('\n', at + 1)) {
    words.insert(at + 1, 9, ' ');
  }
  fmt::print("{:<9}{}\n", label, words);
}

Json to_json(const std::vector<emulator::Fault>& faults) {
  Json list = Json::array();
  for (const emulator::Fault& fault : faults) {
    list.push_back({{"kind", name_of(fault.kind)},
                    {"file", fault.where.file},
                    {"line", fault.where.line},
                    {"message", fault.message}});
  }
  return list;
}

struct Gemm {
  std::vector<std::string> operands;
  std::string output, c_path, type, a_order, b_order, plan_text;
  std::string reduce = "none";
  double alpha = 1;
  std::optional<double> given_beta;
  std::int64_t seed = 0;
  DeviceOptions where;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments.add("INPUT", operands, "MxNxK for random inputs, or A.npy (MxK) and B.npy (KxN)").required();
    arguments.add("-o,--output", output, "Save the result").value("D.npy");
    arguments.add("--type", type, "The inputs' type; converts files (default: theirs, or bf16)")
        .choices(harness::input_type_names());
    arguments.add("--c", c_path, "The matrix to add").value("C.npy");
    arguments.add("--alpha", alpha, "Scales A*B (default 1)").value("X");
    arguments.add("--beta", given_beta, "Scales C (default 1 with --c, else 0)").value("Y");
    arguments.add("--a-order", a_order, "Of a random A (default row)").choices({"row", "col"});
    arguments.add("--b-order", b_order, "Of a random B (default col)").choices({"row", "col"});
    arguments.add("--seed", seed, "Of the random inputs").value("N");
    arguments.add("--reduce", reduce, "How K is shared").choices({"none", "sliced", "split", "stream"});
    arguments.add("--plan", plan_text, "Use this plan instead of the planner's").value("TEXT");
    where.declare(arguments);
    arguments.add_json(json);
  }

  [[nodiscard]] double beta() const { return given_beta.value_or(c_path.empty() ? 0 : 1); }

  [[nodiscard]] Inputs random_inputs() const {
    if (harness::lower_case(operands[0]).ends_with(".npy")) throw Error("a product needs two files, A.npy and B.npy");
    if (!c_path.empty()) throw Error("--c goes with files; with a shape, --beta adds a random C");
    return {harness::parse_shape(operands[0], {.type = type.empty() ? Type::bf16 : harness::parse_type(type),
                                               .a = a_order == "col" ? Order::col : Order::row,
                                               .b = b_order == "row" ? Order::row : Order::col})};
  }

  [[nodiscard]] Type type_of(const harness::NpyMatrix& a, const harness::NpyMatrix& b) const {
    if (!type.empty()) return harness::parse_type(type);
    if (a.dtype() != b.dtype()) {
      throw Error(fmt::format("{} is {} but {} is {}; pass --type to convert both", operands[0], a.dtype(), operands[1],
                              b.dtype()));
    }
    const std::optional<Type> own = a.type();
    if (!own || own == Type::s32 || own == Type::u32) {
      throw Error("there is no product of " + a.dtype() + " matrices; pass --type to convert them");
    }
    return *own;
  }

  [[nodiscard]] Inputs file_inputs() const {
    if (!a_order.empty() || !b_order.empty())
      throw Error("--a-order and --b-order are for random inputs; a file has its own order");
    if (beta() != 0 && c_path.empty()) throw Error("--beta needs --c C.npy");
    harness::NpyMatrix a = harness::read_npy(operands[0]);
    harness::NpyMatrix b = harness::read_npy(operands[1]);
    if (a.cols != b.rows) {
      throw Error(fmt::format("{} is {}x{} and {} is {}x{}, but A must have as many columns as B has rows", operands[0],
                              a.rows, a.cols, operands[1], b.rows, b.cols));
    }
    const harness::Problem problem = {type_of(a, b), a.rows, b.cols, a.cols, a.order, b.order};
    Inputs inputs = {problem, convert(operands[0], std::move(a), problem.type),
                     convert(operands[1], std::move(b), problem.type)};
    if (c_path.empty()) return inputs;

    harness::NpyMatrix c = harness::read_npy(c_path);
    const Type result = harness::result_type(problem.type);
    if (c.rows != problem.m || c.cols != problem.n) {
      throw Error(fmt::format("{} is {}x{}, but the product is {}x{}", c_path, c.rows, c.cols, problem.m, problem.n));
    }
    if (type.empty() && c.type() != result) {
      throw Error(fmt::format("{} is {}, but the product is {}; pass --type {} to convert it", c_path, c.dtype(),
                              name(result), name(problem.type)));
    }
    inputs.c = harness::in_row_order(convert(c_path, std::move(c), result));
    return inputs;
  }

  [[nodiscard]] ops::GemmPlan plan_for(const harness::Problem& problem, const runtime::DeviceInfo& info) const {
    const auto [a, b, c, d] = harness::Operands(problem, harness::Pitch::padded).placeholders();
    const ops::GemmProblem described = ops::describe_gemm(a, b, d, {.alpha = alpha, .beta = beta(), .c = c});
    return plan_text.empty() ? ops::plan_gemm(described, info).front() : ops::parse_plan(plan_text, described, info);
  }

  // A refusal that another type would avoid says so.
  [[nodiscard]] ops::GemmPlan plan_or_advise(harness::Problem problem, const runtime::DeviceInfo& info) const {
    try {
      return plan_for(problem, info);
    } catch (const Error& refusal) {
      problem.type = Type::f16;
      try {
        static_cast<void>(plan_for(problem, info));
      } catch (const Error&) {
        throw refusal;
      }
      throw Error(std::string(refusal.what()) + "; pass --type f16 or --type bf16" +
                  (operands.size() == 2 ? " to convert the files" : ""));
    }
  }

  [[nodiscard]] Result multiply(const Inputs& inputs, const ops::GemmPlan& plan, DeviceChoice& choice) const {
    const harness::Problem& problem = inputs.problem;
    // Tensor cores compute whole tiles, however few rows there are.
    runtime::Device& device = choice.open(
        harness::Problem{problem.type, round_up(problem.m, 64), round_up(problem.n, 64), round_up(problem.k, 64)}
            .flops());
    const harness::Operands shapes(problem, harness::Pitch::padded);
    const auto place = [&](const std::optional<HostMatrix>& given, const harness::MatrixShape& shape, int stream) {
      if (given) return DeviceMatrix::upload(device, *given);
      DeviceMatrix matrix(device, shape);
      matrix.randomize(3 * static_cast<std::uint64_t>(seed) + static_cast<std::uint64_t>(stream));
      return matrix;
    };
    const DeviceMatrix d(device, shapes.d);
    const DeviceMatrix a = place(inputs.a, shapes.a, 0);
    const DeviceMatrix b = place(inputs.b, shapes.b, 1);
    const auto c = beta() == 0 ? std::nullopt : std::optional(place(inputs.c, shapes.d, 2));
    GemmOptions options = {.alpha = alpha, .beta = beta()};
    if (c) options.c = c->view();
    const harness::Work work = [&](int, Stream stream) {
      options.stream = stream;
      ops::gemm(device, plan, a.view(), b.view(), d.view(), options);
    };

    Result result;
    device.prepare(ops::kernel_sources(plan));
    result.verdict = harness::verify_gemm(device, a.view(), b.view(), d, options, [&] {
      const auto start = std::chrono::steady_clock::now();
      work(0, nullptr);
      result.host_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
    if (device.info().emulated) result.report = choice.report();
    if (!result.faultless()) return result;
    if (!output.empty()) harness::write_npy(output, d.download());
    if (!device.info().emulated && problem.flops() > 0) result.microseconds = harness::Timer().time(work);
    return result;
  }

  void print_text(const harness::Problem& problem, const ops::GemmPlan& plan, const runtime::DeviceInfo& info,
                  const Result& result) const {
    print_item("problem", fmt::format("{} {}, A in {} order, B in {} order", problem.shape(), name(problem.type),
                                      harness::name(problem.a), harness::name(problem.b)));
    print_item("device", fmt::format("{} (sm_{}, {} SMs)", info.name, info.arch, info.sm_count));
    print_item("plan", ops::summary(plan));
    print_item("result", to_string(result.verdict));
    if (result.report) {
      print_item("checks", to_text(*result.report));
      print_item("time", fmt::format("{:.2f} s of emulation on the CPU, which says nothing of a GPU's speed",
                                     result.host_seconds));
    }
    if (const auto us = result.microseconds) {
      print_item("time", fmt::format("{:.1f} µs, {:.1f} TFLOP/s (the same buffers every run, so a warm L2)", *us,
                                     problem.flops() / *us / 1e6));
    }
    if (!output.empty()) print_item("output", result.faultless() ? output : "not written");
  }

  void print_as_json(const harness::Problem& problem, const ops::GemmPlan& plan, const runtime::DeviceInfo& info,
                     const Result& result) const {
    const auto us = result.microseconds;
    Json out = {{"device", info.name},
                {"emulated", info.emulated},
                {"type", name(problem.type)},
                {"m", problem.m},
                {"n", problem.n},
                {"k", problem.k},
                {"a", harness::name(problem.a)},
                {"b", harness::name(problem.b)},
                {"plan", ops::to_string(plan)},
                {"correct", result.verdict.correct()},
                {"checked", result.verdict.checked},
                {"worst_error", result.verdict.worst},
                {"us", or_null(us)},
                {"tflops", us ? Json(problem.flops() / *us / 1e6) : Json()}};
    if (!result.verdict.correct()) out["wrong"] = result.verdict.fault;
    if (result.report) {
      out["emulation_seconds"] = result.host_seconds;
      out["faults"] = to_json(result.report->faults);
      out["warnings"] = to_json(result.report->warnings);
    }
    if (!output.empty() && result.faultless()) out["output"] = output;
    print_json(out);
  }

  [[nodiscard]] Status run() const {
    if (operands.size() > 2)
      throw Error("gemm takes a shape or two files, but has " + std::to_string(operands.size()) + " inputs");
    if (reduce != "none")
      throw Error("--reduce " + reduce + " is not supported: the kernel keeps all of K in one block");
    if (!output.empty()) runtime::require_writable(output);
    const Inputs inputs = operands.size() == 1 ? random_inputs() : file_inputs();
    DeviceChoice choice(where);
    const ops::GemmPlan plan = plan_or_advise(inputs.problem, choice.info());
    const Result result = multiply(inputs, plan, choice);
    if (json) {
      print_as_json(inputs.problem, plan, choice.info(), result);
    } else {
      print_text(inputs.problem, plan, choice.info(), result);
    }
    return result.faultless() ? Status::success : Status::fault;
  }
};

const Register<Gemm> registered({
    .name = "gemm",
    .summary = "Multiply matrices, D = alpha*A*B + beta*C, and verify the result",
    .examples = "heddle gemm 512x512x512 --type bf16\n"
                "heddle gemm A.npy B.npy -o D.npy\n"
                "heddle gemm A.npy B.npy --type bf16 --c C.npy --alpha 2 --beta -1 -o D.npy\n"
                "heddle gemm 256x256x128 --b-order row --device emulator",
    .details = "Files may be in C or Fortran order. NumPy has no bf16, so such a result is saved as float32.\n"
               "A wrong result or a fault gives status 1, and nothing is saved.",
});

}  // namespace
}  // namespace heddle::cli
