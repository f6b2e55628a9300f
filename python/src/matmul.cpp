// matmul and linear: from arrays that broadcast as in NumPy to calls of gemm.
#include <algorithm>
#include <initializer_list>

#include "batches.hpp"
#include "call.hpp"
#include "ops/gemm.hpp"

namespace heddle::python {
namespace {

/// The keywords of a call. The package has checked that they are known, and has put `out_dtype` as a name.
struct Keywords {
  GemmOptions gemm;
  bool tf32 = false;
  nb::handle out_dtype, c, a_scale, b_scale, inputs, outputs;
};

double read_number(const char* name, nb::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    raise_type_error(name, " is a ", nb::inst_name(value).c_str(), ", but must be a number");
  }
  return number;
}

/// The names are in the order of the enumerators.
template <class Choice>
void read_choice(const char* name, nb::handle value, std::initializer_list<const char*> names, Choice& choice) {
  const std::string given = string_of(value);
  const auto* found = std::ranges::find(names, given);
  if (found != names.end()) {
    choice = static_cast<Choice>(found - names.begin());
    return;
  }
  std::string listed;
  for (const char* each : names) listed += std::string(listed.empty() ? "'" : ", '") + each + "'";
  raise_value_error(name, " is '", given.c_str(), "', but must be one of ", listed.c_str());
}

Keywords read_keywords(const nb::dict& given) {
  Keywords read;
  GemmOptions& gemm = read.gemm;
  for (const auto [key, value] : given) {
    const std::string word = string_of(key);
    const char* const name = word.c_str();
    if (word == "c") read.c = value;
    if (word == "alpha") gemm.alpha = read_number(name, value);
    if (word == "beta") gemm.beta = read_number(name, value);
    if (word == "out_dtype") read.out_dtype = value;
    if (word == "a_scale") read.a_scale = value;
    if (word == "b_scale") read.b_scale = value;
    if (word == "tf32") read.tf32 = static_cast<bool>(nb::bool_(value));
    if (word == "fast_fp8") gemm.fast_fp8 = static_cast<bool>(nb::bool_(value));
    if (word == "reduce") read_choice(name, value, {"auto", "none", "sliced", "split", "stream"}, gemm.reduce);
    if (word == "order") read_choice(name, value, {"repeatable", "batch_invariant", "atomic"}, gemm.order);
    if (word == "kernel") read_choice(name, value, {"auto", "ampere", "hopper"}, gemm.kernel);
    if (word == "epilogue") gemm.epilogue.expression = string_of(value);
    if (word == "inputs") read.inputs = value;
    if (word == "outputs") read.outputs = value;
  }
  return read;
}

/// The shape of a product. A vector as a leaves M out of it, and a vector as b leaves out N.
struct Product {
  int batch_rank = 0;
  Extents extents;  ///< The batch's, then M and N where the result has them.
  std::int64_t m = 1;
  std::int64_t n = 1;
  bool has_m = true;
  bool has_n = true;

  [[nodiscard]] std::span<const std::int64_t> batch() const { return shape().first(batch_rank); }
  [[nodiscard]] std::span<const std::int64_t> shape() const {
    return {extents.data(), static_cast<std::size_t>(batch_rank + int{has_m} + int{has_n})};
  }
};

Product product_of(const Array& a, const Array& b, bool transposed) {
  const auto refuse = [&](const auto&... why) {
    raise_value_error("cannot multiply ", shape_text(a.shape()).c_str(), " by ", transposed ? "the transpose of " : "",
                      shape_text(b.shape()).c_str(), ": ", why...);
  };
  if (a.rank == 0 || b.rank == 0) refuse("each needs at least one dimension");
  const i64 a_k = a.extents[a.rank - 1];
  const i64 b_k = b.extents[transposed || b.rank == 1 ? b.rank - 1 : b.rank - 2];
  if (a_k != b_k) refuse("the inner extents ", a_k, " and ", b_k, " differ");

  Product product;
  product.has_m = a.rank > 1;
  product.has_n = b.rank > 1;
  int axis = product.batch_rank = std::max({a.rank, b.rank, 2}) - 2;
  if (product.has_m) product.extents[axis++] = product.m = a.extents[a.rank - 2];
  if (product.has_n) product.extents[axis] = product.n = b.extents[transposed ? b.rank - 2 : b.rank - 1];
  for (int back = 1; back <= product.batch_rank; ++back) {
    const i64 in_a = a.rank - 2 >= back ? a.extents[a.rank - 2 - back] : 1;
    const i64 in_b = b.rank - 2 >= back ? b.extents[b.rank - 2 - back] : 1;
    if (in_a != in_b && in_a != 1 && in_b != 1) refuse("the batch extents ", in_a, " and ", in_b, " do not broadcast");
    product.extents[product.batch_rank - back] = in_a == 1 ? in_b : in_a;
  }
  return product;
}

/// Takes the array's last axes as columns and rows, where it is said to have them, and those before as the batch's.
Operand operand_of(const char* name, const Array& array, bool has_rows, bool has_cols, const Product& product) {
  const auto refuse = [&] {
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), ", which does not broadcast to ",
                      shape_text(product.shape()).c_str());
  };
  int left = array.rank;
  const auto take = [&](bool present, std::int64_t& extent, std::int64_t& stride) {
    extent = present && left > 0 ? array.extents[--left] : 1;
    stride = extent == 1 ? 0 : array.strides[left];
  };
  Operand operand{.matrix = {array.data, array.type}};
  take(has_cols, operand.matrix.cols, operand.matrix.col_stride);
  take(has_rows, operand.matrix.rows, operand.matrix.row_stride);
  for (int axis = product.batch_rank - 1; axis >= 0; --axis) {
    std::int64_t extent = 1;
    take(true, extent, operand.steps[axis]);
    if (extent != 1 && extent != product.extents[axis]) refuse();
  }
  if (left > 0) refuse();
  return operand;
}

/// An input that is laid over the result.
Operand broadcast(const char* name, const Array& array, const Product& product) {
  const Operand operand = operand_of(name, array, product.has_m, product.has_n, product);
  if (operand.matrix.rows != 1 && operand.matrix.rows != product.m) {
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), ", which does not broadcast to ",
                      shape_text(product.shape()).c_str());
  }
  return operand;
}

/// Its last extent is checked where `cols` is given, and otherwise by the epilogue.
Operand written(const char* name, const Array& array, const Product& product, std::optional<std::int64_t> cols) {
  Product wanted = product;
  if (product.has_n && array.rank > 0) wanted.extents[wanted.shape().size() - 1] = cols.value_or(array.shape().back());
  if (!std::ranges::equal(array.shape(), wanted.shape())) {
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), ", but must have ",
                      shape_text(wanted.shape()).c_str());
  }
  for (int axis = 0; axis < array.rank && !array.memory().empty(); ++axis) {
    if (array.extents[axis] > 1 && array.strides[axis] == 0)
      raise_value_error(name, " is broadcast, so cannot be written");
  }
  return operand_of(name, array, product.has_m, product.has_n, product);
}

/// An array and where it goes in the options of each call.
class Operands {
 public:
  Operands() { all_.reserve(8); }

  /// `target` must not move.
  void add(const Operand& operand, ConstMatrixView& target) {
    all_.push_back(operand);
    targets_.push_back({&target, nullptr});
  }
  void add(const Operand& operand, MatrixView& target) {
    all_.push_back(operand);
    targets_.push_back({nullptr, &target});
  }

  [[nodiscard]] std::span<Operand> all() { return all_; }

  void point_at(const Batches& batches, std::int64_t call) const {
    for (std::size_t i = 0; i < all_.size(); ++i) {
      const MatrixView view = batches.view(all_[i], call);
      if (targets_[i].first != nullptr) *targets_[i].first = view;
      if (targets_[i].second != nullptr) *targets_[i].second = view;
    }
  }

 private:
  std::vector<Operand> all_;
  std::vector<std::pair<ConstMatrixView*, MatrixView*>> targets_;
};

void add_scales(Call& call, Keywords& keywords, const Product& product, Operands& operands) {
  if (keywords.a_scale.is_valid()) {
    const Array scale = call.input("a_scale", keywords.a_scale);
    // A vector can only mean one number for each row.
    const Operand operand = operand_of("a_scale", scale, true, scale.rank > 1, product);
    if (operand.matrix.cols != 1 || (operand.matrix.rows != 1 && operand.matrix.rows != product.m)) {
      raise_value_error("a_scale has the shape ", shape_text(scale.shape()).c_str(),
                        ", but must have one number, or one for each of the ", i64{product.m}, " rows");
    }
    operands.add(operand, keywords.gemm.a_scale.emplace());
  }
  if (keywords.b_scale.is_valid()) {
    Operand operand = operand_of("b_scale", call.input("b_scale", keywords.b_scale), true, true, product);
    operand.has_m = false;
    operands.add(operand, keywords.gemm.b_scale.emplace());
  }
}

void add_epilogue(Call& call, Keywords& keywords, const Product& product, Operands& operands) {
  Epilogue& epilogue = keywords.gemm.epilogue;
  if (keywords.inputs.is_valid()) {
    epilogue.inputs.reserve(nb::len(keywords.inputs));
    for (const auto [key, value] : nb::borrow<nb::dict>(keywords.inputs)) {
      EpilogueInput& input = epilogue.inputs.emplace_back(string_of(key), 0.0);
      const char* const name = input.name.c_str();
      if (PyFloat_Check(value.ptr())) {
        input.value = PyFloat_AsDouble(value.ptr());
      } else {
        operands.add(broadcast(name, call.input(name, value), product), input.value.emplace<ConstMatrixView>());
      }
    }
  }
  if (keywords.outputs.is_valid()) {
    epilogue.outputs.reserve(nb::len(keywords.outputs));
    for (const auto [key, value] : nb::borrow<nb::dict>(keywords.outputs)) {
      EpilogueOutput& output = epilogue.outputs.emplace_back(EpilogueOutput{string_of(key), {}});
      const char* const name = output.name.c_str();
      operands.add(written(name, call.output(name, value), product, {}), output.view);
    }
  }
}

/// `transposed` takes b as a linear layer stores its weight.
nb::object matmul(const Library& library, nb::handle a_object, nb::handle b_object, bool transposed, nb::object out,
                  const nb::dict& options) {
  Keywords keywords = read_keywords(options);
  GemmOptions& gemm = keywords.gemm;
  Call call(library, a_object);
  const char* const b_name = transposed ? "weight" : "b";
  const Array a = call.input(transposed ? "x" : "a", a_object);
  const Array b = call.input(b_name, b_object);
  if (a.type != b.type && (bits(a.type) != 8 || bits(b.type) != 8)) {
    raise_type_error("cannot multiply ", dtype_name(a.type), " by ", dtype_name(b.type), ": convert one to the other");
  }
  const Product product = product_of(a, b, transposed);

  const bool gated = !gemm.epilogue.expression.empty() && is_gated(gemm.epilogue.expression);
  if (gated && product.n % 2 != 0) raise_value_error("a gated epilogue needs an even N, not ", i64{product.n});
  const std::int64_t cols = gated ? product.n / 2 : product.n;
  std::optional<Type> type;
  if (keywords.out_dtype.is_valid()) type = dtype_named("out_dtype", keywords.out_dtype);
  if (out.is_none()) {
    Product result = product;
    if (gated) result.extents[result.shape().size() - 1] = cols;
    const bool scaled = keywords.a_scale.is_valid() || keywords.b_scale.is_valid();
    type = type.value_or(!is_integer(a.type) ? a.type : scaled ? Type::f32 : Type::s32);
    out = call.new_array(result.shape(), *type);
  }
  const Array d = call.output("out", out);
  if (type && d.type != *type) raise_type_error("out is ", dtype_name(d.type), ", but must be ", dtype_name(*type));

  ConstMatrixView a_view, b_view;
  MatrixView d_view;
  Operands operands;
  Operand right = operand_of(b_name, b, true, product.has_n, product);
  if (transposed && product.has_n) right.matrix = right.matrix.transposed();
  right.has_m = false;
  operands.add(operand_of("a", a, product.has_m, true, product), a_view);
  operands.add(right, b_view);
  operands.add(written("out", d, product, cols), d_view);
  if (keywords.c.is_valid() && !keywords.c.is(out)) {
    const char* const name = transposed ? "bias" : "c";
    const Array c = call.input(name, keywords.c);
    const Operand operand = broadcast(name, c, product);
    if (operand.matrix.cols != 1 && operand.matrix.cols != product.n) {
      raise_value_error(name, " has ", i64{operand.matrix.cols}, " columns, but the product has ", i64{product.n});
    }
    operands.add(operand, gemm.c.emplace());
  }
  add_scales(call, keywords, product, operands);
  add_epilogue(call, keywords, product, operands);
  if (d.memory().empty()) return out;

  const Batches batches(product.batch(), product.m, operands.all());
  const std::int64_t calls = batches.calls();
  if (calls > 1) call.require_no_overlap();
  double flops = 2.0 * static_cast<double>(a.shape().back());
  for (const std::int64_t extent : product.shape()) flops *= static_cast<double>(extent);

  call.run(flops, [&](runtime::Device& device, Stream stream) {
    gemm.stream = stream;
    for (std::int64_t index = 0; index < calls; ++index) {
      operands.point_at(batches, index);
      // gemm repeats nothing within a matrix of A or C, but takes strides of 0.
      a_view.rows = d_view.rows;
      if (gemm.c) gemm.c->rows = d_view.rows, gemm.c->cols = product.n;
      if (keywords.tf32 && a.type == Type::f32) a_view.type = b_view.type = Type::tf32;
      if (call.lends_workspace()) {
        gemm.workspace.reset();
        gemm.workspace = call.workspace(ops::gemm_workspace_bytes(device, a_view, b_view, d_view, gemm));
      }
      ops::gemm(device, a_view, b_view, d_view, gemm);
    }
  });
  return out;
}

}  // namespace

void bind_matmul(nb::module_& module) {
  module.def("matmul", matmul, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("is_gated", [](const char* expression) { return is_gated(expression); });
}

}  // namespace heddle::python
