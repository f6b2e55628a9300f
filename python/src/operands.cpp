#include "operands.hpp"

#include <algorithm>
#include <chrono>

#include "emulation.hpp"
#include "ops/expression/epilogue.hpp"

namespace heddle::python {
namespace {

[[noreturn]] void refuse_broadcast(const char* name, const Array& array, const Product& product) {
  raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), ", which does not broadcast to ",
                    shape_text(product.shape()).c_str());
}

void require_writable(const char* name, const Array& array) {
  for (int axis = 0; axis < array.rank; ++axis) {
    if (array.extents[axis] > 1 && array.strides[axis] == 0 && !array.memory().empty()) {
      raise_value_error(name, " is broadcast, so it cannot be written");
    }
  }
  if (array.may_overlap_itself()) {
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), " and the strides ",
                      shape_text(std::span(array.strides).first(array.rank)).c_str(),
                      ", so its elements may overlap and it cannot be written");
  }
}

Operand addend(const char* name, const Array& array, const Product& product) {
  Operand operand = broadcast(name, array, product);
  if (operand.matrix.cols != 1 && operand.matrix.cols != product.n) {
    raise_value_error(name, " has ", i64{operand.matrix.cols}, " columns, but the product has ", i64{product.n});
  }
  operand.matrix.cols = product.n;
  return operand;
}

/// A vector can only mean one number for each row. The operation tells block scales by their shape.
Operand row_scales(const Array& array, const Product& product, bool may_be_blocks) {
  Operand operand = operand_of("a_scale", array, true, array.rank > 1, product);
  const bool for_each_row = operand.matrix.rows == 1 || operand.matrix.rows == product.m;
  if (may_be_blocks && array.rank > 1 && (for_each_row || product.batch_rank == 0)) {
    operand.has_m = for_each_row;
  } else if (operand.matrix.cols != 1 || !for_each_row) {
    raise_value_error("a_scale has the shape ", shape_text(array.shape()).c_str(),
                      ", but must have one number, or one for each of the ", i64{product.m}, " rows");
  }
  return operand;
}

/// Lets Ctrl-C stop a loop of short launches. It looks only now and then, since it has to wait for the GIL.
class SignalWatch {
 public:
  void look() {
    const auto now = std::chrono::steady_clock::now();
    if (!last_look_) last_look_ = now;
    if (now - *last_look_ < std::chrono::milliseconds(100)) return;
    run_signal_handlers();
    last_look_ = now;
  }

 private:
  std::optional<std::chrono::steady_clock::time_point> last_look_;
};

}  // namespace

Product Product::with_cols(std::int64_t cols) const {
  Product changed = *this;
  if (has_n) changed.extents[shape().size() - 1] = changed.n = cols;
  return changed;
}

Product Product::after(const Epilogue& epilogue) const {
  if (epilogue.expression.empty() || !is_gated(epilogue.expression)) return *this;
  if (n % 2 != 0) raise_value_error("a gated epilogue needs an even number of columns, not ", i64{n});
  return with_cols(n / 2);
}

double Product::flops(std::int64_t k) const {
  double count = 2 * static_cast<double>(k);
  for (const std::int64_t extent : shape()) count *= static_cast<double>(extent);
  return count;
}

void require_multipliable(Type left, Type right) {
  if (left == right || (bits(left) == 8 && bits(right) == 8 && is_integer(left) == is_integer(right))) return;
  raise_type_error("cannot multiply ", dtype_name(left), " by ", dtype_name(right), ": convert one to the other");
}

Type usual_product_type(Type left, bool scaled) {
  if (left == Type::e2m1) return Type::bf16;
  return !is_integer(left) ? left : scaled ? Type::f32 : Type::s32;
}

void count_fp4_elements(ConstMatrixView& a, ConstMatrixView& b) {
  const auto of_pairs = [](const ConstMatrixView& bytes) -> ConstMatrixView {
    return {bytes.data,           Type::e2m1,
            bytes.rows,           2 * bytes.cols,
            2 * bytes.row_stride, bytes.cols == 1 ? 1 : bytes.col_stride,
            bytes.batch,          2 * bytes.batch_stride};
  };
  a = of_pairs(a);
  b = of_pairs(b.transposed()).transposed();
}

Product product_of(std::span<const std::int64_t> left, std::span<const std::int64_t> right, bool transposed) {
  const auto refuse = [&](const auto&... why) {
    raise_value_error("cannot multiply ", shape_text(left).c_str(), " by ", transposed ? "the transpose of " : "",
                      shape_text(right).c_str(), ": ", why...);
  };
  const auto from_end = [](std::span<const std::int64_t> shape, int back) -> i64 {
    return back <= std::ssize(shape) ? shape.end()[-back] : 1;
  };
  if (left.empty() || right.empty()) refuse("each needs at least one dimension");
  const i64 k = from_end(right, transposed || right.size() == 1 ? 1 : 2);
  if (left.back() != k) refuse("the inner extents ", i64{left.back()}, " and ", k, " differ");

  Product product{.batch_rank = static_cast<int>(std::max<std::size_t>({left.size(), right.size(), 2})) - 2,
                  .has_m = left.size() > 1,
                  .has_n = right.size() > 1};
  int axis = product.batch_rank;
  if (product.has_m) product.extents[axis++] = product.m = from_end(left, 2);
  if (product.has_n) product.extents[axis] = product.n = from_end(right, transposed ? 2 : 1);
  for (int back = 1; back <= product.batch_rank; ++back) {
    const i64 one = from_end(left, 2 + back), other = from_end(right, 2 + back);
    if (one != other && one != 1 && other != 1) refuse("the batch extents ", one, " and ", other, " do not broadcast");
    product.extents[product.batch_rank - back] = one == 1 ? other : one;
  }
  return product;
}

Operand operand_of(const char* name, const Array& array, bool has_rows, bool has_cols, const Product& product) {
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
    if (extent != 1 && extent != product.extents[axis]) refuse_broadcast(name, array, product);
  }
  if (left > 0) refuse_broadcast(name, array, product);
  return operand;
}

MatrixView matrices_of(const char* name, const Array& array, int rank) {
  if (rank == 0 ? array.rank != 2 && array.rank != 3 : array.rank != rank) {
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), ", but must have ",
                      rank == 0   ? "2 or 3"
                      : rank == 2 ? "2"
                                  : "3",
                      " dimensions");
  }
  const int row = array.rank - 2;
  const MatrixView matrix{
      array.data, array.type, array.extents[row], array.extents[row + 1], array.strides[row], array.strides[row + 1]};
  return row == 0 ? matrix : matrix.batched(array.extents[0], array.strides[0]);
}

Operand broadcast(const char* name, const Array& array, const Product& product) {
  const Operand operand = operand_of(name, array, product.has_m, product.has_n, product);
  if (operand.matrix.rows != 1 && operand.matrix.rows != product.m) refuse_broadcast(name, array, product);
  return operand;
}

Operand written(const char* name, const Array& array, const Product& result) {
  if (!std::ranges::equal(array.shape(), result.shape())) {
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), ", but must have ",
                      shape_text(result.shape()).c_str());
  }
  require_writable(name, array);
  return operand_of(name, array, result.has_m, result.has_n, result);
}

Operand further_output(const char* name, const Array& array, const Product& product, const Epilogue& epilogue) {
  if (!ops::outline_of(epilogue.expression).reduces(name))
    return written(name, array, array.rank > 0 ? product.with_cols(array.shape().back()) : product);
  require_writable(name, array);
  if (std::ranges::count(product.shape(), 0) > 0 && !array.memory().empty())
    raise_value_error("the product is empty, so ", name, " has no terms");
  return broadcast(name, array, product);
}

void for_each_scale_and_addend(Call& call, const Keywords& keywords, const char* c_name, nb::handle out,
                               const Product& product, Type inputs, GemmOptions& options,
                               const std::function<void(const Operand&, ConstMatrixView&)>& place) {
  const nb::handle c = keywords["c"], a_scale = keywords["a_scale"], b_scale = keywords["b_scale"];
  if (c.is_valid() && !c.is(out)) place(addend(c_name, call.input(c_name, c), product), options.c.emplace());
  if (a_scale.is_valid())
    place(row_scales(call.input("a_scale", a_scale), product, detail::is_fp8(inputs) || inputs == Type::e2m1),
          options.a_scale.emplace());
  if (b_scale.is_valid()) {
    Operand scales = operand_of("b_scale", call.input("b_scale", b_scale), true, true, product);
    scales.has_m = false;
    place(scales, options.b_scale.emplace());
  }
}

std::optional<Operand> out_scale_of(Call& call, const Keywords& keywords, const Product& result) {
  if (!keywords["outputs"].is_valid()) return std::nullopt;
  const auto outputs = nb::borrow<nb::dict>(keywords["outputs"]);
  if (!outputs.contains(out_scale_name)) return std::nullopt;
  return written("out_scale", call.output("out_scale", outputs[out_scale_name]),
                 result.with_cols(ceil_div(result.n, 128)));
}

Array result_array(Call& call, nb::object& out, const Product& result, const Keywords& keywords, Type usual) {
  std::optional<Type> type = keywords.dtype("out_dtype");
  if (out.is_none()) out = call.new_array(result.shape(), type.emplace(type.value_or(usual)));
  const Array array = call.output("out", out);
  if (type && array.type != *type)
    raise_type_error("out is ", dtype_name(array.type), ", but must be ", dtype_name(*type));
  return array;
}

Operands::Operands(Call& call) : call_(call) {
  all_.reserve(4);
  views_.reserve(4);
}

void Operands::add(const Operand& operand, ConstMatrixView& view) {
  all_.push_back(operand);
  views_.emplace_back(&view, nullptr);
}

void Operands::add(const Operand& operand, MatrixView& view) {
  all_.push_back(operand);
  views_.emplace_back(nullptr, &view);
}

void Operands::add_weight(const char* name, const Array& array, const Product& product, bool transposed,
                          ConstMatrixView& view) {
  Operand operand = operand_of(name, array, true, product.has_n, product);
  if (transposed && product.has_n) operand.matrix = operand.matrix.transposed();
  operand.has_m = false;
  add(operand, view);
}

void Operands::add_epilogue(const Keywords& keywords, Epilogue& epilogue, const Product& product,
                            const Wanted& wanted) {
  read_epilogue(keywords, epilogue, wanted, [&]<class View>(const char* name, nb::handle object, View& view) {
    if constexpr (std::is_same_v<View, MatrixView>) {
      outputs_.emplace_back(name, all_.size());
      add(further_output(name, call_.output(name, object), product, epilogue), view);
    } else {
      add(broadcast(name, call_.input(name, object), product), view);
    }
  });
}

void Operands::run(const Product& result, double flops, const std::function<void(runtime::Device&, Stream)>& launch) {
  if (result.m == 0 || std::ranges::count(result.batch(), 0) > 0) return;
  const Batches batches(result.batch(), result.m, all_);
  const std::int64_t calls = batches.calls();
  if (calls > 1) call_.require_no_overlap();
  for (const auto& [name, index] : outputs_) {
    if (batches.repeats(all_[index]))
      raise_value_error(name,
                        " reduces over axes of the batch that the arrays' strides do not let heddle join; keep one");
  }
  const auto launch_all = [&](runtime::Device& device, Stream stream) {
    SignalWatch signals;
    for (std::int64_t call = 0; call < calls; ++call) {
      if (call > 0) signals.look();
      for (std::size_t i = 0; i < all_.size(); ++i) {
        const auto [read, changed] = views_[i];
        if (read != nullptr) *read = batches.view(all_[i], call);
        if (changed != nullptr) *changed = batches.view(all_[i], call);
      }
      launch(device, stream);
    }
  };
  call_.run(flops, std::ref(launch_all));
}

}  // namespace heddle::python
