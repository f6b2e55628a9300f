// Making a CUDA program, from its source or already built, ready to run against the stand-in runtime.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace heddle::cli {

struct BuiltProgram {
  std::filesystem::path file;
  std::filesystem::path folder;          ///< The temporary one, which has the stand-in.
  std::filesystem::path headers;         ///< Where heddle's headers were put for it.
  int arch = 0;                          ///< The device to emulate, such as 80 or 100.
  std::vector<std::string> variables{};  ///< NAME=VALUE, with which it loads the stand-in.
};

/// Compiles a source file, and takes an executable as it is. `flags` are the user's for nvcc, and `arch`, if not empty,
/// overrides the architecture in them. nvcc's messages go to standard error. Throws if the program does not compile,
/// or cannot start.
BuiltProgram build_for_emulator(const std::filesystem::path& source, const std::vector<std::string>& flags,
                                const std::string& arch, const std::filesystem::path& folder);

}  // namespace heddle::cli
