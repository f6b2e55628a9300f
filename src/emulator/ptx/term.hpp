// Parses operands and constant expressions.
#pragma once

#include "emulator/ptx/lexer.hpp"
#include "emulator/ptx/syntax.hpp"

namespace heddle::emulator::detail {

// Fails if a list of these things is past the limit.
void require_short(const Lexer& lexer, std::size_t length, std::string_view things);

Term parse_number(Lexer& lexer);    // one literal
U64 parse_integer(Lexer& lexer);    // one integer literal
Term parse_constant(Lexer& lexer);  // an expression
// Parentheses hold a list in a call and an expression elsewhere.
Term parse_term(Lexer& lexer, bool in_call, int depth = 0);

}  // namespace heddle::emulator::detail
