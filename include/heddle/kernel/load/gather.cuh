// Gathers the rows of A by cp.async: with the producer's warpgroup on Hopper, or with the whole block on Ampere.
#pragma once

#include "heddle/kernel/load/gather.hpp"
#include "heddle/kernel/row_map.cuh"

namespace heddle::detail {

template <GatherLoaderConfig Config>
struct GatherLoader : GatherLoaderArguments {
  using Element = ElementOf<Config.tile.type>;
  using Stage = HardwareTile<Element, Config.tile.rows, Config.tile.tile_k, Order::row>;
  static constexpr int threads = 128;
  /// The indices may be the output of the kernel before, so `rows_at` has to follow the PDL wait.
  static constexpr bool reads_memory = true;

  template <class Fetcher>
  struct Rows {
    Fetcher fetcher;

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& /*ring*/, const Stage& stage, int k_tile, bool /*is_leader*/) const {
      fetcher.copy_async(k_tile, stage);
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const {}
  HEDDLE_DEVICE auto rows_at(const RangeOfA& range) const {
    auto a = windows_of_band<const Element, Config.tile.order, Config.map>(matrix, map, range);
    const int tile = tile_starting_at<Stage::rows>(a, range.row, range.end_row);
    const auto fetcher = row_fetcher<Stage::rows, Stage::cols>(a, tile, by_threads<threads>);
    return Rows<decltype(fetcher)>{fetcher};
  }
};

template <BlockGatherLoaderConfig Config>
struct BlockGatherLoader : GatherLoaderArguments {
  using Element = ElementOf<Config.tile.type>;
  static constexpr int rows = Config.tile.rows;
  static constexpr int tile_k = Config.tile.tile_k;
  static constexpr Order stage_order = Order::row;

  /// The k-tiles of one job, in order. A load past the last brings zeros, and reads nothing.
  template <class Fetcher>
  struct Rows {
    Fetcher fetcher;
    int next;

    HEDDLE_DEVICE int interior_k_tiles() const { return 0; }

    template <bool Interior, class Tile>
    HEDDLE_DEVICE void load_next(const Tile& stage) {
      fetcher.copy_async(next++, stage);
    }
  };

  HEDDLE_DEVICE auto rows_at(const RangeOfA& range) const {
    auto a = windows_of_band<const Element, Config.tile.order, Config.map>(matrix, map, range);
    a.extents[1] = min(a.cols(), (range.first_k_tile + range.k_tiles) * tile_k);
    const int tile = tile_starting_at<rows>(a, range.row, range.end_row);
    const auto fetcher = row_fetcher<rows, tile_k>(a, tile, by_threads<Config.threads>);
    return Rows<decltype(fetcher)>{fetcher, range.first_k_tile};
  }
};

}  // namespace heddle::detail
