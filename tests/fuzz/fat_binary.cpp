// The images of a fat binary, which `heddle check` finds in a user's program. No read leaves the binary.
#include "emulator/cudart/fat_binary.hpp"

#include <cstdint>
#include <cstring>
#include <vector>

#include "emulator/emulator.hpp"
#include "fuzz.hpp"

namespace heddle::fuzz {

bool fat_binary(std::string_view bytes) {
  // The reader is given an address alone, and so must trust the size in this header.
  const std::uint64_t header[] = {0x0010'0001'ba55'ed50, bytes.size()};
  std::vector<char> binary(sizeof header + bytes.size());
  std::memcpy(binary.data(), header, sizeof header);
  bytes.copy(binary.data() + sizeof header, bytes.size());
  std::string ptx;
  if (!accepts<emulator::Error>([&] { ptx = cudart::ptx_in(binary.data(), 90); })) return false;
  require(ptx.ends_with('\n') && ptx.find('\0') == std::string::npos, "PTX is text");
  return true;
}

}  // namespace heddle::fuzz
