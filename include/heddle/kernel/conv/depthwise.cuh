// The three passes of a depthwise convolution.
//
// Roles
//   A block keeps to some channels, and its warps take tiles of pixels round robin with those of the other blocks that
//   have these channels. A thread holds its channels' filters and a tile in registers, and each input passes through
//   once. What neighbouring tiles share comes from the caches.
//
// Barriers
//   The block synchronises where filters go through shared memory, since a lane's taps are adjacent in global memory
//   and the lanes are not. It waits for the kernel before (PDL) at its start.
#pragma once

#include "heddle/kernel/conv/depthwise.hpp"
#include "heddle/kernel/epilogue/apply.cuh"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

/// What one thread of any pass does with its tiles.
template <DepthwiseTile Tile>
class DepthwiseThread {
 public:
  using Element = ElementOf<Tile.type>;
  static constexpr int width = Tile.lane_channels;
  static constexpr int threads = 32 * DepthwiseTile::warps;
  using Values = float[width];

  /// A tile's first output.
  struct Corner {
    int col, row;
    u32 image;
  };

  HEDDLE_DEVICE explicit DepthwiseThread(const DepthwiseArguments& arguments)
      : arguments_(arguments), split(blockIdx.x) {
    first_channel = arguments.channel_blocks.take_from(split) * Tile.block_channels();
    filter_elements = min(arguments.channels - first_channel, Tile.block_channels()) * Tile.taps();
  }

  HEDDLE_DEVICE static int channel_in_block() { return thread_in_group<32>() * width; }
  HEDDLE_DEVICE bool has_channels() const { return first_channel + channel_in_block() < arguments_.channels; }

  template <class Visit>
  HEDDLE_DEVICE void for_each_tile(Visit visit) const {
#pragma unroll 1
    for (u32 tile = split * DepthwiseTile::warps + group_index<32>(); tile < arguments_.tiles;
         tile += arguments_.splits * DepthwiseTile::warps) {
      Corner corner{.image = tile};
      corner.col = arguments_.tiles_across.take_from(corner.image) * Tile.across.outputs;
      corner.row = arguments_.tiles_down.take_from(corner.image) * Tile.down.outputs;
      visit(corner);
    }
  }

  template <class T, int Pitch>
  HEDDLE_DEVICE T* pixel(const ImagesArgument& images, u32 image, int row, int col) const {
    return static_cast<T*>(images.data) +
           (image * images.image_pitch + i64{col} * Pitch + first_channel + channel_in_block()) +
           row * images.row_pitch;
  }

  /// Loads a run of pixels of one row, with zeros for those outside the image.
  template <int Pitch, int Count>
  HEDDLE_DEVICE void load_row(Values (&to)[Count], const ImagesArgument& images, u32 image, int row, int col) const {
    const Element* const first = pixel<const Element, Pitch>(images, image, row, col);
    const u32 end = has_channels() && static_cast<u32>(row) < static_cast<u32>(images.height) ? images.width : 0;
#pragma unroll
    for (int i = 0; i < Count; ++i)
      widen(to[i], static_cast<u32>(col + i) < end ? *reinterpret_cast<const Bits*>(first + i64{i} * Pitch) : 0);
  }

  /// Calls `visit(row, col, tap, input)` for each tap of each output of the tile. An output's taps come in an order
  /// that does not depend on the tile.
  template <class Visit>
  HEDDLE_DEVICE void for_each_product(const Corner& corner, Visit visit) const {
    constexpr DepthwiseAxis across = Tile.across, down = Tile.down;
#pragma unroll
    for (int line = down.first_input(); line < down.first_input() + down.inputs(); ++line) {
      Values inputs[across.inputs()];
      load_row<Tile.input_pitch>(inputs, arguments_.inputs, corner.image, down.origin(corner.row) + line,
                                 across.origin(corner.col) + across.first_input());
#pragma unroll
      for (int pair = 0; pair < down.outputs * down.taps; ++pair) {
        const int row = pair / down.taps, filter_row = pair % down.taps;
        if (down.input(row, filter_row) == line) multiply_row(inputs, row, filter_row, visit);
      }
    }
  }

 private:
  using Bits = typename Unsigned<width * sizeof(Element)>::type;

  HEDDLE_DEVICE static void widen(Values& to, Bits bits) {
    Element values[width];
    memcpy(values, &bits, sizeof bits);
#pragma unroll
    for (int i = 0; i < width; ++i) to[i] = number_cast<float>(values[i]);
    // The compiler takes two instructions for each half of a pair, where one will do.
    if constexpr (Tile.type == Type::bf16 && width == 2) {
      to[0] = __uint_as_float(bits << 16);
      to[1] = __uint_as_float(bits & 0xffff0000);
    }
  }

  template <class Inputs, class Visit>
  HEDDLE_DEVICE static void multiply_row(const Inputs& inputs, int row, int filter_row, Visit visit) {
    constexpr DepthwiseAxis across = Tile.across;
#pragma unroll
    for (int pair = 0; pair < across.outputs * across.taps; ++pair) {
      const int col = pair % across.outputs, tap = pair / across.outputs, input = across.input(col, tap);
      if (input != DepthwiseAxis::nowhere)
        visit(row, col, filter_row * across.taps + tap, inputs[input - across.first_input()]);
    }
  }

  const DepthwiseArguments& arguments_;

 public:
  u32 split;
  int first_channel;
  int filter_elements;  ///< Those of all the block's channels.
};

template <DepthwiseConfig Config>
struct Depthwise {
  static constexpr DepthwiseTile tile = Config.tile;
  using Thread = DepthwiseThread<Config.tile>;
  using Result = ElementOf<tile.result>;
  static constexpr int rows = tile.down.outputs, cols = tile.across.outputs, taps = tile.taps(), width = Thread::width;

  const DepthwiseArguments& arguments;

  template <class Epilogue>
  HEDDLE_DEVICE void run(const Epilogue& epilogue) const {
    const Thread thread(arguments);
    let_later_kernels_start();
    wait_for_earlier_kernels();
    typename Thread::Values weights[taps];
    load_weights(weights, thread);
    thread.for_each_tile([&](const typename Thread::Corner& corner) {
      typename Thread::Values sums[rows][cols] = {};
      thread.for_each_product(corner, [&](int row, int col, int tap, const typename Thread::Values& input) {
#pragma unroll
        for (int i = 0; i < width; ++i) sums[row][col][i] = fmaf(input[i], weights[tap][i], sums[row][col][i]);
      });
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        if (corner.row + row < arguments.outputs.height)
          store_row(sums[row], thread, {corner.col, corner.row + row, corner.image}, epilogue);
      }
    });
  }

  HEDDLE_DEVICE void load_weights(typename Thread::Values (&weights)[taps], const Thread& thread) const {
    constexpr int elements = round_up(Config.tile.block_channels() * taps, Thread::threads);
    __shared__ float staged[elements];
    const auto* const filters =
        static_cast<const typename Thread::Element*>(arguments.filters) + i64{thread.first_channel} * taps;
    // Lanes with no channels get some weight or other. A test would make each load wait for the one before.
#pragma unroll
    for (int first = 0; first < elements; first += Thread::threads) {
      const int i = first + thread_in_block();
      staged[i] = number_cast<float>(filters[min(i, thread.filter_elements - 1)]);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < width * taps; ++i) weights[i % taps][i / taps] = staged[Thread::channel_in_block() * taps + i];
  }

  /// The pixels of one row of a tile are consecutive rows of the epilogue's matrices.
  template <class Epilogue>
  HEDDLE_DEVICE void store_row(const typename Thread::Values (&sums)[cols], const Thread& thread,
                               const typename Thread::Corner& at, const Epilogue& epilogue) const {
    const ImagesArgument& outputs = arguments.outputs;
    decltype(fragment<float, cols, 32 * width>(Coalesced<32, Order::row, width>{})) pixels[1];
#pragma unroll
    for (int slot = 0; slot < cols * width; ++slot) pixels[0].set(slot, sums[slot / width][slot % width]);
    const int row_start = (at.image * outputs.height + at.row) * outputs.width;
    const auto results = apply_epilogue<EpilogueSite{Config.tile.result}>(
        epilogue, pixels, {{row_start + at.col, thread.first_channel}, row_start + outputs.width});
    Result* const first = thread.template pixel<Result, Config.tile.output_pitch>(outputs, at.image, at.row, at.col);
    const int end = thread.has_channels() ? outputs.width - at.col : 0;
#pragma unroll
    for (int col = 0; col < cols; ++col) {
      Result values[width];
#pragma unroll
      for (int i = 0; i < width; ++i) values[i] = results[col * width + i];
      typename Unsigned<sizeof values>::type bits;
      memcpy(&bits, values, sizeof bits);
      if (col < end) *reinterpret_cast<decltype(bits)*>(first + i64{col} * Config.tile.output_pitch) = bits;
    }
  }
};

/// Each block leaves the sums over its tiles for SumOfSplits.
template <DepthwiseWeightGradientConfig Config>
struct DepthwiseWeightGradient {
  static constexpr DepthwiseTile tile = Config.tile;
  using Thread = DepthwiseThread<Config.tile>;
  static constexpr int rows = tile.down.outputs, cols = tile.across.outputs, taps = tile.taps(), width = Thread::width;

  const DepthwiseArguments& arguments;

  HEDDLE_DEVICE void run() const {
    const Thread thread(arguments);
    let_later_kernels_start();
    wait_for_earlier_kernels();
    typename Thread::Values sums[taps] = {};
    thread.for_each_tile([&](const typename Thread::Corner& corner) {
      typename Thread::Values gradients[rows][cols];
#pragma unroll
      for (int row = 0; row < rows; ++row)
        thread.template load_row<Config.tile.output_pitch>(gradients[row], arguments.outputs, corner.image,
                                                           corner.row + row, corner.col);
      thread.for_each_product(corner, [&](int row, int col, int tap, const typename Thread::Values& input) {
#pragma unroll
        for (int i = 0; i < width; ++i) sums[tap][i] = fmaf(input[i], gradients[row][col][i], sums[tap][i]);
      });
    });
    store(sums, thread);
  }

  /// The warps add up their sums one after another, so that the order is fixed.
  HEDDLE_DEVICE void store(const typename Thread::Values (&sums)[taps], const Thread& thread) const {
    __shared__ float total[Config.tile.block_channels() * taps];
    float* const mine = total + Thread::channel_in_block() * taps;
    const int warp = group_index<32>();
#pragma unroll 1
    for (int turn = 0; turn < DepthwiseTile::warps; ++turn) {
      if (warp == turn) {
#pragma unroll
        for (int i = 0; i < width * taps; ++i) mine[i] = (turn > 0 ? mine[i] : 0) + sums[i % taps][i / taps];
      }
      __syncthreads();
    }
    float* const to = static_cast<float*>(arguments.filters) + thread.split * arguments.split_pitch +
                      i64{thread.first_channel} * taps;
    for (int i = thread_in_block(); i < thread.filter_elements; i += Thread::threads) to[i] = total[i];
  }
};

}  // namespace heddle::detail
