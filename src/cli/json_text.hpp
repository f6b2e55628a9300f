// Taking the output of --json as a string, without the slow header of JSON itself.
#pragma once

#include <string>

namespace heddle::cli {

/// While one exists, what this thread gives `print_json` goes here and not to standard output.
struct JsonCapture {
  JsonCapture();
  JsonCapture(const JsonCapture&) = delete;
  JsonCapture& operator=(const JsonCapture&) = delete;
  ~JsonCapture();

  std::string text;
};

}  // namespace heddle::cli
