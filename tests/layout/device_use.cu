// The algebra in a kernel, on values and on tags. nvcc and NVRTC must both accept this file.
#include "field_cases.hpp"
#include "tag_cases.hpp"

using namespace heddle;

template <LayoutTag Tile>
__global__ void offsets(Tile tile, i64* out) {
  const auto parts = zipped_divide(upcast<8>(tile), "<16,2>"_tiler);
  const auto column = slice(parts, "(_,3)"_tuple);
  const auto local = "(4,8):(8,1)"_layout;
  out[threadIdx.x] = column(threadIdx.x) + local(threadIdx.x);
}

// Nothing here is a constant, so the algebra itself is compiled for the device.
extern "C" __global__ void run_time_offsets(i64 rows, i64* out) {
  out[threadIdx.x] = composition(row_major(rows, 8), Layout(32, 2))(threadIdx.x);
}

using Tile = decltype(tile_to_shape("Sw<3,3,3>o(8,64):(64,1)"_layout, Ints<128, 64>{}));
template __global__ void offsets<Tile>(Tile, i64*);

#ifndef __CUDACC_RTC__
// Some faults show only in the stub that nvcc writes for a launch.
void launch(i64* out) {
  offsets<<<1, 32>>>(Tile{}, out);
  offsets<<<1, 32>>>(tile_to_shape("(8,64):(64,1)"_layout, Ints<64, 64>{}), out);
}
#endif
