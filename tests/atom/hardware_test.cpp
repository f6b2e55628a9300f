// TMA boxes and wgmma descriptors, held to how the PTX manual says that the hardware forms addresses.
#include <gtest/gtest.h>

#include "heddle/atom/names.hpp"
#include "heddle/atom/tma.hpp"
#include "heddle/atom/wgmma_descriptor.hpp"
#include "support.hpp"

namespace heddle {
namespace {

testing::AssertionResult says(const Refusal& why, const char* words) {
  return test::contains(text(why).c_str(), words);
}

/// The hardware XORs the number of a 16-byte piece with that of its 128-byte row.
i64 swizzled_byte(i64 address, int line_bytes) { return address ^ (address / 128 % (line_bytes / 16) * 16); }

void expect_boxes_fill(const Layout& layout, const TmaBox& box, int bytes) {
  const auto at = [&](i64 along, i64 across) {
    return bytes * (box.order == Order::col ? layout(along, across) : layout(across, along));
  };
  const i64 inner = size(mode(layout, box.order == Order::col ? 0 : 1));
  for (i64 across = 0; across < size(layout) / inner; across += 3) {
    for (i64 along = 0; along < inner; along += 5) {
      const i64 start = at(along - along % box.inner, across - across % box.outer);
      const i64 within = (along % box.inner + across % box.outer * box.inner) * bytes;
      ASSERT_EQ(start % 128, 0);
      ASSERT_EQ(at(along, across), swizzled_byte(start + within, std::max(box.swizzle_bytes, 16)));
    }
  }
}

TEST(TmaBox, PutsEveryElementWhereTheLayoutHasIt) {
  for (const int bits : {8, 16, 32, 64}) {
    for (const auto& [rows, cols] : {std::pair{64, 64}, {128, 48}, {320, 96}, {16, 192}}) {
      for (const int line : {16, 32, 64, 128}) {
        for (const Order order : {Order::row, Order::col}) {
          const Layout layout = hardware_layout(rows, cols, bits, order, line);
          SCOPED_TRACE(text(layout, " of ", bits, " bits").c_str());
          const auto [box, refusal] = tma_box(layout, bits);
          ASSERT_FALSE(refusal) << text(refusal).c_str();
          EXPECT_EQ(box.order, order);
          EXPECT_FALSE(detail::check_box(tensor_map_spec(box, nullptr, bits, rows, cols, 1024)));
          expect_boxes_fill(layout, box, bits / 8);
        }
      }
    }
  }
  EXPECT_EQ(tma_box(hardware_layout(128, 64, 16, Order::row), 16, 2).box, (TmaBox{Order::row, 64, 64, 128}));
  EXPECT_EQ(tma_box(row_major(32, 512), 16).box, (TmaBox{Order::row, 256, 1, 0}));
}

TEST(TmaBox, RefusesLayoutsThatTheEngineCannotWrite) {
  EXPECT_TRUE(says(tma_box(parse_layout("Sw<3,3,4>o(64,128):(128,1)"), 16).refusal, "Sw<B,3,3>"));
  EXPECT_TRUE(says(tma_box(parse_layout("(64,64):(72,1)"), 16).refusal, "128-byte boundaries"));
  EXPECT_TRUE(says(tma_box(row_major(64, 4), 16).refusal, "16 adjacent bytes"));
  EXPECT_TRUE(says(tma_box(row_major(64, 64), 4).refusal, "whole bytes"));
}

TEST(TensorMap, NamesTheRuleThatIsBroken) {
  alignas(16) const char data[32] = {};
  const auto spec = [&](int inner, int outer, i64 pitch, int offset = 0) {
    return check(tensor_map_spec({Order::row, inner, outer}, data + offset, 16, 64, 96, pitch));
  };
  EXPECT_FALSE(spec(64, 64, 104));
  EXPECT_TRUE(says(spec(64, 64, 100), "multiples of 16 bytes, from 0 to below 2^40, not 200"));
  EXPECT_TRUE(says(spec(64, 64, 104, 2), "16-byte-aligned base"));
  EXPECT_TRUE(says(spec(64, 0, 104), "1 to 256, not 0"));
  EXPECT_TRUE(says(spec(64, 257, 104), "1 to 256, not 257"));
  EXPECT_TRUE(says(spec(12, 64, 104), "multiple of 16 bytes, not 24"));

  TensorMapSpec images{data, 2, 4, {8, 3, 3, 1}, {0, 16, 48, 144}, {8, 64}};
  images.im2col = true;
  images.upper_corner[1] = -2;
  EXPECT_FALSE(check(images));
  images.upper_corner[1] = -3;
  EXPECT_TRUE(says(check(images), "no window on an axis of 3 pixels"));
  images.steps[3] = 9;
  EXPECT_TRUE(says(check(images), "steps go from 1 to 8, not 9"));
}

struct Fields {
  i64 leading = 0;
  i64 stride = 0;
  i64 mode = 0;

  bool operator==(const Fields&) const = default;
};

Fields fields_of(u64 descriptor) {
  return {static_cast<i64>(descriptor >> 16 & 0x3fff), static_cast<i64>(descriptor >> 32 & 0x3fff),
          static_cast<i64>(descriptor >> 62)};
}

TEST(WgmmaDescriptor, MatchesTheManualsExamples) {
  const auto fields = [](const char* atom, const char* layout) {
    const WgmmaOperand operand = wgmma_operand({find_atom(atom).mma}, Operand::b, parse_layout(layout));
    EXPECT_FALSE(operand.refusal) << text(operand.refusal).c_str();
    return fields_of(operand.descriptor);
  };
  EXPECT_EQ(fields("wgmma.m64n16k8.f32.tf32.tf32", "((8,2),(4,4)):((4,32),(1,64))"), (Fields{16, 8, 0}));
  // The manual's second example has 16 columns in lines that hold 8. One instruction reads the first 8.
  EXPECT_EQ(fields("wgmma.m64n16k8.f32.tf32.tf32", "Sw<1,2,3>o((8,2),(4,2)):((8,64),(1,4))"), (Fields{1, 16, 3}));
  EXPECT_EQ(fields("wgmma.m64n16k16.f32.bf16.bf16", "((8,1,2),(8,2)):((1,8,64),(8,128))"), (Fields{16, 8, 0}));
  EXPECT_EQ(fields("wgmma.m64n32k16.f32.bf16.bf16", "Sw<1,3,3>o((8,2,2),(8,2)):((1,8,128),(16,256))"),
            (Fields{16, 32, 3}));
  EXPECT_EQ(fields("wgmma.m64n64k16.f32.bf16.bf16", "Sw<2,3,3>o((8,4,2),(8,2)):((1,8,256),(32,512))"),
            (Fields{32, 64, 2}));
}

/// The manual's canonical layouts, in bytes.
i64 byte_read(const WgmmaOperand& operand, i64 start, i64 row, i64 k, i64 bytes) {
  const Fields fields = fields_of(operand.descriptor);
  const i64 leading = 16 * fields.leading;
  const i64 stride = 16 * fields.stride;
  const int line = fields.mode == 0 ? 16 : 256 >> fields.mode;
  i64 offset = row % 8 * line + row / 8 * stride + (line == 16 ? k * bytes % 16 + k * bytes / 16 * leading : k * bytes);
  if (operand.transposed) {
    offset = row * bytes % line + row * bytes / line * (line == 16 ? stride : leading) + k % 8 * line +
             k / 8 * (line == 16 ? leading : stride);
  }
  return swizzled_byte(start * bytes + offset, line);
}

void expect_reads_match(const TiledMma& mma, const Layout& layout, const WgmmaOperand& operand, i64 bytes) {
  for (i64 row = 0; row < size(mode(layout, 0)); row += 3) {
    for (i64 k = 0; k < size(mode(layout, 1)); k += 5) {
      const i64 part = row / mma.atom.n;
      const i64 start = operand.threads(128 * (part % 2)) + operand.steps(part / 2, k / mma.atom.k);
      ASSERT_EQ(byte_read(operand, start, row % mma.atom.n, k % mma.atom.k, bytes), layout(row, k) * bytes);
    }
  }
}

TEST(WgmmaDescriptor, LeadsTheHardwareToEveryElement) {
  int accepted = 0;
  for (const Type type : {Type::bf16, Type::tf32, Type::e4m3}) {
    for (const int n : {8, 16, 24, 32, 48, 96, 128}) {
      const TiledMma mma{{MmaAtom::Kind::wgmma, 64, n, 256 / bits(type), Type::f32, type, type}, col_major(1, 2, 1)};
      for (const int line : {16, 32, 64, 128}) {
        for (const Order order : {Order::row, Order::col}) {
          const Layout layout = hardware_layout(4 * n, 8 * mma.atom.k, bits(type), order, line);
          SCOPED_TRACE(text(mma.atom, ' ', layout).c_str());
          const WgmmaOperand operand = wgmma_operand(mma, Operand::b, layout);
          const bool must_work = order == Order::row || (type == Type::bf16 && 2 * n % line == 0);
          EXPECT_TRUE(!operand.refusal || !must_work) << text(operand.refusal).c_str();
          if (operand.refusal) continue;
          ++accepted;
          expect_reads_match(mma, layout, operand, bits(type) / 8);
        }
      }
    }
  }
  EXPECT_GE(accepted, 100);
}

TEST(WgmmaDescriptor, RefusesWhatNoDescriptorSays) {
  const TiledMma halves{find_atom("wgmma.m64n96k16.f32.f16.f16").mma, col_major(1, 2, 1)};
  EXPECT_TRUE(says(wgmma_operand(halves, Operand::b, hardware_layout(192, 64, 16, Order::col)).refusal, "narrower"));
  EXPECT_TRUE(says(wgmma_operand(halves, Operand::b, row_major(192, 64)).refusal, "blocks of 8 lines"));
  const TiledMma bytes{find_atom("wgmma.m64n64k32.s32.s8.s8").mma};
  EXPECT_TRUE(says(wgmma_operand(bytes, Operand::b, hardware_layout(64, 64, 8, Order::col)).refusal, "K contiguous"));
}

}  // namespace
}  // namespace heddle
