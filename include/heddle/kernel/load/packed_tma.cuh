// Loads the k-tiles of a packed weight by TMA, from one thread.
#pragma once

#include "heddle/kernel/load/packed_stage.cuh"
#include "heddle/tile/tma.cuh"

namespace heddle::detail {

template <PackedTmaLoaderConfig Config>
struct PackedTmaLoader : PackedTmaLoaderArguments {
  using Stage = PackedStage<Config.tile>;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;

  struct Rows {
    const PackedTmaLoader& loader;
    int row;
    int batch;

    /// Asks L2 for every plane of a k-tile, which is safe before the PDL wait.
    HEDDLE_DEVICE void prefetch(int k_tile) const {
      if (!loader.prefetches) return;
      prefetch_plane<Plane::values>(k_tile);
      prefetch_plane<Plane::scales>(k_tile);
      prefetch_plane<Plane::zeros>(k_tile);
    }

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool is_leader) const {
      if (!is_leader) return;
      fence_for_async();  // Threads have read the stage, and a fence costs less here than in each of them.
      stage.for_each_plane([&]<class Staged>(const Staged& staged, int plane) {
        for_each_place<Staged>(plane, k_tile,
                               [&](int piece, const auto& place) { ring.copy(place, staged.pieces[piece]); });
      });
    }

   private:
    template <class Staged, class Visit>
    HEDDLE_DEVICE void for_each_place(int plane, int k_tile, Visit visit) const {
      const auto& tensor = TmaFor<typename Staged::Piece, 1, 3>::from(loader.planes[plane]);
      Staged::for_each_piece(row, loader.half_offset, k_tile, [&](int piece, int line, int element) {
        visit(piece,
              tensor.tile_at(line, element, batch).evicted(Config.evict_first ? Eviction::first : Eviction::normal));
      });
    }

    template <Plane Which>
    HEDDLE_DEVICE void prefetch_plane(int k_tile) const {
      if constexpr (Config.tile.has(Which)) {
        using Staged = StagedPlane<Config.tile, Which>;
        for_each_place<Staged>(static_cast<int>(Which), k_tile, [](int /*piece*/, const auto& place) {
          heddle::prefetch<typename Staged::Piece>(place);
        });
      }
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const {
    if (!has_maps) return;
    prefetch(planes[0]);
    if constexpr (Config.tile.has(Plane::scales)) prefetch(planes[1]);
    if constexpr (Config.tile.has(Plane::zeros)) prefetch(planes[2]);
  }
  HEDDLE_DEVICE Rows rows_at(const OperandRange& range) const { return {*this, range.row, batched ? range.batch : 0}; }
};

}  // namespace heddle::detail
