// The functions that an expression can call, and the ways to put values together.
#pragma once

#include "cli/eval_expression.hpp"

namespace heddle::eval {

using Values = std::vector<Value>;

bool is_function(std::string_view name);
/// The function whose name is nearest to this one, or nothing if none is near.
std::string_view nearest_function(std::string_view name);
/// Throws `Error`, naming the call, if there is no result.
Value call(std::string_view name, const Values& arguments);

/// Throws the refusal that the value holds, if any.
Value accepted(Value value);
i64 to_integer(const Value& value);

/// A tuple if all are integers, `_` or tuples, and otherwise a tiler.
Value join(const Values& entries);
Tiler join_as_tiler(const Values& entries);
/// `outer o inner`, where an integer on the left moves the origin.
Value compose(const Value& outer, const Value& inner);

}  // namespace heddle::eval
