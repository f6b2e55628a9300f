// Finding NVIDIA's libraries and programs at run time, in a toolkit or in NVIDIA's Python wheels.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace heddle::runtime {

/// Folders laid out like a toolkit (bin, include, lib or lib64) that exist here, most preferred first: $CUDA_HOME and
/// $CUDA_PATH, a .deps folder above this binary, that of the nvcc on $PATH, /usr/local/cuda, and Python's wheels.
std::vector<std::filesystem::path> toolkit_folders();

/// $HEDDLE_NVCC, or the first nvcc of those folders. Throws, saying how to get one.
std::filesystem::path find_nvcc();

/// The names of a toolkit's library for CUDA 13 and 12, with the one that suits the installed driver first.
std::vector<std::string> cuda_file_names(const std::string& stem);

struct LibrarySearch {
  const char* title;                    ///< For messages: "NVRTC".
  const char* variable;                 ///< The environment variable that names the file outright.
  std::vector<std::string> file_names;  ///< Most preferred first.
  const char* remedy;                   ///< Ends the message if the search fails.
  bool in_toolkit = true;               ///< The driver is not: a toolkit has only a stub of it.
  /// Why a library that has loaded will not do, in words that follow its name, or nothing. The search then goes on.
  std::string (*objection)(void* handle) = nullptr;
};

/// A shared library, which stays loaded until the process ends.
class Library {
 public:
  explicit Library(const LibrarySearch& search);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Throws if the library is too old to have the function.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
  }

 private:
  [[nodiscard]] void* find(const char* symbol) const;

  const char* title_;
  void* handle_ = nullptr;
  std::filesystem::path path_;
};

}  // namespace heddle::runtime
