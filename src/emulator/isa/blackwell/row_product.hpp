// The arithmetic of tcgen05.mma and of sm_120's narrow and block-scaled mma, one row of D at a time.
//
// It works in doubles, since a scaled element may lie outside the range of a float.
#pragma once

#include <span>

#include "emulator/isa/blackwell/element.hpp"

namespace heddle::emulator::detail {

// Rows of A, or columns of B. Each has `depth` elements along K.
class Factor {
 public:
  Factor(Element element, U32 count, U32 depth)
      : element_(element), count_(count), depth_(depth), values_(std::size_t{count} * depth), units_(values_.size()) {}

  void set(U32 index, U32 k, U32 bits) {
    const double value = values_[at(index, k)] = value_of(bits, element_);
    units_[at(index, k)] = leading_unit(value, element_);
  }
  // Splits one row or column into `blocks` equal runs, and multiplies each by its byte of `scales`, the lowest first.
  void scale(U32 index, U32 scales, U32 blocks, Element type);

  [[nodiscard]] Element element() const { return element_; }
  [[nodiscard]] U32 depth() const { return depth_; }
  // The same position of the next row or column follows each of these.
  [[nodiscard]] const double* value(U32 index, U32 k) const { return &values_[at(index, k)]; }
  [[nodiscard]] const double* unit(U32 index, U32 k) const { return &units_[at(index, k)]; }

 private:
  [[nodiscard]] std::size_t at(U32 index, U32 k) const { return std::size_t{k} * count_ + index; }

  Element element_;
  U32 count_, depth_;
  std::vector<double> values_, units_;
};

struct RowProduct {
  Type d = Type::f32;      // or f16, in the low half of a word, or s32
  double input_scale = 1;  // of D; 0 ignores it, whatever it holds
  bool negate = false, saturate = false;
  U32 row = 0, first_column = 0;
  std::span<const U8> positions{};  // for a sparse A, the position along B's K that each element meets
};

// Adds a row of A times B to `sums`, which has a multiple of four columns.
void multiply_row(const RowProduct& product, const Factor& a, const Factor& b, std::span<U32> sums);

}  // namespace heddle::emulator::detail
