// A multistage pipeline: a circular buffer of stages in shared memory, which one thread fills by TMA while others
// consume it.
//
//   producer, one thread:                          consumers:
//     auto& stage = producer.acquire();              auto& stage = consumer.wait();
//     producer.copy(a.tile(i, k), stage.a);          ... read it ...
//     producer.commit();                             consumer.release();
//
// Each stage has a full barrier and an empty barrier, as in CUTLASS's PipelineTmaAsync, but their counts are derived. A
// stage is full when the bytes of its copies have landed, and empty when every consumer warp has released it, in every
// block that a multicast may reach.
#pragma once

#include "heddle/tile/tma.cuh"

namespace heddle {
namespace detail {

/// A stage's index, and the parity of the barrier phase that goes with this pass over the stages.
template <int Depth>
struct StageCursor {
  int stage = 0;
  int parity = 0;

  HEDDLE_DEVICE void advance() {
    if (++stage == Depth) *this = {0, parity ^ 1};
  }
  HEDDLE_DEVICE void advance(u32 steps) {
    const u32 total = stage + steps;
    *this = {static_cast<int>(total % Depth), parity ^ static_cast<int>(total / Depth % 2)};
  }
};

}  // namespace detail

/// The configuration of a Pipeline.
struct PipelineShape {
  int depth = 2;                   ///< The number of stages.
  int consumer_threads = 128;      ///< In each block, how many read one stage.
  int blocks = 1;                  ///< The cluster's size, if the copies are multicast.
  int copying_threads = 0;         ///< If a group of threads fills part of each stage by cp.async, its size.
  bool wgmma_reads_copies = true;  ///< Whether wgmma reads what those threads copy, which then takes a proxy fence.
};

/// A multistage producer-consumer pipeline, which lives in shared memory. `Stage` is a shared tile or a struct of them.
template <class Stage, PipelineShape Shape>
class Pipeline {
  static_assert(Shape.depth >= 1, "heddle: a pipeline needs a stage");
  static_assert(Shape.consumer_threads > 0 && Shape.consumer_threads % 32 == 0,
                "heddle: consumers come in whole warps");

  using Cursor = detail::StageCursor<Shape.depth>;

 public:
  static constexpr int releases = Shape.consumer_threads / 32 * Shape.blocks;

  /// The side that fills stages. One thread uses it, unless the shape has copying threads.
  class Producer {
   public:
    HEDDLE_DEVICE explicit Producer(Pipeline& pipeline) : pipeline_(pipeline) {}

    /// Waits until the next stage is free.
    HEDDLE_DEVICE Stage& acquire() {
      pipeline_.empty_[next_.stage].wait(next_.parity ^ 1);
      bytes_ = 0;
      return pipeline_.stages_[next_.stage];
    }

    /// Starts a TMA load into a tile of the acquired stage, and adds its bytes to what the stage expects.
    template <class From, class To, int Blocks = 1>
    HEDDLE_DEVICE void copy(const From& from, const To& to, Multicast<Blocks> multicast = {}) {
      static_assert(Shape.blocks % Blocks == 0,
                    "heddle: a pipeline that multicasts needs the cluster's size in .blocks");
      bytes_ += copy_async(from, to, pipeline_.full_[next_.stage], multicast);
    }

    /// Hands the stage over once its copies have landed.
    HEDDLE_DEVICE void commit() {
      pipeline_.full_[next_.stage].arrive_expecting(bytes_);
      next_.advance();
    }

    /// Replaces `commit` for a group that copies with cp.async. All its threads call `acquire` and then this. Only the
    /// leader may call `copy`, and it passes true.
    HEDDLE_DEVICE void commit_group(bool is_leader)
      requires(Shape.copying_threads > 0)
    {
      ptx::arrive_after_async_copies(pipeline_.full_[next_.stage].address());
      if (is_leader) pipeline_.full_[next_.stage].arrive_expecting(bytes_);
      next_.advance();
    }

    /// Acquires, copies and commits, for a stage that is one tile.
    template <class From, int Blocks = 1>
    HEDDLE_DEVICE void push(const From& from, Multicast<Blocks> multicast = {}) {
      copy(from, acquire(), multicast);
      commit();
    }

    /// The producer's last call. It waits until every stage is released, because a block must not exit while others in
    /// its cluster may still arrive at its barriers.
    HEDDLE_DEVICE void drain() {
      if constexpr (Shape.copying_threads > 0) {
        commit_copies();
        wait_copies();
      }
      for (int i = 0; Shape.blocks > 1 && i < Shape.depth; ++i) {
        acquire();
        next_.advance();
      }
    }

   private:
    Pipeline& pipeline_;
    Cursor next_;
    int bytes_ = 0;
  };

  /// The side that reads stages. Whole warps call its functions together. It may hold several stages, and releases them
  /// in order.
  class Consumer {
   public:
    HEDDLE_DEVICE explicit Consumer(Pipeline& pipeline) : pipeline_(pipeline) {}

    /// Waits until the next stage is full.
    HEDDLE_DEVICE Stage& wait() {
      pipeline_.full_[next_.stage].wait(next_.parity);
      if constexpr (Shape.copying_threads > 0 && Shape.wgmma_reads_copies) fence_for_async();
      Stage& stage = pipeline_.stages_[next_.stage];
      next_.advance();
      return stage;
    }

    /// Releases the oldest stage held, without a fence. Only wgmmas that have finished may have read it.
    HEDDLE_DEVICE void release_after_wgmma() {
      const u32 lane = thread_in_group<32>();
      if constexpr (Shape.blocks == 1) {
        if (lane == 0) pipeline_.empty_[oldest_.stage].arrive();
      } else {
        if (lane < Shape.blocks) pipeline_.empty_[oldest_.stage].release_in_block(lane);
      }
      oldest_.advance();
    }

    /// Releases the oldest stage held, after any kind of access.
    HEDDLE_DEVICE void release() {
      fence_for_async();
      __syncwarp();
      release_after_wgmma();
    }

    /// Passes over stages that other consumers take. They must have waited for all but the last `depth` of them before
    /// this one waits again, since a barrier's parity only tells one phase from the next.
    HEDDLE_DEVICE void skip(int stages) {
      HEDDLE_REQUIRE(stages >= 0, "a consumer skips forwards");
      next_.advance(stages);
      oldest_ = next_;
    }

   private:
    Pipeline& pipeline_;
    Cursor next_;
    Cursor oldest_;
  };

  /// Initialises the barriers. Every thread of the block, and of the cluster if there is one, calls this first.
  HEDDLE_DEVICE void init() {
    HEDDLE_REQUIRE(detail::threads_in_block() >= Shape.consumer_threads, "the block has all the consumer threads");
    HEDDLE_REQUIRE(Shape.blocks == 1 || ptx::cluster_size() == Shape.blocks, "the cluster has the pipeline's .blocks");
    if (thread_in_block() == 0) {
#pragma unroll
      for (int i = 0; i < Shape.depth; ++i) {
        full_[i].init(1 + Shape.copying_threads);
        empty_[i].init(releases);
      }
    }
    publish_barriers<Shape.blocks>();
  }

  /// Reuses the stages' memory as another type, once the last stage has been filled and read.
  template <class Other>
  HEDDLE_DEVICE Other& reused_as() {
    static_assert(sizeof(Other) <= sizeof(stages_) && alignof(Other) <= alignof(Stage));
    return reinterpret_cast<Other&>(stages_);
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

}  // namespace heddle
