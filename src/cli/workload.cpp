// From the arguments to rows and to calls.
#include "cli/workload.hpp"

#include <algorithm>
#include <filesystem>

#include "cli/plan_choices.hpp"

namespace heddle::cli {
namespace {

using harness::SuiteRow;

bool is_shape(const std::string& word) {
  std::error_code ignored;
  return !word.empty() && word.find_first_not_of("0123456789xX-") == std::string::npos && word.front() != '-' &&
         !std::filesystem::exists(word, ignored);
}

}  // namespace

void Workload::declare(Arguments& arguments, const std::vector<std::string>& types) {
  arguments.add("SUITE", input, "A table with the columns group, type, m, n, k, a and b; or one shape, MxNxK")
      .required();
  arguments.add("--group", groups, "Only this group's rows; may be repeated").value("NAME");
  arguments.add("--shape", shapes, "Only rows of this shape; may be repeated").value("MxNxK");
  arguments.add("--type", type, "Of one shape's inputs (default bf16)").choices(types);
  arguments.add("--a-order", a_order, "Of one shape's A (default row)").choices({"row", "col"});
  arguments.add("--b-order", b_order, "Of one shape's B (default col)").choices({"row", "col"});
  add_kernel_choice(arguments, variant.options.kernel);
}

void Workload::declare_with_variants(Arguments& arguments) {
  declare(arguments, operand_type_names());
  arguments.add("--b-type", b_type, "B's, to mix s8 with u8 or e4m3 with e5m2").choices({"e4m3", "e5m2", "s8", "u8"});
  arguments.add("--out-type", out_type, "D's").choices(harness::output_type_names());
  arguments.add("--batch", batch, "How many products in each call").value("N");
  arguments.add("--beta", beta, "Anything but 0 adds a C like D").value("Y");
  arguments.add("--a-scale", a_scale, "One scale for all of A, one for each row, or microscales of this type")
      .choices({"one", "rows", "e8m0", "e4m3"});
  arguments.add("--b-scale", b_scale, "The same for B").choices({"one", "columns", "e8m0", "e4m3"});
  variant.declare(arguments);
}

std::vector<SuiteRow> Workload::read(harness::RangesOfM ranges) const {
  std::vector<SuiteRow> all;
  if (is_shape(input)) {
    std::string shape = input;
    const std::optional<harness::Range> range = harness::take_range(shape, ranges);
    all.push_back({"", harness::parse_shape(shape, {.type = operand_type(type.empty() ? "bf16" : type),
                                                    .a = a_order == "col" ? Order::col : Order::row,
                                                    .b = b_order == "row" ? Order::row : Order::col})});
    if (range) all.back().first_m = range->first;
  } else if (!type.empty() || !a_order.empty() || !b_order.empty()) {
    throw Error("--type, --a-order and --b-order go with one shape; a suite has its own");
  } else {
    all = harness::read_suite(input, ranges);
  }

  const auto keep = [&](const std::vector<std::string>& wanted, const char* what, auto spelled, auto key_of) {
    std::vector<std::string> keys;
    for (const std::string& word : wanted) {
      if (std::ranges::count(all, keys.emplace_back(spelled(word)), key_of) == 0) {
        throw Error("no chosen row of " + input + " has the " + what + " " + word);
      }
    }
    if (!keys.empty()) std::erase_if(all, [&](const auto& row) { return std::ranges::count(keys, key_of(row)) == 0; });
  };
  keep(groups, "group", harness::lower_case, [](const SuiteRow& row) { return row.group; });
  keep(
      shapes, "shape", [](const std::string& word) { return harness::parse_shape(word).shape(); },
      [](const SuiteRow& row) { return row.problem.shape(); });

  if (batch < 1 || batch > harness::largest_extent)
    throw Error("--batch must be 1 to " + std::to_string(harness::largest_extent));
  for (SuiteRow& row : all) {
    row.problem.batch = batch;
    if (!b_type.empty()) row.problem.other_b_type = harness::parse_type(b_type);
    if (!out_type.empty()) row.problem.other_d_type = harness::parse_output_type(out_type);
  }
  return all;
}

std::shared_ptr<const Operation> Workload::operation(const harness::Problem& problem) const {
  constexpr harness::Pitch tight = harness::Pitch::tight;
  GemmInputs inputs = random_inputs(problem, beta);
  inputs.a_scale =
      a_scale == "one" ? InputMatrix{{Type::f32, 1, 1, Order::col, tight}} : random_scales(a_scale, false, problem);
  inputs.b_scale =
      b_scale == "one" ? InputMatrix{{Type::f32, 1, 1, Order::row, tight}} : random_scales(b_scale, true, problem);
  return variant.operation(std::move(inputs), "");
}

}  // namespace heddle::cli
