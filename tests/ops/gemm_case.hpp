// A test of gemm is one line of text, so that any failure can be pasted back:
//
//   export HEDDLE_GEMM_CASE='70x136x40 s8 B=row,offset:1 D=f32,col beta=2 plan=64x64,splits=2'
//   gemm_test --gtest_filter='*Replay'
//
// The shape is MxNxK and comes first. The other words are:
//
//   TYPE                    of A and B, bf16 unless given; D and C follow it as in the benchmark
//   A= B= C= D=             how a matrix is stored; without C=, beta reads the old D
//   a_scale= b_scale=       the same; `scalar` makes it 1 x 1
//   micro=e8m0|e4m3         makes both of those microscales of this type, which are K-major unless they say otherwise
//   batch= alpha= beta= reduce= order= kernel= fast_fp8    as in GemmOptions
//   workspace=N             brings a dirty workspace that starts N bytes past a multiple of 256
//   plan=TEXT               replaces the planner's choice
//   arch=N                  the emulator's architecture; a GPU runs its Ampere kernel within that one's shared memory
//   sms=N                   plans as if there were N SMs
//   values=small|real       integers of -3 to 3, or numbers whose sums are inexact
//
// A storage is a list with commas: a type; `row` or `col`; offset:N elements past an aligned address; pad:N after each
// line, or pitch:N (otherwise lines are aligned, with a gap); step:N between the elements of a line; `up`, `back` and
// `reversed` for a negative row, column and batch stride; `same_rows` and `same_cols` for strides of 0; `one` for a
// batch of 1; gap:N between matrices; `interleaved` for a batch that lies inside the lines, as attention's heads do.
//
// HEDDLE_GEMM_TRACE=1 prints each line before it runs. HEDDLE_GEMM_WIDE=1 gives the emulator the GPU's cases too.
#pragma once

#include <optional>
#include <string>

#include "ops/gemm/gemm.hpp"

namespace heddle::test {

struct Storage {
  Type type = Type::bf16;
  Order order = Order::row;
  i64 offset = 0, step = 1, gap = 0;
  std::optional<i64> pad = {}, pitch = {};
  bool up = false, back = false, reversed = false, same_rows = false, same_cols = false;
  bool one = false, interleaved = false, scalar = false;
};

/// A batch of matrices within a run of elements.
struct Placement {
  MatrixView view = {};  ///< With no pointer.
  i64 first = 0;         ///< Where element (0, 0) of the first matrix is.
  i64 size = 0;

  /// An empty matrix keeps its null pointer.
  [[nodiscard]] MatrixView at(void* run) const;
};

enum class Values : std::uint8_t { exact, small, real };

struct Case {
  explicit Case(const std::string& words);

  std::string line;
  i64 m = 0, n = 0, k = 0, batch = 1;
  Placement a, b, d;
  std::optional<Placement> c, a_scale, b_scale;
  i64 scale_block = 0;  ///< Of microscales.
  GemmOptions options;  ///< With no matrices.
  std::optional<i64> workspace_offset;
  std::string plan_text;
  int arch = 90, sms = 0;
  Values values = Values::exact;

  [[nodiscard]] runtime::Device& device() const;
  [[nodiscard]] runtime::DeviceInfo planned_device() const;
  [[nodiscard]] ops::GemmProblem problem() const;
  [[nodiscard]] ops::Plan plan() const;
  /// Whether a caller would get that plan, so that the test can call as one does.
  [[nodiscard]] bool leaves_the_choice() const;
};

}  // namespace heddle::test
