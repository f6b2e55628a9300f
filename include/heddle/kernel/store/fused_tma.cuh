// Moves an epilogue's inputs and further outputs by TMA, as well as D, so that threads touch only shared memory.
//
// A warp holds 16 whole rows of each subtile, and moves those by itself, so the warps never wait for one another. The
// first inputs are asked for before the mainloop. A buffer is filled again as soon as it has been read, which leaves a
// subtile's arithmetic to hide the next load. For the same reason, a warp waits for a free output buffer only after it
// has done the arithmetic. Asking L2 for the whole tile in advance was slower, as it pushes the operands out.
#pragma once

#include "heddle/kernel/epilogue/operand.cuh"
#include "heddle/kernel/store/fused_tma.hpp"
#include "heddle/kernel/store/output.cuh"
#include "heddle/tile/ragged_tma.cuh"

namespace heddle::detail {

template <FusedTmaStoreConfig Config>
struct FusedTmaStore : FusedTmaStoreArguments {
  static constexpr int cols = Config.cols;
  using Tile = HardwareTile<u16, 64, cols, Order::row>;
  using WarpTile = HardwareTile<u16, 16, cols, Order::row>;

  struct Shared {
    Tile tiles[Config.consumers][Config.outputs * Config.output_buffers + Config.inputs * Config.input_buffers];
    Barrier loaded[Config.consumers][4][Config.input_buffers];
  };
  static constexpr bool reuses_stages = false;

  HEDDLE_DEVICE void prefetch_descriptor() const {
#pragma unroll
    for (int map = 0; map < Config.outputs + Config.inputs; ++map) prefetch(maps[map]);
  }

  template <class Accumulator>
  class Writer {
    static constexpr int count = Config.count();
    static constexpr int across = Config.tile.d_cols() / cols;

    HEDDLE_DEVICE static auto cut(const Accumulator& accumulator, int row, int col) {
      return subtile_at<64, cols, cols>(accumulator, row, col);
    }
    using Subtile = decltype(cut(Accumulator{}, 0, 0));
    using Bits = Fragment<u16, typename Subtile::Holders>;

   public:
    HEDDLE_DEVICE Writer(const FusedTmaStore& store, Shared& shared, GroupPosition position)
        : store_(store),
          warp_(group_index<32>() % 4),
          leader_(is_leader<32>()),
          tiles_(shared.tiles[position.index]),
          loaded_(shared.loaded[position.index][warp_]),
          first_row_(position.row * Accumulator::rows) {
      if (Config.inputs > 0 && leader_) {
        for (int buffer = 0; buffer < Config.input_buffers; ++buffer) loaded_[buffer].init(1);
      }
      publish_to_tma();
    }

    template <class Epilogue>
    HEDDLE_DEVICE void prefetch(const Job& job, const Epilogue& epilogue) {
      // ptxas would otherwise work the corner out again for each subtile, and it cannot repeat a shuffle.
      corner_ = BoundedPlace(job).moved(first_row_, 0);
      corner_.row = __shfl_sync(~0U, corner_.row, 0);
      corner_.col = __shfl_sync(~0U, corner_.col, 0);
      corner_.batch = __shfl_sync(~0U, corner_.batch, 0);
#pragma unroll
      for (int index = 0; index < lesser(Config.input_buffers, count); ++index) start_loads(index);
      epilogue.template prefetch<Config.rows, Config.tile.d_cols(), 128>(PlaceWithOperands<Bits>{place_of(0)});
    }

    HEDDLE_DEVICE void overlap(int /*k_tile*/) const {}

    template <class Epilogue>
    HEDDLE_DEVICE void write(const Job& /*job*/, Accumulator& accumulator, const Epilogue& epilogue) {
      using Result = ElementOf<Config.tile.site.result>;
#pragma unroll
      for (int index = 0; index < count; ++index) {
        Bits inputs[greater(Config.inputs, 1)], outputs[Config.outputs];
        if constexpr (Config.inputs > 0) read_inputs(index, inputs);
        const PlaceWithOperands<Bits> at{place_of(index), inputs, outputs + 1};
        const auto half = [&](int which) {
          return cut(accumulator, index / across * 64, index % across * cols + Config.tile.start_of(which).col);
        };
        if constexpr (Config.tile.site.gated) {
          outputs[0] = cast<Result>(epilogue(half(0), half(1), at)).template relabelled<u16>(Bits::owners);
        } else {
          outputs[0] = cast<Result>(epilogue(half(0), at)).template relabelled<u16>(Bits::owners);
        }
        send_outputs(index, outputs);
      }
      // The next wgmma only seems to read the old sums. Clearing them shows the compiler that the epilogue can reuse
      // their registers as it goes.
      accumulator = {};
    }

    HEDDLE_DEVICE void finish() const {
      if (leader_) wait_for_store_reads();
    }

   private:
    /// Orders the warp's accesses to shared memory before the copies that its leader starts next.
    HEDDLE_DEVICE static void publish_to_tma() {
      fence_for_async();
      sync<32>();
    }

    HEDDLE_DEVICE BoundedPlace place_of(int index) const {
      return corner_.moved(index / across * 64, index % across * cols);
    }

    HEDDLE_DEVICE Tile& input_tile(int index, int input) const {
      return tiles_[Config.outputs * Config.output_buffers + index % Config.input_buffers * Config.inputs + input];
    }
    HEDDLE_DEVICE Tile& output_tile(int index, int output) const {
      return tiles_[index % Config.output_buffers * Config.outputs + output];
    }

    /// This warp's rows of a subtile: in shared memory, and in the matrix of one of the maps.
    HEDDLE_DEVICE auto own_rows(Tile& tile) const { return tile.template tile<16, cols>(warp_, 0); }
    HEDDLE_DEVICE auto own_rows(int map, BoundedPlace at) const {
      const int end = at.end_row == Bounds::none ? store_.rows : at.end_row;
      const typename RaggedTmaFor<WarpTile, 1, 3>::Run rows(store_.maps[map], end, end);
      return rows.tile_at(at.row + 16 * warp_, at.col, (store_.batched >> map & 1) != 0 ? at.batch : 0);
    }

    HEDDLE_DEVICE void start_loads(int index) {
      if (Config.inputs == 0 || !leader_) return;
      Barrier& barrier = loaded_[index % Config.input_buffers];
      int bytes = 0;
#pragma unroll 1
      for (int input = 0; input < Config.inputs; ++input)
        bytes +=
            copy_async(own_rows(Config.outputs + input, place_of(index)), own_rows(input_tile(index, input)), barrier);
      barrier.arrive_expecting(bytes);
    }

    HEDDLE_DEVICE void read_inputs(int index, Bits* inputs) {
      const int buffer = index % Config.input_buffers;
      loaded_[buffer].wait(parities_ >> buffer & 1);
      parities_ ^= 1U << buffer;
#pragma unroll
      for (int input = 0; input < Config.inputs; ++input) copy(input_tile(index, input), inputs[input]);
      // A buffer that is next filled for another job is ordered by the fence of the outputs.
      if (index + Config.input_buffers >= count) return;
      publish_to_tma();
      start_loads(index + Config.input_buffers);
    }

    HEDDLE_DEVICE void send_outputs(int index, const Bits* outputs) {
      // Each job starts with the first buffer, whichever one the job before ended with.
      if (leader_ && index == 0) wait_for_store_reads();
      if (leader_ && index >= Config.output_buffers)
        wait_for_store_reads<(Config.output_buffers - 1) * Config.outputs>();
      sync<32>();
#pragma unroll
      for (int output = 0; output < Config.outputs; ++output) copy(outputs[output], output_tile(index, output));
      publish_to_tma();
      if (!leader_) return;
#pragma unroll 1  // Unrolled, the maps' addresses and coordinates would use up the uniform registers.
      for (int output = 0; output < Config.outputs; ++output)
        copy_async(own_rows(output_tile(index, output)), own_rows(output, place_of(index)));
    }

    const FusedTmaStore& store_;
    int warp_;
    bool leader_;
    Tile* tiles_;
    Barrier* loaded_;
    int first_row_;
    BoundedPlace corner_;
    u32 parities_ = 0;  ///< A bit for each barrier.
  };

  template <class Accumulator>
  HEDDLE_DEVICE Writer<Accumulator> writer(Shared& shared, GroupPosition position) const {
    return {*this, shared, position};
  }
};

}  // namespace heddle::detail
