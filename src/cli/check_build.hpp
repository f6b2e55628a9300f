// Building a CUDA program against the stand-in runtime.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::cli {

struct BuiltProgram {
  std::filesystem::path file;     ///< The libraries that it needs lie beside it.
  std::filesystem::path headers;  ///< Where heddle's headers were put for it.
  int arch = 0;                   ///< The device to emulate: 80, 86, 89 or 90.
};

/// `flags` are the user's for nvcc, and `arch`, if not empty, overrides the architecture in them. nvcc's messages go
/// to standard error. Throws if the program does not compile, or calls something that the stand-in lacks.
BuiltProgram build_for_emulator(const std::filesystem::path& source, const std::vector<std::string>& flags,
                                const std::string& arch, const std::filesystem::path& folder);

/// The bytes of the stand-in's shared library. Empty if heddle was built without the toolkit's headers.
std::string_view stand_in_library();

}  // namespace heddle::cli
