// The solver and the explanations as constant expressions. nvcc and its host compiler evaluate them when this file is
// built, and NVRTC in a test.
#include "heddle/atom/names.hpp"
#include "heddle/solve/explain.hpp"
#include "heddle/solve/explain_fragments.hpp"

namespace {

using namespace heddle;

HEDDLE_HOST_DEVICE constexpr TiledMma tiled(const char* atom, const char* grid, const char* along_n = "1:0") {
  return {find_atom(atom).mma, parse_layout(grid), {Layout(), parse_layout(along_n), Layout()}};
}

HEDDLE_HOST_DEVICE constexpr Ownership halves(Operand operand, int rows, int cols) {
  return ownership(tiled("mma.m16n8k16.f32.f16.f16.f32", "(2,2,1)"), operand, rows, cols);
}

HEDDLE_HOST_DEVICE constexpr Ownership bytes(int width, const char* along_n) {
  return ownership(tiled("mma.m16n8k32.s32.s8.s8.s32", "(4,1,1)", along_n), Operand::b, width, 64);
}

HEDDLE_HOST_DEVICE constexpr Use vectors(const char* tv) {
  return accessed_by({CopyAtom::Kind::load, 16}, parse_layout(tv));
}

HEDDLE_HOST_DEVICE constexpr Use words(const char* tv) {
  return accessed_by({CopyAtom::Kind::load, 4}, parse_layout(tv));
}

static_assert(text(solve_layout(128, 64, 16, copied_with(Order::row), loaded_as(halves(Operand::a, 128, 64))).layout) ==
              "Sw<3,3,3>o(128,64):(64,1)");
static_assert(text(solve_layout(256, 96, 16, copied_with(Order::row), loaded_as(halves(Operand::a, 256, 96))).layout) ==
              "Sw<2,3,3>o(256,96):(96,1)");
static_assert(
    solve_layout(128, 160, 32, stored_from(halves(Operand::c, 128, 160)), copied_with(Order::row)).conflict_free());
static_assert(solve_layout(128, 64, 8, copied_with(Order::col), loaded_as(bytes(128, "(8,2):(2,1)"))).conflict_free());
static_assert(solve_layout(64, 64, 16, stored_from(halves(Operand::c, 64, 64)),
                           loaded_as(transpose(halves(Operand::a, 64, 64))))
                  .conflict_free());
static_assert(text(solve_layout(192, 64, 16, moved_by_tma(Order::col),
                                read_by_wgmma(tiled("wgmma.m64n96k16.f32.f16.f16", "(1,2,1)"), Operand::b))
                       .layout) == "Sw<2,3,3>o((32,6),64):((1,2048),32)");

// These have no perfect answer with one swizzle, so each search runs until its budget is spent.
static_assert(solve_layout(256, 128, 32, words("(32,1024):(1,32)"), words("(32,(32,32)):(32,(1,1024))"),
                           words("(32,1024):(1024,1)"))
                  .layout.ok());
static_assert(solve_layout(120, 160, 32, vectors("((5,3,8),(4,8,5)):((3840,40,1),(120,480,8))"),
                           words("((3,5,8),(8,20)):((40,8,120),(1,960))"), words("((5,24),160):((8,120),0)"))
                  .layout.ok());

static_assert(explain_copy(bytes(32, "1:0"), col_major(32, 64),
                           {.element_bits = 8, .demand = {CopyDemand::Method::transposed_matrix, 16}})
                  .length > 200);
static_assert(explain_mismatch(halves(Operand::c, 128, 128), coalesced(128, 128, 128, Order::row, 4)).length > 100);

}  // namespace

extern "C" __global__ void solved_offset(unsigned* out) {
  constexpr Layout layout =
      solve_layout(64, 64, 16, copied_with(Order::row), loaded_as(halves(Operand::a, 64, 64))).layout;
  constexpr auto offset = static_cast<unsigned>(layout(1, 0));
  *out = offset;
}
