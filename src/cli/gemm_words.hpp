// How the command line spells the choices in GemmOptions.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "heddle/gemm.hpp"

namespace heddle::cli {

/// One word for each enumerator, in their order.
template <class Enum>
struct Words {
  std::vector<std::string> all;

  [[nodiscard]] const std::string& of(Enum value) const { return all.at(static_cast<std::size_t>(value)); }
  /// The word must be one of them, as the parser's `choices` ensures.
  [[nodiscard]] Enum read(const std::string& word) const {
    return static_cast<Enum>(std::ranges::find(all, word) - all.begin());
  }
};

inline const Words<ShareK> share_k_words = {{"auto", "none", "sliced", "split", "stream"}};
inline const Words<SumOrder> sum_order_words = {{"repeatable", "batch-invariant", "atomic"}};
inline const Words<KernelFamily> kernel_words = {{"auto", "ampere", "hopper"}};

}  // namespace heddle::cli
