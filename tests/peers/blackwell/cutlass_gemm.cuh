// Builds one of CUTLASS's GEMMs for Blackwell, runs it on a ragged shape, and checks every element exactly.
#pragma once

#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// This one has to come after the kernels.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include "../peer.cuh"

namespace peer {

using cutlass::arch::OpClassBlockScaledTensorOp;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm100;
using cutlass::arch::Sm120;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <int... sizes>
using Shape = cute::Shape<cute::Int<sizes>...>;

// `alignment` is in elements.
template <class ElementType, class LayoutType, int elements>
struct Input {
  using Element = ElementType;
  using Layout = LayoutType;
  static constexpr int alignment = elements;
};

// Values of any width in managed memory, each one of `choices`, with a copy as floats.
template <class T>
struct Values {
  Values(int size, const std::vector<float>& choices) : bytes(size * sizeof(T), 0, 0), floats(size) {
    static std::minstd_rand random(2);
    for (int index = 0; index < size; ++index) set(index, choices[random() % choices.size()]);
  }
  void set(int index, float value) { cute::recast_ptr<T>(bytes.begin())[index] = T(floats[index] = value); }
  T* data() const { return reinterpret_cast<T*>(bytes.begin()); }

  Array<unsigned char> bytes;
  std::vector<float> floats;
};

inline const std::vector<float> small_integers{-3, -2, -1, 0, 1, 2, 3, 4}, small_scales{0.5F, 1, 2};

// The stride of a matrix of `rows` by `k` with no padding. CUTLASS makes the contiguous dimension's a constant.
template <class Stride>
Stride packed_stride(int rows, int k) {
  Stride stride{};
  if constexpr (cute::is_static_v<std::remove_cvref_t<decltype(cute::get<1>(stride))>>) {
    cute::get<0>(stride) = k;
  } else {
    cute::get<1>(stride) = rows;
  }
  return stride;
}

template <class Arch, class Class, class A, class B, class Tile, class Cluster,
          class Schedule = cutlass::gemm::collective::KernelScheduleAuto, class Sum = float,
          class EpilogueSchedule = cutlass::epilogue::collective::EpilogueScheduleAuto, class Scheduler = void>
struct Blackwell {
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Arch, Class, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, Sum, float, void, RowMajor, 4, float,
      RowMajor, 4, EpilogueSchedule>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, Class, typename A::Element, typename A::Layout, A::alignment, typename B::Element, typename B::Layout,
      B::alignment, Sum, Tile, Cluster, cutlass::gemm::collective::StageCount<2>, Schedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue, Scheduler>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

  static bool launch(const typename Gemm::Arguments& arguments, void* workspace) {
    return Gemm().run(arguments, workspace) == cutlass::Status::kSuccess;
  }

  // `a` and `b` give the value at a row and a position along K.
  template <class Launcher = Blackwell, class Left, class Right>
  static void run(const char* name, int m, int n, int k, const typename Mainloop::Arguments& inputs, Left a, Right b) {
    const Array<float> d(m * n, 99, 99);
    typename Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, 1}, inputs, {{}, nullptr, {}, d.begin(), {n, {}, 0}}};
    if constexpr (!std::is_void_v<Scheduler>)
      arguments.scheduler.decomposition_mode = cutlass::gemm::kernel::detail::DecompositionMode::StreamK;
    const Array<char> workspace(static_cast<int>(Gemm::get_workspace_size(arguments)) + 1, -128, 127);
    bool right = Gemm::can_implement(arguments) == cutlass::Status::kSuccess &&
                 Launcher::launch(arguments, workspace.begin()) && cudaDeviceSynchronize() == cudaSuccess;
    std::vector<float> rows, columns;
    for (int at = 0; at < m * k; ++at) rows.push_back(a(at / k, at % k));
    for (int at = 0; at < n * k; ++at) columns.push_back(b(at / k, at % k));
    for (int at = 0; right && at < m * n; ++at) {
      const float *row = rows.data() + at / n * k, *column = columns.data() + at % n * k;
      float sum = 0;
      for (int step = 0; step < k; ++step) sum += row[step] * column[step];
      right = d[at] == sum;
    }
    expect(name, right);
  }

  template <class Launcher = Blackwell>
  static void test(const char* name, int m, int n, int k) {
    const Values<typename Kernel::ElementA> a(m * k, small_integers);
    const Values<typename Kernel::ElementB> b(n * k, small_integers);
    const auto a_stride = packed_stride<typename Kernel::StrideA>(m, k);
    const auto b_stride = packed_stride<typename Kernel::StrideB>(n, k);
    const auto reader = [](const auto& values, auto stride) {
      return [&values, stride](int row, int step) {
        return values.floats[row * cute::get<0>(stride) + step * cute::get<1>(stride)];
      };
    };
    if constexpr (std::is_same_v<Class, OpClassBlockScaledTensorOp>) {
      using Scale = typename A::Element::ScaleFactorType;
      using Config = typename Mainloop::Sm1xxBlkScaledConfig;
      const auto a_layout = Config::tile_atom_to_shape_SFA(cute::make_shape(m, n, k, 1));
      const auto b_layout = Config::tile_atom_to_shape_SFB(cute::make_shape(m, n, k, 1));
      const Values<Scale> a_scales(cute::cosize(a_layout), small_scales),
          b_scales(cute::cosize(b_layout), small_scales);
      const auto scaled = [](auto read, const auto& scales, auto layout) {
        return [=, &scales](int row, int step) { return read(row, step) * scales.floats[layout(row, step, 0)]; };
      };
      run<Launcher>(name, m, n, k,
                    {a.data(), a_stride, b.data(), b_stride, a_scales.data(), a_layout, b_scales.data(), b_layout},
                    scaled(reader(a, a_stride), a_scales, a_layout), scaled(reader(b, b_stride), b_scales, b_layout));
    } else {
      run<Launcher>(name, m, n, k, {a.data(), a_stride, b.data(), b_stride}, reader(a, a_stride), reader(b, b_stride));
    }
  }
};

}  // namespace peer
