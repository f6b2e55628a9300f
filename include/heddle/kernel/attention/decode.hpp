// The configurations and arguments of the two kernels that attend from a few new tokens to a long cache.
#pragma once

#include "heddle/kernel/attention/arguments.hpp"

namespace heddle::detail {

struct AttentionDecodeConfig {
  Type type = Type::bf16;
  Type cache = Type::bf16;
  int size = 128;      ///< A head's, rounded up to a power of two from 64.
  int alignment = 16;  ///< The bytes of the cache that lie together.
  int keys = 16;
  int warps = 8;
  int stages = 3;

  /// A warp's rows are the new tokens times the heads that share their keys, in tiles of so many.
  static constexpr int rows = 16;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return warps * (stages * bytes_of(cache, 2 * keys * size) + round_up(16 * keys, 1024));
  }
};

/// What each piece of a sequence leaves to be merged. A piece has a row for each head of the cache, each new token and
/// each head of its group, in that order.
struct DecodePieces {
  struct alignas(8) Statistics {
    float maximum, sum;
  };

  Interval* of_sequence = nullptr;
  Statistics* statistics = nullptr;
  float* sums = nullptr;
  int rows = 0;
};

struct AttentionDecodeArguments {
  HeadsArgument q, k, v;
  IndexArgument page_table;  ///< Without it, each sequence is one page.
  Divisor page_size;
  int pages = 0;
  TypedMatrix k_scale;
  Divisor row_tiles;  ///< Those of one head of the cache.
  Divisor team;       ///< The warps that take the same keys: one for each tile of rows of each head.
  int shares = 1;     ///< The teams.
  /// Unless it is 0, a sequence is cut into at most so many pieces, at places that depend only on its own length.
  int most_pieces = 0;
  DecodePieces pieces;
};

struct MergePiecesConfig {
  Type type = Type::bf16;
  int size = 128;

  static constexpr int warps = 4;
};

struct MergePiecesArguments {
  DecodePieces pieces;
  HeadsArgument out;
  TypedMatrix v_scale;
  int lanes_across = 32;  ///< Each takes four columns. The rest of a warp shares the pieces.
  u32 warps = 0;
};

}  // namespace heddle::detail
