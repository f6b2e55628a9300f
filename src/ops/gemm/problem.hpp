// A product as the planner sees it: checked, and without its addresses.
#pragma once

#include <cstdint>

#include "heddle/atom/tensor_map.hpp"
#include "heddle/kernel/epilogue/linear.hpp"
#include "heddle/kernel/epilogue/quantize.hpp"
#include "heddle/kernel/load/im2col.hpp"
#include "heddle/kernel/load/microscales.hpp"
#include "heddle/packed.hpp"
#include "ops/core/queue.hpp"
#include "ops/expression/epilogue.hpp"
#include "ops/gemm/grouping.hpp"

namespace heddle::ops {

/// A as M x K, or B as N x K. So row order is K-major.
struct Operand {
  Type type = Type::bf16;
  Order order = Order::row;
  /// The alignment in bytes of every row, or in column order of every column. It is 16 only if TMA can read them.
  int alignment = 16;
  bool batched = false;
  int pitch_alignment = 128;  ///< In bytes, up to a cache line. TMA is slower over rows that straddle cache lines.

  bool operator==(const Operand&) const = default;
};

/// What a planner needs to know of a convolution's windows.
struct Windows {
  std::int64_t taps = 1;
  bool suit_tma = false;
  double overlap = 1;  ///< How many windows an input pixel is in, on average.
  int band_cols = 0;   ///< If the columns come in bands with channels of their own, a tile's width must divide this.
  /// For a weight gradient, whose windows are the columns of A: the channels that TMA can fetch of a tap at a time.
  int column_channels = 0;
  /// If the outputs have the extents of the input, the taps along each axis, and otherwise zeros.
  std::array<int, 3> patch_taps = {};
  std::array<int, 2> patch_reach = {};  ///< The pixels from the first tap to the last, in a row and in a plane of them.
  bool flips_filters = false;           ///< Whether B is as FlippedFilterLoader takes it, which no other loader can.

  bool operator==(const Windows&) const = default;

  [[nodiscard]] bool are_columns() const { return column_channels > 0; }
};

/// An operand's scales, if they change along K.
struct BlockScales {
  int rows = 0;         ///< The operand's rows that share one: 1 or 128. It is 0 if there are no such scales.
  bool narrow = false;  ///< Whether they are not f32.
  bool batched = false;

  bool operator==(const BlockScales&) const = default;
  explicit operator bool() const { return rows > 0; }
};

struct GemmProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Operand a = {};
  Operand b = {};
  Type output = Type::bf16;
  Order d_order = Order::row;
  bool unaligned_d = false;  ///< Whether any of D is beyond TMA's reach.
  /// The alignment in bytes of D's leading dimension, up to 128. It is 0 if D cannot be stored as interleaved rows.
  int d_pitch_alignment = 0;
  LinearEpilogueConfig linear = {};
  const FusedEpilogue* formula = nullptr;  ///< With an epilogue, this takes the place of `linear`.
  bool fast_fp8 = false;
  ShareK reduce = ShareK::automatic;
  SumOrder sum_order = SumOrder::repeatable;
  KernelFamily family = KernelFamily::automatic;
  RowMapConfig a_map = {};
  RowMapConfig d_map = {};
  bool d_suits_im2col = false;
  Windows windows = {};
  Grouping groups = {};  ///< With groups, the extents are those of the whole matrices, and `batch` counts the groups.
  bool interleaved = false;   ///< Whether a gated epilogue's gate is the even columns.
  bool for_stand_in = false;  ///< Whether `for_any_size` made this, so that no kernel may be specialised to a size.
  std::optional<PackedFormat> packed = {};  ///< If B is a packed weight, `b` describes it as it is multiplied.
  BlockScales a_scales = {};
  BlockScales b_scales = {};
  std::optional<Microscaling> microscaled = {};  ///< With this, both operands have such scales, and no others.
  std::optional<QuantizingEpilogueConfig> quantized = {};
  std::int64_t joined_every = 0;  ///< If B is joined, each of its matrices starts on a multiple of so many columns.
  /// A bit for each further output whose rows' results are reduced in turn, and for each that reduces over the batch.
  std::uint32_t reduces_all_rows = 0;
  std::uint32_t reduces_batch = 0;

  bool operator==(const GemmProblem&) const = default;

  [[nodiscard]] bool empty() const {
    return m == 0 || n == 0 || (batch == 0 && !(groups.divides_d() && !groups.masked));
  }
  [[nodiscard]] bool allows(KernelFamily one) const { return family == one || family == KernelFamily::automatic; }
  /// The product's rows and columns as a kernel sees them.
  [[nodiscard]] std::int64_t rows(bool swapped) const { return swapped ? n : m; }
  [[nodiscard]] std::int64_t cols(bool swapped) const { return swapped ? m : n; }
  [[nodiscard]] bool mapped() const { return !a_map.plain() || !d_map.plain(); }
  [[nodiscard]] bool gated() const { return formula != nullptr && formula->gated; }
  [[nodiscard]] bool has_reductions() const { return formula != nullptr && !formula->reductions.empty(); }
  [[nodiscard]] bool block_scaled() const { return a_scales || b_scales; }
  /// Whether both operands must be K-major, since the mainloop transposes neither.
  [[nodiscard]] bool needs_k_major() const { return packed || block_scaled() || microscaled; }
  /// The bytes that a row of B takes in memory.
  [[nodiscard]] double b_row_bytes() const;
  /// The extent that the groups divide.
  [[nodiscard]] std::int64_t grouped_extent() const {
    return groups.axis == GroupAxis::m ? m : groups.axis == GroupAxis::n ? n : k;
  }
  /// The order that makes the groups runs of whole lines of A, or of B. It is `any` if they do not divide that operand.
  [[nodiscard]] Order order_for_groups(bool of_b) const {
    if (groups.axis == GroupAxis::k) return Order::col;
    return groups.axis == (of_b ? GroupAxis::n : GroupAxis::m) ? Order::row : Order::any;
  }
};

/// For the model of time, a grouped product is a batch of its groups that are not empty, each of their mean size.
GemmProblem as_even_batch(GemmProblem problem);
/// The K of that batch, which is the problem's own unless the groups divide K.
std::int64_t mean_k(const GemmProblem& problem);
/// The tiles of this size that cover one matrix of such a batch, or of any other, down a kernel's rows or across its
/// columns. For groups that is an expected value.
double tiles_to_cover(const GemmProblem& even, bool swapped, bool across, int tile);

/// Where the rows of A or D lie.
struct Rows {
  ConstMatrixView storage;  ///< The operand itself, or if it is mapped, a view that covers all that it may reach.
  RowMapConfig config = {};
  RowMap map = {};
  TensorMapSpec im2col = {};  ///< If the rows are pixels or windows that suit TMA. The box is left to the plan.
};

/// What errors call an operation and its operands.
struct Names {
  const char* operation = "gemm";
  const char* a = "A";
  const char* b = "B";
  const char* d = "D";
};

/// A product's arguments. If A is gathered or D scattered, its view has the product's extents, and its `Rows` says
/// where each row lies.
struct GemmCall {
  ConstMatrixView a;
  ConstMatrixView b;
  MatrixView d;
  const GemmOptions& options;
  Rows a_rows = {a};
  Rows d_rows = {d};
  Windows windows = {};
  FlippedTaps flipped_taps = {};  ///< If the windows flip the filters, `b` is the matrix in which these lie.
  Names names = {};
  const Groups* groups = nullptr;
  bool interleaved = false;
  const PackedWeight* packed = nullptr;  ///< With this, `b` has only the extents and the type that is multiplied.
  std::span<const ConstMatrixView> joined = {};  ///< With these, B is all of them side by side, and `b` is as above.
};

/// A product's B: a plain matrix, or the transpose of a packed weight, which must outlive the call.
struct RightFactor {
  RightFactor(const ConstMatrixView& plain) : matrix(plain) {}
  RightFactor(const MatrixView& plain) : matrix(plain) {}
  RightFactor(const PackedWeight& weight) : packed(&weight) {}

  ConstMatrixView matrix = {};
  const PackedWeight* packed = nullptr;

  /// What it is to a product with inputs of this type. Throws if it is a packed weight that cannot meet them.
  [[nodiscard]] ConstMatrixView view(const char* name, const char* inputs_name, Type inputs) const;
  [[nodiscard]] ConstMatrixView memory() const;
};

/// The call that `gemm` makes of its arguments, with any row indices.
GemmCall gemm_call(const ConstMatrixView& a, const RightFactor& b, const MatrixView& d, const GemmOptions& options,
                   const Names& names = {});

/// Throws an Error that names the operation and the argument, if one is wrong.
GemmProblem describe(const GemmCall& call);
/// The same without the operation's name, for a product within another operation.
GemmProblem describe_product(const GemmCall& call);

/// Calls `visit(name, view)` for whatever the product reads before its epilogue. As in BLAS, that is not A or B if
/// alpha is 0.
void for_each_input(const GemmCall& call, const std::function<void(const char*, const ConstMatrixView&)>& visit);

/// Throws if the caller's workspace cannot serve a plan that needs this many bytes of it.
void check_workspace(std::size_t bytes, const GemmCall& call);

/// The problem that a stand-in solves. It has the same extents, but forgets whatever a change of size could change too:
/// the exact alignments, and which of the epilogue's operands are broadcast.
GemmProblem for_any_size(GemmProblem problem);
/// The stand-in's problem without its extents. All the sizes of one layer have this in common.
GemmProblem without_sizes(const GemmProblem& problem);
std::size_t hash_of(const GemmProblem& problem);

/// Such as "64x64x64 A=bf16,row B=bf16,col D=bf16,row". It is empty for a batch-invariant problem, which is never tuned
/// because its sums must not depend on M.
std::string tuning_key(const GemmProblem& problem);

}  // namespace heddle::ops
