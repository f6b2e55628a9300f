// Everything that a kernel for sm_100 needs beyond heddle/tile.cuh. Here are its two pipelines:
//
//   TMA  --Tcgen05Pipeline-->  tcgen05.mma  --AccumulatorPipeline-->  the epilogue's warpgroup
//
// The thread that multiplies never waits for its own products. It asks with tcgen05.commit for a barrier to be told
// when they have ended. In a pair only the first block has that thread, so both blocks report to the first's barriers,
// and each commit reaches both.
//
// None of this has run on a Blackwell GPU. docs/blackwell.md says what evidence there is.
#pragma once

#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/tcgen05_mma.cuh"

namespace heddle {

/// The configuration of a Tcgen05Pipeline.
struct Tcgen05PipelineShape {
  int depth = 2;            ///< The number of stages.
  int blocks = 1;           ///< 2 for a pair, which must be the whole cluster.
  int writing_threads = 0;  ///< In each block, the threads that store part of every stage, in whole warps.
};

/// The stages that TMA fills and tcgen05.mma reads. It lives in shared memory.
template <class Stage, Tcgen05PipelineShape Shape>
class Tcgen05Pipeline {
  static_assert(Shape.depth >= 1, "heddle: a pipeline needs a stage");
  static_assert(Shape.blocks == 1 || Shape.blocks == 2, "heddle: tcgen05 runs in one block or in a pair");
  static_assert(Shape.writing_threads % 32 == 0, "heddle: writing threads come in whole warps");
  using Cursor = detail::StageCursor<Shape.depth>;

 public:
  static constexpr int depth = Shape.depth;

  /// The side that fills stages, in each block.
  class Producer {
   public:
    HEDDLE_DEVICE explicit Producer(Tcgen05Pipeline& pipeline) : pipeline_(pipeline) {}

    /// Waits until the next stage is free.
    HEDDLE_DEVICE Stage& acquire() {
      pipeline_.empty_[next_.stage].wait(next_.parity ^ 1);
      bytes_ = 0;
      return pipeline_.stages_[next_.stage];
    }

    /// Starts a TMA load into a tile of the acquired stage. Both blocks of a pair must copy as many bytes.
    template <class From, class To>
    HEDDLE_DEVICE void copy(const From& from, const To& to, Multicast<1> /*none*/ = {}) {
      Barrier& full = pipeline_.full_[next_.stage];
      if constexpr (Shape.blocks == 1) {
        bytes_ += copy_async(from, to, full);
      } else {
        bytes_ += 2 * copy_for_pair(from, to, ptx::in_block(full.address(), 0));
      }
    }

    /// Hands the stage over once its copies have landed.
    HEDDLE_DEVICE void commit() {
      if (Shape.blocks == 1 || cluster_rank() == 0) pipeline_.full_[next_.stage].arrive_expecting(bytes_);
      next_.advance();
    }

    /// Replaces `commit` for the writing threads. Whole warps call it, after `acquire` and their stores.
    HEDDLE_DEVICE void commit_writes()
      requires(Shape.writing_threads > 0)
    {
      fence_for_async();
      __syncwarp();
      Barrier& full = pipeline_.full_[next_.stage];
      if (thread_in_group<32>() == 0) Shape.blocks == 1 ? full.arrive() : full.arrive_in_block(0);
      next_.advance();
    }

    /// The producer's last call. It waits until every stage is released, because a block must not exit while commits
    /// are still on their way to its barriers.
    HEDDLE_DEVICE void drain() {
      for (int i = 0; i < Shape.depth; ++i) {
        acquire();
        next_.advance();
      }
    }

   private:
    template <class T, class Box, int Rank, class To>
    HEDDLE_DEVICE static int copy_for_pair(const TmaTile<T, Box, Rank>& from, const To& to, u32 barrier) {
      if constexpr (detail::box_fits<T, Box, detail::ViewOf<To>, 1>()) {
        detail::for_each_box<1>(from, to.view(), 0, [&](u32 address, const int (&at)[5]) {
          ptx::load_box_for_pair<Rank>(address, from.map, at, barrier);
        });
      }
      return To::rows * To::cols * bits_of<T> / 8;
    }

    template <class T, class Box, int Rank, int Rows, int Cols, class To>
    HEDDLE_DEVICE static int copy_for_pair(const detail::IndexedTmaTile<T, Box, Rank, Rows, Cols>& from, const To& to,
                                           u32 barrier) {
      return copy_for_pair(detail::sized_for<detail::ViewOf<To>, 1>(from), to, barrier);
    }

    Tcgen05Pipeline& pipeline_;
    Cursor next_;
    int bytes_ = 0;
  };

  /// The side of the one thread that multiplies. It holds one stage at a time.
  class Consumer {
   public:
    HEDDLE_DEVICE explicit Consumer(Tcgen05Pipeline& pipeline) : pipeline_(pipeline) {}

    /// Waits until the next stage is full, in both blocks of a pair.
    HEDDLE_DEVICE Stage& wait() {
      Barrier& full = pipeline_.full_[next_.stage];
      Shape.blocks == 2 && Shape.writing_threads > 0 ? full.wait_for_cluster(next_.parity) : full.wait(next_.parity);
      tmem_fence_after_sync();
      return pipeline_.stages_[next_.stage];
    }

    /// The number of the stage that is held, by which a kernel can give each stage some tensor memory.
    HEDDLE_DEVICE int index() const { return next_.stage; }

    /// Frees the stage once the products that have been started end. It does not wait for them.
    HEDDLE_DEVICE void release() {
      detail::commit_tcgen05<Shape.blocks>(pipeline_.empty_[next_.stage]);
      next_.advance();
    }

   private:
    Tcgen05Pipeline& pipeline_;
    Cursor next_;
  };

  /// Initialises the barriers. Every thread of the block, or of the pair, calls this first.
  HEDDLE_DEVICE void init() {
    HEDDLE_REQUIRE(Shape.blocks == 1 || ptx::cluster_size() == 2, "a pair's cluster has two blocks");
    if (thread_in_block() == 0) {
#pragma unroll
      for (int i = 0; i < Shape.depth; ++i) {
        full_[i].init(1 + Shape.writing_threads / 32 * Shape.blocks);
        empty_[i].init(1);
      }
    }
    publish_barriers<Shape.blocks>();
  }

  /// A producer at the first stage.
  HEDDLE_DEVICE Producer producer() { return Producer(*this); }
  /// A consumer at the first stage.
  HEDDLE_DEVICE Consumer consumer() { return Consumer(*this); }

 private:
  Stage stages_[Shape.depth];
  Barrier full_[Shape.depth];
  Barrier empty_[Shape.depth];
};

/// `Depth` accumulators of a tcgen05 MMA, side by side in tensor memory, which the thread that multiplies and the
/// epilogue's warpgroup use in turn. With two, a tile's epilogue runs beside the next tile's products. It lives in
/// shared memory.
template <class Mma, int Depth = 2>
class AccumulatorPipeline {
  using Accumulator = typename Mma::Accumulator;
  using Cursor = detail::StageCursor<Depth>;

 public:
  static constexpr int columns = Depth * Accumulator::columns;  ///< What the accumulators take of tensor memory.

  /// The side of the one thread that multiplies.
  class Producer {
   public:
    HEDDLE_DEVICE Producer(AccumulatorPipeline& pipeline, u32 address) : pipeline_(pipeline), address_(address) {}

    /// Waits until the epilogue has finished with the next accumulator.
    HEDDLE_DEVICE Accumulator acquire() {
      pipeline_.empty_[next_.stage].wait(next_.parity ^ 1);
      tmem_fence_after_sync();
      return {address_ + next_.stage * Accumulator::columns};
    }

    /// Hands the accumulator over once the products that have been started end. It does not wait for them.
    HEDDLE_DEVICE void commit() {
      Mma::commit(pipeline_.full_[next_.stage]);
      next_.advance();
    }

   private:
    AccumulatorPipeline& pipeline_;
    u32 address_;
    Cursor next_;
  };

  /// The side of the epilogue's warpgroup, in each block. All its threads call each function.
  class Consumer {
   public:
    HEDDLE_DEVICE Consumer(AccumulatorPipeline& pipeline, u32 address) : pipeline_(pipeline), address_(address) {}

    /// Waits until the next accumulator is complete.
    HEDDLE_DEVICE Accumulator wait() {
      pipeline_.full_[next_.stage].wait(next_.parity);
      tmem_fence_after_sync();
      return {address_ + next_.stage * Accumulator::columns};
    }

    /// Gives the accumulator back, after the last `load` from it.
    HEDDLE_DEVICE void release() {
      tmem_fence_before_sync();
      __syncwarp();
      Barrier& empty = pipeline_.empty_[next_.stage];
      if (thread_in_group<32>() == 0) Mma::blocks == 1 ? empty.arrive() : empty.release_in_block(0);
      next_.advance();
    }

   private:
    AccumulatorPipeline& pipeline_;
    u32 address_;
    Cursor next_;
  };

  /// Initialises the barriers. Every thread of the block, or of the pair, calls this first.
  HEDDLE_DEVICE void init() {
    if (thread_in_block() == 0) {
#pragma unroll
      for (int i = 0; i < Depth; ++i) {
        full_[i].init(1);
        empty_[i].init(4 * Mma::blocks);
      }
    }
    publish_barriers<Mma::blocks>();
  }

  /// A producer at the first accumulator. The accumulators take the first `columns` of the allocation.
  template <int Columns, int Blocks>
  HEDDLE_DEVICE Producer producer(const TensorMemory<Columns, Blocks>& memory) {
    return {*this, start_of(memory)};
  }
  /// A consumer at the first accumulator.
  template <int Columns, int Blocks>
  HEDDLE_DEVICE Consumer consumer(const TensorMemory<Columns, Blocks>& memory) {
    return {*this, start_of(memory)};
  }

 private:
  template <int Columns, int Blocks>
  HEDDLE_DEVICE static u32 start_of(const TensorMemory<Columns, Blocks>& memory) {
    static_assert(Columns >= columns && Blocks == Mma::blocks,
                  "heddle: allocate TensorMemory<AccumulatorPipeline::columns, mma.blocks>, or more columns");
    return memory.template at<Accumulator>(0).address;
  }

  Barrier full_[Depth];
  Barrier empty_[Depth];
};

}  // namespace heddle
