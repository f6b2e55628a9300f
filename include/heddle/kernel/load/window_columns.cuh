// Loads a convolution's windows as the columns of A: by TMA's im2col mode on Hopper, or by cp.async on Ampere.
#pragma once

#include "heddle/kernel/load/gather.hpp"
#include "heddle/kernel/load/im2col.cuh"
#include "heddle/kernel/load/window_columns.hpp"
#include "heddle/kernel/row_map.cuh"

namespace heddle::detail {

template <Im2colColumnsLoaderConfig Config>
struct Im2colColumnsLoader : Im2colLoaderArguments {
  struct BoxesSideBySide {
    HEDDLE_HOST_DEVICE constexpr Layout operator()() const {
      return hardware_layout(Config.tile.rows, Config.tile.tile_k, bits(Config.tile.type), Order::col,
                             bytes_of(Config.tile.type, Config.box_channels));
    }
  };

  using Stage = SharedStorage<ElementOf<Config.tile.type>, decltype(lift(BoxesSideBySide{}))>;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;

  struct Rows {
    const Im2colColumnsLoader& loader;
    int first_channel;  ///< That of the band.
    int channel;        ///< This and the tap are those of the tile's first row.
    int tap[Config.axes];

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool /*is_leader*/) const {
      WindowTap<Config.axes> place = window_of<Config.axes>(loader, k_tile * Stage::cols);
      Rows next = *this;
#pragma unroll 1
      for (int box = 0; box < Stage::rows / Config.box_channels; ++box) {
        place.channel = first_channel + next.channel;
#pragma unroll
        for (int i = 0; i < Config.axes; ++i)
          place.tap[i] = static_cast<u16>(next.tap[i] * loader.windows.axes[i].dilation);
        ring.copy(place, stage.template tile<Config.box_channels, Stage::cols>(box, 0).transposed());
        next.advance();
      }
    }

    /// Counting on is quicker than dividing again. Rows past the last tap start over, and are never stored.
    HEDDLE_DEVICE void advance() {
      channel += Config.box_channels;
      bool carries = channel == loader.windows.channels.value;
      if (carries) channel = 0;
#pragma unroll
      for (int i = 0; i < Config.axes; ++i) {
        tap[i] += carries;
        carries = tap[i] == loader.windows.axes[i].taps.value;
        if (carries) tap[i] = 0;
      }
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { prefetch(map); }
  HEDDLE_DEVICE Rows rows_at(const RangeOfA& range) const {
    u32 tap = range.row;
    Rows rows{*this, windows.bands.first_channel(range.col), windows.channels.take_from(tap)};
#pragma unroll
    for (int i = 0; i < Config.axes; ++i) rows.tap[i] = windows.axes[i].taps.take_from(tap);
    return rows;
  }
};

template <GatherColumnsLoaderConfig Config>
struct GatherColumnsLoader : GatherLoaderArguments {
  using Element = ElementOf<Config.tile.type>;
  static constexpr int rows = Config.tile.rows;
  static constexpr int tile_k = Config.tile.tile_k;
  static constexpr Order stage_order = Order::col;

  /// The k-tiles of one job, in order. A load past the last brings zeros, and reads nothing.
  template <class Tensor>
  struct Rows {
    Tensor windows;  ///< It has a row for each window.
    int tile;
    int next;

    HEDDLE_DEVICE int interior_k_tiles() const { return 0; }

    template <bool Interior, class Tile>
    HEDDLE_DEVICE void load_next(const Tile& stage) {
      copy_async(windows.template tile<tile_k, rows>(next++, tile), stage.transposed(),
                 Coalesced<Config.threads, Order::row, Config.map.alignment / sizeof(Element)>{});
    }
  };

  HEDDLE_DEVICE auto rows_at(const RangeOfA& range) const {
    auto windows = windows_of_band<const Element, Order::row, Config.map>(matrix, map, range);
    windows.extents[0] = min(windows.rows(), (range.first_k_tile + range.k_tiles) * tile_k);
    return Rows<decltype(windows)>{windows, range.row / rows, range.first_k_tile};
  }
};

}  // namespace heddle::detail
