// Matrix products for callers: D = alpha * A * B + beta * C, planned and compiled on first use. Link heddle::heddle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "heddle/epilogue.hpp"
#include "heddle/layout/error.hpp"
#include "heddle/matrix_view.hpp"

struct CUstream_st;

namespace heddle {

/// A cudaStream_t or CUstream. Null is the default stream.
using Stream = CUstream_st*;

/// Who shares the work along K for one tile of the output.
enum class ShareK : std::uint8_t {
  automatic,
  none,
  sliced,  ///< The warps or warpgroups of a block.
  split,   ///< Several blocks, the same number for every tile.
  stream,  ///< Whole waves of tiles are not shared, and all blocks take equal runs of what is left.
};

/// What is promised about the order in which terms are added, and so about the last bits of a result.
enum class SumOrder : std::uint8_t {
  repeatable,       ///< The same call on the same kind of GPU gives the same bits.
  batch_invariant,  ///< Nor do the bits of a row depend on M, on the batch's size, or on where the row stands.
  atomic,           ///< Nothing: blocks that share K add their sums atomically, which takes less workspace.
};

/// Which kernels the planner may use.
enum class KernelFamily : std::uint8_t {
  automatic,
  ampere,  ///< cp.async and mma.sync.
  hopper,  ///< TMA and wgmma.
  /// TMA with tcgen05 on sm_100, or with mma.sync on sm_120. They have run on no such GPU, so `automatic` takes them
  /// only once `heddle selftest` has passed.
  blackwell,
};

/// Device memory for one call at a time. What it holds beforehand does not matter.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// Rows of a matrix, by number, in device memory. A number that is negative or too large stands for no row.
struct Indices {
  const std::int32_t* data = nullptr;
  std::int64_t count = 0;
};

/// The options of `gemm`. Name the ones that you need, as in `{.alpha = 2, .stream = stream}`.
struct GemmOptions {
  double alpha = 1;
  double beta = 0;
  std::optional<ConstMatrixView> c = {};  ///< Read only when beta is not 0. Without it, C is the old D.
  /// f32, f16, bf16 or e8m0: 1 x 1 for all of A, or M x 1 for each row. With fp8, there may also be a column for each
  /// 128 of K, and then a row for each 128 of M. Microscaled operands have M rows of an e8m0 for each 32 of K (MXFP8
  /// and MXFP4), or of an e4m3 for each 16 (NVFP4).
  std::optional<ConstMatrixView> a_scale = {};
  /// The same for B: 1 x 1, 1 x N, or with fp8 a row for each 128 of K by a column for each 1 or 128 of N.
  /// Microscaled, it has a row for each 32 or 16 of K, and N columns.
  std::optional<ConstMatrixView> b_scale = {};
  bool fast_fp8 = false;  ///< Leaves all of K to the tensor cores, whose fp8 sums keep 14 bits.
  ShareK reduce = ShareK::automatic;
  SumOrder sum_order = SumOrder::repeatable;
  KernelFamily kernel = KernelFamily::automatic;
  std::optional<Workspace> workspace = {};  ///< Without it, any that is needed is allocated and freed on the stream.
  Epilogue epilogue = {};
  std::optional<Indices> a_rows = {};  ///< Row i of the product is made of this row of A, or of zeros.
  std::optional<Indices> d_rows = {};  ///< Row i of the product goes to this row of D, or nowhere.
  Stream stream = nullptr;
  /// With this, D is quantised as `quantize` would do it in blocks of 1 x 128, and their scales are written here.
  std::optional<MatrixView> d_scale = {};
};

/// Queues D = alpha * a_scale * b_scale * A * B + beta * C on the stream and returns without waiting. A is M x K and B
/// is K x N. With an epilogue, D is the epilogue of that. Throws heddle::Error, with nothing written, if an argument is
/// wrong.
///
/// The first use of a kernel does wait: it loads the kernel, and the driver then waits for the context's queued work.
void gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const GemmOptions& options = {});

/// The workspace that this call needs on the current GPU, often 0. Of the pointers, only the alignment matters.
std::size_t gemm_workspace_bytes(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                                 const GemmOptions& options = {});

}  // namespace heddle
