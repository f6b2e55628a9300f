// Narrow and sparse weights, packed once for the kernels that multiply by them. See docs/quantized.md. Link
// heddle::heddle.
//
//   const QuantizedWeight source{.n = n, .k = k, .values = {nibbles}, .scales = scales, .group = 128};
//   PackedWeight w = packed_like(source);
//   cudaMalloc(&w.data, packed_bytes(w));
//   pack(source, w);
//   gemm(x, w, y);
#pragma once

#include "heddle/kernel/packed_format.hpp"
#include "heddle/moe.hpp"

namespace heddle {

/// How a checkpoint puts several narrow numbers in each element of a matrix. The first is in the lowest bits.
enum class Packing : std::uint8_t {
  none,
  along_k,
  along_n,
  along_n_awq,  ///< The nibbles hold rows 0, 2, 4, 6, 1, 3, 5 and 7 of each eight.
};

/// A matrix of narrow numbers, with a row for each of a weight's N outputs unless they are packed along N.
struct Codes {
  ConstMatrixView words = {};
  Packing packing = Packing::none;
  /// It is added to each packed number, which wraps round. GPTQ's first version needs 1 for its zeros.
  int offset = 0;
};

/// An N x K weight as a checkpoint holds it, or a batch of them. A weight is factor * scale * (value - zero).
struct QuantizedWeight {
  std::int64_t n = 0;
  std::int64_t k = 0;
  Type type = Type::u4;  ///< u4, u8, s8, e2m1, e4m3 or e5m2. If it is sparse, any type of 8 or 16 bits.
  Codes values = {};
  /// f16, bf16, f32, e4m3 or e8m0, with a column for each group. There is a row for each output, for each 128, or one.
  std::optional<ConstMatrixView> scales = {};
  std::optional<Codes> zeros = {};  ///< For u4 and u8, whose zero is otherwise 8 or 128. There is one for each scale.
  std::int64_t group = 0;           ///< The elements of a row that share a scale: a multiple of 16, or 0 for all.
  /// The group of each element of K, where they are not in order, as in GPTQ's act-order. It has a column for each
  /// weight of the batch.
  std::optional<IndexView> group_indices = {};
  std::optional<ConstMatrixView> factors = {};  ///< N x 1 or 1 x 1, as NVFP4 has beside its scales.
  bool factors_divide = false;
  bool sparse = false;  ///< Whether `values` is dense, with at most two that are not zero in each four along K.
};

/// A packed N x K weight in device memory that someone else owns, or a batch of them. The bytes may be copied to any
/// GPU, but not kept for another release.
struct PackedWeight {
  void* data = nullptr;  ///< It is aligned to 16 bytes.
  PackedFormat format = {};
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
};

/// What this weight becomes, with a null `data`. Throws heddle::Error if its parts do not fit together. It waits for
/// the stream if there are group indices, which it must read.
PackedWeight packed_like(const QuantizedWeight& weight, Stream stream = nullptr);

/// The memory that a packed weight takes. Each of a batch takes an equal share, in order.
std::size_t packed_bytes(const PackedWeight& weight);

/// Fills `packed`, which `packed_like` gave, and waits for that. Throws heddle::Error that names the first place at
/// which a value is out of range or not 2:4 sparse.
void pack(const QuantizedWeight& weight, const PackedWeight& packed, Stream stream = nullptr);

/// Queues the writing of the N x K weight, computed in f32 and rounded to the type of `result`.
void dequantize(const PackedWeight& weight, const MatrixView& result, Stream stream = nullptr);

/// As `gemm`, with the transpose of this weight as B. A is f16 or bf16, or for a sparse weight a type that goes with
/// the weight's.
void gemm(const ConstMatrixView& a, const PackedWeight& weight, const MatrixView& d, const GemmOptions& options = {});
/// The workspace that this call needs on the current GPU.
std::size_t gemm_workspace_bytes(const ConstMatrixView& a, const PackedWeight& weight, const MatrixView& d,
                                 const GemmOptions& options = {});

/// As `grouped_gemm`, for groups of rows and a batch of weights.
void grouped_gemm(const ConstMatrixView& a, const PackedWeight& weights, const MatrixView& d, const Groups& groups,
                  const GemmOptions& options = {});
/// The workspace that this call needs on the current GPU.
std::size_t grouped_gemm_workspace_bytes(const ConstMatrixView& a, const PackedWeight& weights, const MatrixView& d,
                                         const Groups& groups, const GemmOptions& options = {});

/// As `moe`, where `gate_up` is a batch of weights of 2I x H, and `down` one of H x I.
void moe(const ConstMatrixView& x, const PackedWeight& gate_up, const PackedWeight& down, const IndexView& experts,
         const ConstMatrixView& weights, const MatrixView& y, const MoeOptions& options = {});
/// The workspace that this call needs on the current GPU.
std::size_t moe_workspace_bytes(const ConstMatrixView& x, const PackedWeight& gate_up, const PackedWeight& down,
                                const IndexView& experts, const ConstMatrixView& weights, const MatrixView& y,
                                const MoeOptions& options = {});

}  // namespace heddle
