// cp.async, mbarrier, bulk copies, clusters and distributed shared memory.
#include "programs.cuh"

namespace hardware {
namespace {

using Barrier = unsigned long long;

__device__ Word shared_address(const void* pointer) { return static_cast<Word>(__cvta_generic_to_shared(pointer)); }

__device__ Word in_block(Word address, Word rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ void initialise(Word barrier, Word count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(barrier), "r"(count)
               : "memory");
}

__device__ void expect_bytes(Word barrier, Word bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ Word has_passed(Word barrier, Word parity) {
  Word passed = 0;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.acquire.cluster.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
      : "=r"(passed)
      : "r"(barrier), "r"(parity)
      : "memory");
  return passed;
}

// Bounded, so that a wrong question cannot hang a GPU.
__device__ void wait(Word barrier, Word parity) {
  for (Word tries = 0; has_passed(barrier, parity) == 0; ++tries) {
    if (tries == 1000000) __trap();
  }
}

__device__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }

__global__ void cp_async(const Word* in, Word* out) {
  __shared__ __align__(16) Word tile[128 * 12];
  const Word t = threadIdx.x;
  for (Word i = 0; i < 12; ++i) tile[t * 12 + i] = 0xeeeeeeee;
  const Word to = shared_address(tile + t * 12);
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(in + t * 4), "r"(t % 17)
               : "memory");
  asm volatile("cp.async.commit_group;");
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(to + 16), "l"(in + t * 6) : "memory");
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to + 24), "l"(in + t), "r"(t % 5) : "memory");
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 16, p; }" ::"r"(to + 32),
               "l"(in + t * 8), "r"(t % 3)
               : "memory");
  asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
  for (Word i = 0; i < 4; ++i) out[t * 12 + i] = tile[t * 12 + i];
  asm volatile("cp.async.wait_all;" ::: "memory");
  for (Word i = 4; i < 12; ++i) out[t * 12 + i] = tile[t * 12 + i];
}

__global__ void cp_async_on_barrier(const Word* in, Word* out) {
  __shared__ Word tile[256];
  __shared__ Barrier storage;
  const Word barrier = shared_address(&storage);
  const Word t = threadIdx.x;
  if (t == 0) initialise(barrier, 128);
  __syncthreads();
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(tile + t)), "l"(in + t) : "memory");
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
  wait(barrier, 0);
  out[t] = tile[127 - t];
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(tile + 128 + t)), "l"(in + 3 * t)
               : "memory");
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0]; mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier)
               : "memory");
  wait(barrier, 1);
  out[128 + t] = tile[255 - t];
}

// One thread steps a barrier through its states, and notes after each step which parities pass.
__global__ void barrier_states(const Word* /*in*/, Word* out) {
  __shared__ Barrier storage;
  const Word barrier = shared_address(&storage);
  Barrier state = 0;
  const auto note = [&] { *out++ = 4 + has_passed(barrier, 0) + 2 * has_passed(barrier, 1); };
  const auto note_state = [&] {
    asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.u32 %0, 9, 8, p; }"
                 : "=r"(*out++)
                 : "r"(barrier), "l"(state)
                 : "memory");
  };
#define STEP(text)                                            \
  asm volatile(text : "+l"(state) : "r"(barrier) : "memory"); \
  note()
  initialise(barrier, 5);
  note();
  STEP("mbarrier.arrive.shared.b64 %0, [%1];");
  note_state();
  STEP("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 2;");
  asm volatile("mbarrier.pending_count.b64 %0, %1;" : "=r"(*out++) : "l"(state));
  STEP("mbarrier.arrive.shared.b64 %0, [%1], 2;");
  note_state();
  STEP("mbarrier.expect_tx.shared.b64 [%1], 48;");
  STEP("mbarrier.arrive.shared.b64 %0, [%1], 5;");
  STEP("mbarrier.complete_tx.shared.b64 [%1], 16;");
  STEP("mbarrier.complete_tx.shared.b64 [%1], 32;");
  STEP("mbarrier.complete_tx.shared.b64 [%1], 64;");  // bytes may come before they are expected
  STEP("mbarrier.arrive_drop.shared.b64 %0, [%1], 3;");
  STEP("mbarrier.arrive.expect_tx.shared.b64 %0, [%1], 64;");
  STEP("mbarrier.arrive.shared.b64 %0, [%1];");
  STEP("mbarrier.arrive.shared.b64 %0, [%1];");
  STEP("mbarrier.arrive.shared.b64 %0, [%1];");
  STEP("mbarrier.inval.shared.b64 [%1]; mbarrier.init.shared.b64 [%1], 1;");
  STEP("mbarrier.arrive.shared.b64 %0, [%1];");
#undef STEP
}

__global__ void bulk_copies(const Word* in, Word* out) {
  __shared__ __align__(16) Word tile[128];
  __shared__ Barrier storage;
  const Word barrier = shared_address(&storage);
  const Word buffer = shared_address(tile);
  if (threadIdx.x == 0) {
    initialise(barrier, 1);
    fence_proxy();
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 512;" ::"l"(in));
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];" ::"r"(buffer),
        "l"(in + 4), "r"(barrier)
        : "memory");
    expect_bytes(barrier, 512);
  }
  __syncthreads();
  wait(barrier, 0);
  tile[threadIdx.x] &= 0xbbffbbff;  // keeps every float and half finite
  for (Word i = 1; i < 5; ++i) out[128 * i + threadIdx.x] = in[128 * i + threadIdx.x] & 0xbbffbbff;
  fence_proxy();
  __syncthreads();
  if (threadIdx.x != 0) return;
#define TO_GLOBAL(text, offset) asm volatile(text " [%0], [%1], 496;" ::"l"(out + (offset)), "r"(buffer) : "memory")
  TO_GLOBAL("cp.async.bulk.global.shared::cta.bulk_group", 0);
  TO_GLOBAL("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32", 128);
  TO_GLOBAL("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.f16", 256);
  TO_GLOBAL("cp.reduce.async.bulk.global.shared::cta.bulk_group.min.s32", 384);
  TO_GLOBAL("cp.reduce.async.bulk.global.shared::cta.bulk_group.xor.b64", 512);
#undef TO_GLOBAL
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

__global__ void cluster_registers(const Word* /*in*/, Word* out) {
  __shared__ Word cell;
  out += blockIdx.x * 16;
#define READ(name) asm volatile("mov.u32 %0, %%" name ";" : "=r"(*out++))
  READ("clusterid.x");
  READ("nclusterid.x");
  READ("cluster_ctaid.x");
  READ("cluster_nctaid.x");
  READ("cluster_nctaid.y");
  READ("cluster_ctarank");
  READ("cluster_nctarank");
  READ("nctaid.x");
#undef READ
  const Word peer = in_block(shared_address(&cell), (blockIdx.x + 1) % 4);
  asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(*out++) : "r"(peer));
  asm("{ .reg .pred p; mov.pred p, %%is_explicit_cluster; selp.u32 %0, 1, 0, p; }" : "=r"(*out++));
  // On an H100 the top byte of a shared address is its block's rank. The manual leaves that open, and so do we.
  *out++ = peer >> 24;
  *out++ = shared_address(&cell) >> 24;
  *out++ = __isShared(__cluster_map_shared_rank(&cell, 1)) + 2 * __isClusterShared(__cluster_map_shared_rank(&cell, 1));
}

__global__ void distributed_shared_memory(const Word* in, Word* out) {
  __shared__ Word own[32];
  __shared__ Word given[32];
  __shared__ Word total;
  const Word t = threadIdx.x;
  const Word rank = blockIdx.x % 4;
  own[t] = in[blockIdx.x * 32 + t];
  if (t == 0) total = 0;
  sync_cluster();
  Word seen = 0;
  asm volatile("ld.shared::cluster.u32 %0, [%1];"
               : "=r"(seen)
               : "r"(in_block(shared_address(own + 31 - t), rank ^ 1))
               : "memory");
  static_cast<Word*>(__cluster_map_shared_rank(given, (rank + 1) % 4))[t] = seen;
  atomicAdd(static_cast<Word*>(__cluster_map_shared_rank(&total, t % 4)), seen);
  asm volatile("red.shared::cluster.add.u32 [%0], 1;" ::"r"(in_block(shared_address(&total), 0)) : "memory");
  sync_cluster();
  out[blockIdx.x * 32 + t] = given[t] + total;
}

// Each block gets bytes from its neighbour in four ways, all counted by one barrier.
__global__ void cluster_messages(const Word* in, Word* out) {
  __shared__ __align__(16) Word source[32];
  __shared__ __align__(16) Word inbox[4][32];
  __shared__ Barrier storage[2];
  const Word t = threadIdx.x;
  const Word next = (blockIdx.x + 1) % 4;
  const Word full = shared_address(&storage[0]);
  const Word read = shared_address(&storage[1]);
  source[t] = in[blockIdx.x * 32 + t];
  inbox[1][t] = t;
  if (t == 0) {
    initialise(full, 1);
    initialise(read, 32);
    expect_bytes(full, sizeof(inbox));
  }
  fence_proxy();
  sync_cluster();
  const auto remote = [&](Word row, Word column) { return in_block(shared_address(&inbox[row][column]), next); };
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(remote(0, t)),
               "r"(source[t] + 1), "r"(in_block(full, next))
               : "memory");
  asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], %1, [%2];" ::"r"(
                   remote(1, t)),
               "r"(source[t]), "r"(in_block(full, next))
               : "memory");
  if (t == 0) {
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];" ::"r"(
                     remote(2, 0)),
                 "r"(shared_address(source)), "r"(in_block(full, next))
                 : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 32, [%2], "
        "15;" ::"r"(shared_address(&inbox[3][blockIdx.x * 8])),
        "l"(in + 1000 + blockIdx.x * 16), "r"(full)
        : "memory");
  }
  wait(full, 0);
  for (Word row = 0; row < 4; ++row) out[blockIdx.x * 128 + row * 32 + t] = inbox[row][31 - t];
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(in_block(read, next)) : "memory");
  wait(read, 0);
  sync_cluster();
}

Question cluster_registers_question() {
  Question question = program("cluster registers", cluster_registers, {.blocks = 8, .threads = 1, .cluster = 4}).make();
  question.normalise = [](std::size_t i, std::uint64_t value) { return i % 16 == 10 || i % 16 == 11 ? 0 : value; };
  return question;
}

}  // namespace

Cases asynchronous_programs() {
  return {program("cp.async", cp_async),
          program("cp.async on a barrier", cp_async_on_barrier),
          program("barrier states", barrier_states, {.threads = 1}),
          program("bulk copies", bulk_copies),
          {"cluster registers", cluster_registers_question},
          program("distributed shared memory", distributed_shared_memory, {.blocks = 8, .threads = 32, .cluster = 4}),
          program("cluster messages", cluster_messages, {.blocks = 4, .threads = 32, .cluster = 4})};
}

}  // namespace hardware
