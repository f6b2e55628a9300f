// Values as the C++ that spells them, for the source of a kernel.
#pragma once

#include "ops/gemm_plan.hpp"

namespace heddle::ops {

inline constexpr const char* using_namespaces = "using namespace heddle;\nusing namespace heddle::detail;\n";

/// The name of an enumerator.
template <class Enum>
const char* pick(Enum value, std::initializer_list<const char*> names) {
  return names.begin()[static_cast<int>(value)];
}

inline const char* spell(Order order) { return pick(order, {"Order::row", "Order::col", "Order::any"}); }
inline std::string spell(Type type) { return std::string("Type::") + name(type); }
std::string spell(const GemmForm& form);

/// The kernel that copies two operands, of which one may stay where it is.
runtime::KernelSource repack_source(const Repacking& first, const Repacking& second);

}  // namespace heddle::ops
