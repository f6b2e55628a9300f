// The attention example behind a C function, for attention.py.
#include "../examples/attention.cu"

/// The tensors are dense: heads x length x 128.
extern "C" void attend_128(bf16* q, bf16* k, bf16* v, bf16* out, int heads, int length, bool causal,
                           int multiprocessors, cudaStream_t stream) {
  const auto view = [&](bf16* data) { return global_tensor(data, length, 128).batched(heads, i64{length} * 128); };
  attention<128>(view(q), view(k), view(v), view(out), causal, multiprocessors, stream);
}
