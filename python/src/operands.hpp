// From arrays that broadcast as in NumPy to the matrices of a product.
#pragma once

#include <functional>
#include <vector>

#include "batches.hpp"
#include "call.hpp"
#include "keywords.hpp"

namespace heddle::python {

/// The shape of a product. A vector on the left leaves M out of it, and one on the right leaves out N.
struct Product {
  int batch_rank = 0;
  Extents extents = {};  ///< The batch's, then M and N where the result has them.
  std::int64_t m = 1;
  std::int64_t n = 1;
  bool has_m = true;
  bool has_n = true;

  [[nodiscard]] std::span<const std::int64_t> batch() const { return shape().first(batch_rank); }
  [[nodiscard]] std::span<const std::int64_t> shape() const {
    return {extents.data(), static_cast<std::size_t>(batch_rank + int{has_m} + int{has_n})};
  }
  [[nodiscard]] Product with_cols(std::int64_t cols) const;
  /// What this epilogue makes of it: a gated one halves the columns.
  [[nodiscard]] Product after(const Epilogue& epilogue) const;
  [[nodiscard]] double flops(std::int64_t k) const;
};

void require_multipliable(Type left, Type right);
/// The result's type unless the caller chooses one. `scaled` says whether an array scales either factor.
Type usual_product_type(Type left, bool scaled = false);
/// Turns views of bytes, each a pair of e2m1 along K, into the views of elements that a product takes.
void count_fp4_elements(ConstMatrixView& a, ConstMatrixView& b);
/// `transposed` takes the right one as a linear layer stores its weight.
Product product_of(std::span<const std::int64_t> left, std::span<const std::int64_t> right, bool transposed = false);

/// Takes the array's last axes as columns and rows, where it is said to have them, and those before as the batch's.
Operand operand_of(const char* name, const Array& array, bool has_rows, bool has_cols, const Product& product);
/// A matrix, or with three dimensions a batch of them. `rank` is the number that it must have, or 0 for either.
MatrixView matrices_of(const char* name, const Array& array, int rank = 0);
/// An input that is laid over the result. Its columns are left for the operation to check.
Operand broadcast(const char* name, const Array& array, const Product& product);
/// An output of exactly this shape.
Operand written(const char* name, const Array& array, const Product& result);

/// An epilogue's output. The epilogue knows how wide it has to be, and a reduction has extents of 1 or fewer axes.
Operand further_output(const char* name, const Array& array, const Product& product, const Epilogue& epilogue);

inline bool is_scaled(const Keywords& keywords) {
  return keywords["a_scale"].is_valid() || keywords["b_scale"].is_valid();
}
/// Calls `place(operand, view)` to fill in the options' view of C and of each scale that the keywords have. A C that is
/// `out` needs none.
void for_each_scale_and_addend(Call& call, const Keywords& keywords, const char* c_name, nb::handle out,
                               const Product& product, Type inputs, GemmOptions& options,
                               const std::function<void(const Operand&, ConstMatrixView&)>& place);

/// Makes `out` if it is None, in the dtype asked for or else the usual one.
Array result_array(Call& call, nb::object& out, const Product& result, const Keywords& keywords, Type usual);

/// `out_scale` travels among an epilogue's outputs, under a name that no expression can spell.
inline constexpr const char* out_scale_name = ".scale";

/// Whether an epilogue takes the caller's input, or output, of this name.
using Wanted = std::function<bool(const std::string& name, bool is_output)>;
inline bool all_wanted(const std::string& name, bool /*is_output*/) { return name != out_scale_name; }

/// The array that gets a quantised result's scales, if there is one, as an operand like the result.
std::optional<Operand> out_scale_of(Call& call, const Keywords& keywords, const Product& result);

/// Calls `place(name, array, view)` to fill in the view, const or not, of each array among the inputs and outputs that
/// `wanted` takes. The views stay where they are while the epilogue lives.
template <class Place>
void read_epilogue(const Keywords& keywords, Epilogue& epilogue, const Wanted& wanted, Place place) {
  const auto for_each = [&](const char* keyword, bool is_output, auto& list, auto add) {
    if (!keywords[keyword].is_valid()) return;
    const auto named = nb::borrow<nb::dict>(keywords[keyword]);
    list.reserve(named.size());
    for (const auto [key, value] : named) {
      if (const std::string name = string_of(key); wanted(name, is_output)) add(name, value);
    }
  };
  for_each("inputs", false, epilogue.inputs, [&](const std::string& name, nb::handle value) {
    const bool is_number = PyFloat_Check(value.ptr());
    EpilogueInput& input = epilogue.inputs.emplace_back(name, is_number ? PyFloat_AsDouble(value.ptr()) : 0);
    if (!is_number) place(input.name.c_str(), value, input.value.emplace<ConstMatrixView>());
  });
  for_each("outputs", true, epilogue.outputs, [&](const std::string& name, nb::handle value) {
    EpilogueOutput& output = epilogue.outputs.emplace_back(EpilogueOutput{name, {}});
    place(output.name.c_str(), value, output.view);
  });
}

/// An operation's arrays, and the views that stand for them in each of its launches. Those must not move.
class Operands {
 public:
  explicit Operands(Call& call);

  void add(const Operand& operand, ConstMatrixView& view);
  void add(const Operand& operand, MatrixView& view);
  void add_epilogue(const Keywords& keywords, Epilogue& epilogue, const Product& product,
                    const Wanted& wanted = all_wanted);

  /// The right-hand factor, whose rows are K and so have nothing to do with the result's.
  void add_weight(const char* name, const Array& array, const Product& product, bool transposed, ConstMatrixView& view);

  /// Calls `launch` for each part of the batch, with the views set to it.
  void run(const Product& result, double flops, const std::function<void(runtime::Device&, Stream)>& launch);

 private:
  Call& call_;
  std::vector<Operand> all_;
  std::vector<std::pair<ConstMatrixView*, MatrixView*>> views_;
  std::vector<std::pair<const char*, std::size_t>> outputs_;  ///< An epilogue's, with their places in `all_`.
};

}  // namespace heddle::python
