// From a shape or from files to the inputs of a product.
#include "cli/gemm_inputs.hpp"

#include <fmt/format.h>

#include "harness/npy.hpp"
#include "harness/numbers.hpp"
#include "harness/quantized.hpp"

namespace heddle::cli {
namespace {

using harness::AlsoTake;
using harness::NpyMatrix;
using harness::Pitch;

void check_batch(const std::string& path, const NpyMatrix& matrix, const GemmInputOptions& options) {
  if (matrix.batch == 1 || matrix.batch == options.batch) return;
  throw Error(fmt::format("{} holds {} matrices, but {} is {}", path, matrix.batch,
                          options.has_groups ? "the number of groups" : "--batch", options.batch.value_or(1)));
}

NpyMatrix read_matrix(const std::string& path, const GemmInputOptions& options) {
  NpyMatrix matrix = harness::read_npy(path, options.batch ? AlsoTake::batch : AlsoTake::nothing);
  check_batch(path, matrix, options);
  return matrix;
}

harness::Problem with_type_and_batch(harness::Problem problem, const GemmInputOptions& options) {
  if (!options.type.empty()) problem.type = operand_type(options.type);
  if (!options.b_type.empty()) problem.other_b_type = harness::parse_type(options.b_type);
  if (!options.out_type.empty()) problem.other_d_type = harness::parse_output_type(options.out_type);
  problem.batch = options.batch.value_or(1);
  return problem;
}

GemmInputs shape_inputs(const GemmInputOptions& options) {
  if (names_a_file(options.operands[0])) throw Error("a product needs two files, A.npy and B.npy");
  if (!options.c_path.empty()) throw Error("--c goes with files; with a shape, --beta adds a random C");
  const harness::Problem orders = {.a = options.a_order == "col" ? Order::col : Order::row,
                                   .b = options.b_order == "row" ? Order::row : Order::col};
  const harness::Problem problem = with_type_and_batch(harness::parse_shape(options.operands[0], orders), options);
  return random_inputs(problem, options.beta.value_or(0));
}

Type own_type(const NpyMatrix& matrix) {
  const std::optional<Type> own = matrix.type();
  if (!own || own == Type::s32 || own == Type::u32) {
    throw Error("there is no product of " + matrix.dtype() + " matrices; pass --type to convert them");
  }
  return *own;
}

InputMatrix read_c(const GemmInputOptions& options, const harness::Problem& problem) {
  NpyMatrix c = read_matrix(options.c_path, options);
  if (c.rows != problem.m || c.cols != problem.n) {
    throw Error(
        fmt::format("{} is {}x{}, but the product is {}x{}", options.c_path, c.rows, c.cols, problem.m, problem.n));
  }
  const std::optional<Type> own = c.type();
  const bool keeps_its_type = own && own != Type::u32 && (options.type.empty() || !options.out_type.empty());
  return converted(options.c_path, std::move(c), keeps_its_type ? *own : problem.d_type());
}

GemmInputs file_inputs(const GemmInputOptions& options) {
  if (!options.a_order.empty() || !options.b_order.empty()) {
    throw Error("--a-order and --b-order are for random inputs; a file has its own order");
  }
  const double beta = options.beta.value_or(options.c_path.empty() ? 0 : 1);
  if (beta != 0 && options.c_path.empty()) throw Error("--beta needs --c C.npy");
  const std::string& a_path = options.operands[0];
  const std::string& b_path = options.operands[1];
  NpyMatrix a = read_matrix(a_path, options);
  NpyMatrix b = read_matrix(b_path, options);
  if (a.cols != b.rows) {
    throw Error(fmt::format("{} is {}x{} and {} is {}x{}, but A must have as many columns as B has rows", a_path,
                            a.rows, a.cols, b_path, b.rows, b.cols));
  }
  harness::Problem problem = {.m = a.rows, .n = b.cols, .k = a.cols, .a = a.order, .b = b.order};
  if (options.type.empty()) {
    const bool both_bytes = a.element_bytes == 1 && b.element_bytes == 1 && a.type() && b.type();
    if (options.b_type.empty() && a.dtype() != b.dtype() && !both_bytes) {
      throw Error(
          fmt::format("{} is {} but {} is {}; pass --type to convert both", a_path, a.dtype(), b_path, b.dtype()));
    }
    problem.type = own_type(a);
    if (options.b_type.empty()) problem.other_b_type = own_type(b);
  }
  problem = with_type_and_batch(problem, options);
  GemmInputs inputs = {problem, beta, converted(a_path, std::move(a), problem.type),
                       converted(b_path, std::move(b), problem.b_type())};
  if (!options.c_path.empty()) inputs.c = read_c(options, problem);
  return inputs;
}

/// `each` is the shape of a scale for each row of A, in column order, or for each column of B, in row order. The result
/// is contiguous along K, as a checkpoint's scales are.
harness::MatrixShape microscales_shape(Type type, const harness::MatrixShape& each, const harness::Problem& problem) {
  const std::int64_t blocks = ceil_div(problem.k, type == Type::e4m3 ? 16 : 32);
  if (each.order == Order::col) return {type, each.rows, blocks, Order::row, Pitch::tight, problem.batch};
  return {type, blocks, each.cols, Order::col, Pitch::tight, problem.batch};
}

/// The type of the microscales that a file holds, if it has the shape of any that suit the operands.
std::optional<Type> microscales_in(const NpyMatrix& file, const harness::MatrixShape& each,
                                   const harness::Problem& problem) {
  for (const Type type : {Type::e4m3, Type::e8m0}) {
    const harness::MatrixShape shape = microscales_shape(type, each, problem);
    const bool suits =
        problem.type == Type::e2m1 || (type == Type::e8m0 && detail::is_fp8(problem.type) && problem.k > 32);
    if (suits && file.rows == shape.rows && file.cols == shape.cols) return type;
  }
  return std::nullopt;
}

/// A scale for each row of A, or for each column of B.
harness::MatrixShape scale_for_each(bool of_b, const harness::Problem& problem) {
  return {Type::f32, of_b ? 1 : problem.m, of_b ? problem.n : 1, of_b ? Order::row : Order::col, Pitch::tight};
}

std::optional<InputMatrix> read_scale(const std::string& word, bool of_b, const harness::Problem& problem,
                                      const GemmInputOptions& options) {
  if (word.empty()) return std::nullopt;
  if (std::optional<InputMatrix> random = random_scales(harness::lower_case(word), of_b, problem)) return random;
  const char* const option = of_b ? "--b-scale" : "--a-scale";
  const char* const lines = of_b ? "columns" : "rows";
  const harness::MatrixShape each = scale_for_each(of_b, problem);
  if (names_a_file(word)) {
    NpyMatrix scale = read_vector_or_batch(word, options.batch.has_value());
    check_batch(word, scale, options);
    if (const std::optional<Type> type = microscales_in(scale, each, problem))
      return converted(word, std::move(scale), *type);
    const std::int64_t count = scale.rows * scale.cols;
    if ((scale.rows != 1 && scale.cols != 1) || (count != 1 && count != each.rows * each.cols)) {
      throw Error(fmt::format("{} is {}x{}, but {} takes one number, or one for each of the {} {}", word, scale.rows,
                              scale.cols, option, each.rows * each.cols, lines));
    }
    if (count != 1) std::tie(scale.rows, scale.cols) = std::pair(each.rows, each.cols);
    return converted(word, std::move(scale), Type::f32);
  }
  NpyMatrix number = {'f', sizeof(double), 1, 1, Order::row, std::vector<std::byte>(sizeof(double))};
  try {
    double value = 0;
    read_value(word, value);
    harness::store_bits(64, number.bytes.data(), 0, harness::encode(Type::f64, value));
  } catch (const std::exception&) {
    throw Error(fmt::format("{} takes a finite number, a .npy file or '{}', not '{}'", option, lines, word));
  }
  return converted(option, std::move(number), Type::f32);
}

}  // namespace

harness::MatrixShape result_shape(const harness::Problem& problem) {
  return {problem.d_type(), problem.m, problem.n, Order::row, Pitch::tight, problem.batch};
}

GemmInputs random_inputs(const harness::Problem& problem, double beta) {
  GemmInputs inputs = {problem,
                       beta,
                       {{problem.type, problem.m, problem.k, problem.a, Pitch::tight, problem.batch}},
                       {{problem.b_type(), problem.k, problem.n, problem.b, Pitch::tight, problem.batch}}};
  if (beta != 0) inputs.c = {result_shape(problem)};
  return inputs;
}

std::vector<std::string> operand_type_names() {
  std::vector<std::string> types = harness::input_type_names();
  types.emplace_back(name(Type::e2m1));
  return types;
}

Type operand_type(const std::string& word) {
  return harness::lower_case(word) == name(Type::e2m1) ? Type::e2m1 : harness::parse_type(word);
}

std::optional<InputMatrix> random_scales(const std::string& word, bool of_b, const harness::Problem& problem) {
  const harness::MatrixShape each = scale_for_each(of_b, problem);
  if (word == (of_b ? "columns" : "rows")) return InputMatrix{each};
  for (const Type type : {Type::e8m0, Type::e4m3}) {
    if (word != name(type)) continue;
    const harness::MatrixShape shape = microscales_shape(type, each, problem);
    const auto count = static_cast<std::int64_t>(shape.bytes());
    return InputMatrix{.shape = shape, .integers = std::bind_front(harness::random_microscales, type, count)};
  }
  return std::nullopt;
}

void GemmInputOptions::declare(Arguments& arguments) {
  arguments.add("INPUT", operands, "MxNxK for random inputs, or A.npy (MxK) and B.npy (KxN)").required();
  arguments.add("--type", type, "The inputs' type; converts files (default: theirs, or bf16)")
      .choices(operand_type_names());
  arguments.add("--b-type", b_type, "B's, to mix s8 with u8 or e4m3 with e5m2").choices({"e4m3", "e5m2", "s8", "u8"});
  arguments.add("--out-type", out_type, "D's (default: s32 for integers, bf16 for fp8, else the inputs')")
      .choices(harness::output_type_names());
  arguments.add("--c", c_path, "The matrix to add").value("C.npy");
  arguments.add("--beta", beta, "Scales C (default 1 with --c, else 0)").value("Y");
  arguments
      .add("--a-scale", a_scale,
           "One number, or a .npy file with one for each row or block; 'rows', 'e8m0' or 'e4m3' for random ones")
      .value("S");
  arguments.add("--b-scale", b_scale, "The same for B, with 'columns' in the place of 'rows'").value("S");
  if (!has_groups)
    arguments.add("--batch", batch, "How many products; a file may then have three dimensions").value("N");
  arguments.add("--a-order", a_order, "Of a random A (default row)").choices({"row", "col"});
  arguments.add("--b-order", b_order, "Of a random B (default col)").choices({"row", "col"});
}

GemmInputs GemmInputOptions::read() const {
  if (operands.size() > 2)
    throw Error(fmt::format("a product takes a shape or two files, but has {} inputs", operands.size()));
  if (batch && (*batch < 1 || *batch > harness::largest_extent)) {
    throw Error(fmt::format("--batch must be 1 to {}", harness::largest_extent));
  }
  GemmInputs inputs = operands.size() == 1 ? shape_inputs(*this) : file_inputs(*this);
  inputs.has_batch_dimension = batch.has_value();
  inputs.a_scale = read_scale(a_scale, false, inputs.problem, *this);
  inputs.b_scale = read_scale(b_scale, true, inputs.problem, *this);
  return inputs;
}

}  // namespace heddle::cli
