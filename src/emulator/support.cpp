// The one copy of fmt's formatter in the emulator.
#define FMT_HEADER_ONLY
#include "emulator/support.hpp"

#include <fmt/format.h>

namespace heddle::emulator::detail {

std::string vtext(fmt::string_view format, fmt::format_args args) { return fmt::vformat(format, args); }

}  // namespace heddle::emulator::detail
