// Conversions, against the definitions of the formats and the host's own float.
#include "harness/numbers.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <limits>

namespace heddle::harness {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

TEST(Numbers, KnownValues) {
  const struct {
    Type type;
    u64 stored;
    double value;
  } cases[] = {{Type::f16, 0x3c00, 1},
               {Type::f16, 0x7bff, 65504},
               {Type::f16, 0x0001, 0x1p-24},
               {Type::f16, 0xfc00, -infinity},
               {Type::bf16, 0xc049, -3.140625},
               {Type::bf16, 0x0001, 0x1p-133},
               {Type::e4m3, 0x7e, 448},
               {Type::e4m3, 0x01, 0x1p-9},
               {Type::e5m2, 0x7b, 57344},
               {Type::e5m2, 0x7c, infinity},
               {Type::tf32, 0x3f802000, 1 + 0x1p-10},
               {Type::s8, 0x80, -128},
               {Type::u8, 0xff, 255},
               {Type::s32, 0xffffffff, -1},
               {Type::f64, 0x4000000000000000, 2}};
  for (const auto& [type, stored, value] : cases) {
    EXPECT_EQ(decode(type, stored), value) << name(type);
    EXPECT_EQ(encode(type, value), stored) << name(type);
  }
  EXPECT_TRUE(std::isnan(decode(Type::e4m3, 0xff)));
  EXPECT_TRUE(std::isnan(decode(Type::f16, 0x7c01)));
  EXPECT_TRUE(std::isnan(decode(Type::bf16, encode(Type::bf16, std::nan("")))));
  EXPECT_TRUE(std::isnan(decode(Type::e4m3, encode(Type::e4m3, 1e6))));
  EXPECT_EQ(encode(Type::f16, 65519.9), 0x7bffU);
  EXPECT_EQ(encode(Type::f16, 65520), 0x7c00U);
  EXPECT_EQ(encode(Type::s8, 300), 0x7fU);
  EXPECT_EQ(encode(Type::u8, -3), 0U);
}

TEST(Numbers, EveryGapRoundsToNearestEven) {
  for (const Type type : {Type::f16, Type::bf16, Type::e4m3, Type::e5m2}) {
    for (u64 low = 0; low + 1 < format_of(type).overflow_code(); ++low) {
      const double middle = (decode(type, low) + decode(type, low + 1)) / 2;
      ASSERT_EQ(encode(type, decode(type, low)), low);
      ASSERT_EQ(encode(type, std::nextafter(middle, 0)), low);
      ASSERT_EQ(encode(type, middle), low + low % 2);
      ASSERT_EQ(encode(type, -std::nextafter(middle, infinity)), (low + 1) | format_of(type).sign());
    }
  }
}

TEST(Numbers, AgreeWithTheHostsFloat) {
  for (u64 i = 0; i < 100000; ++i) {
    const double value =
        std::ldexp(static_cast<double>(static_cast<i64>(scramble(i))), static_cast<int>(i % 290) - 225);
    const auto rounded = static_cast<float>(value);
    ASSERT_EQ(encode(Type::f32, value), std::bit_cast<u32>(rounded)) << value;
    ASSERT_EQ(decode(Type::f32, std::bit_cast<u32>(rounded)), rounded);
  }
}

TEST(Numbers, RandomElementsAreStandardNormal) {
  constexpr int count = 100000;
  double sum = 0;
  double squares = 0;
  double with_other_seed = 0;
  double within_one = 0;
  for (int i = 0; i < count; ++i) {
    const double x = decode(Type::f32, random_element(Type::f32, 1, i));
    sum += x;
    squares += x * x;
    with_other_seed += x * decode(Type::f32, random_element(Type::f32, 2, i));
    within_one += std::abs(x) < 1 ? 1 : 0;
  }
  EXPECT_NEAR(sum / count, 0, 0.02);
  EXPECT_NEAR(squares / count, 1, 0.02);
  EXPECT_NEAR(with_other_seed / count, 0, 0.02);
  EXPECT_NEAR(within_one / count, 0.6827, 0.01);
}

}  // namespace
}  // namespace heddle::harness
