// A layer of a model, as one call of any operation. Tests that hold for every operation draw their problems from here.
#pragma once

#include <deque>
#include <random>
#include <string>
#include <vector>

#include "harness/matrix.hpp"
#include "heddle/chain.hpp"
#include "heddle/packed.hpp"
#include "ops/conv/call.hpp"
#include "ops/core/planner.hpp"

namespace heddle::test {

enum class Operation : std::uint8_t { gemm, chain, conv, grouped, moe };

/// What happens to the product. The first three after `none` are options that only a GEMM has.
enum class Finish : std::uint8_t {
  none,
  bias,        ///< A C of one row.
  c,           ///< A whole C, with an alpha and a beta that round.
  scales,      ///< One for each row and column.
  activation,  ///< An expression with a bias.
  gated,       ///< SwiGLU with a bias. B then has twice `n` columns.
  heavy,       ///< An expression with a scale for each row, a bias, a residual and a further output.
};

struct Layer {
  Operation operation = Operation::gemm;
  i64 m = 70;      ///< For a convolution, the width of an image, whose height is half of that.
  i64 n = 72;      ///< For a convolution, the filters.
  i64 k = 640;     ///< For a convolution, the channels.
  i64 batch = 1;   ///< Or else the groups, or the experts.
  i64 inner = 96;  ///< The width of the intermediate of a chain or of an expert.
  GroupsOf axis = GroupsOf::m;
  int taps = 3;  ///< The side of a convolution's filters.
  Type type = Type::bf16;
  Type output = Type::f32;  ///< A wide one keeps the last bits of the sums.
  Order a_order = Order::row;
  Order b_order = Order::col;
  Order d_order = Order::row;
  harness::Pitch pitch = harness::Pitch::padded;
  Finish finish = Finish::none;
  bool gathers = false;
  bool scatters = false;
  bool fast_fp8 = false;
  ShareK reduce = ShareK::automatic;
  SumOrder sum_order = SumOrder::repeatable;
  int arch = 90;
  std::string weights = {};  ///< For a GEMM or groups of rows, a name that `heddle quantized --weights` takes.
  ops::ConvPass pass = ops::ConvPass::forward;
  int conv_groups = 1;
  int stride = 1;
  KernelFamily kernel = KernelFamily::automatic;
};

std::string to_string(const Layer& layer);

template <class T>
T any_of(std::mt19937& random, std::initializer_list<T> list) {
  return list.begin()[random() % list.size()];
}

/// Everything but the extents, which are left as they are.
Layer random_layer(std::mt19937& random);
/// The same for a grouped product or a mixture of experts.
Layer random_layer_with_groups(std::mt19937& random);
/// The same for a product by a packed or block-scaled weight.
Layer random_quantized_layer(std::mt19937& random);

/// A layer's arguments.
class LayerCall {
 public:
  /// With a device, the inputs are normal random numbers. Without one, the addresses are made up, and serve to plan.
  explicit LayerCall(const Layer& layer, runtime::Device* device = nullptr);

  [[nodiscard]] ops::Planner planner(const runtime::DeviceInfo& device) const;
  void run(const ops::Plan& plan) const;
  /// Through the public function, on the current GPU.
  void call(Stream stream = nullptr, std::optional<Workspace> workspace = {});

  /// The bytes of all the outputs, which it then poisons again. Throws if anything around them was written.
  [[nodiscard]] std::vector<std::byte> take_results() const;

 private:
  MatrixView input(Type type, i64 rows, i64 cols, Order order = Order::row, i64 batch = 1);
  MatrixView output(Type type, i64 rows, i64 cols, Order order = Order::row);
  const int* uploaded(const std::vector<int>& values);
  const int* indices(i64 count);
  Epilogue epilogue(Finish finish, i64 rows, i64 cols);
  void set_up_gemm();
  void set_up_weights(i64 cols, i64 batch);
  void set_up_chain();
  void set_up_conv();
  void set_up_groups();
  void set_up_moe();
  template <class Visit>
  auto with_call(Visit visit) const;

  Layer layer_;
  runtime::Device* device_;
  unsigned slots_ = 0;
  std::deque<harness::DeviceMatrix> inputs_, outputs_;
  std::deque<runtime::Buffer> indices_;
  MatrixView a_, b_, second_b_, weights_, d_;
  std::optional<PackedWeight> packed_;
  IndexView experts_;
  Groups groups_;
  ImageView x_, w_, y_;
  GemmOptions gemm_;
  ChainOptions chain_;
  ConvOptions conv_;
  MoeOptions moe_;
};

}  // namespace heddle::test
