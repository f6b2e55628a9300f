// News of long work, on standard error.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

namespace heddle::cli {

/// On a terminal, one line that is rewritten and then erased. In a log, a line each time.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  [[nodiscard]] bool on_terminal() const { return terminal_; }

  void show(const std::string& news) {
    std::fflush(stdout);
    std::fprintf(stderr, terminal_ ? "\r\033[K%s" : "%s\n", news.c_str());
    showing_ = terminal_;
  }

  void clear() {
    if (showing_) std::fputs("\r\033[K", stderr);
    showing_ = false;
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool showing_ = false;
};

}  // namespace heddle::cli
