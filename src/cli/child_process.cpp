#include "cli/child_process.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>

#include "cli/program.hpp"
#include "heddle/layout/error.hpp"

namespace heddle::cli {
namespace {

/// A process that is stuck inside the driver may not end even when it is killed.
constexpr int seconds_to_die = 10;

[[noreturn]] void fail_to_start() {
  throw Error(std::string("cannot start a child process: ") + std::strerror(errno), ErrorKind::environment);
}

/// One of the child's streams. Unlike a pipe it never fills up, and unlike a file it is never left behind.
class CapturedStream {
 public:
  CapturedStream() : descriptor_(memfd_create("heddle-child", MFD_CLOEXEC)) {
    if (descriptor_ < 0) fail_to_start();
  }
  CapturedStream(const CapturedStream&) = delete;
  CapturedStream& operator=(const CapturedStream&) = delete;
  ~CapturedStream() { close(descriptor_); }

  void replace(int standard) const { dup2(descriptor_, standard); }

  /// The first mebibyte.
  [[nodiscard]] std::string text() const {
    std::string bytes(std::size_t{1} << 20, '\0');
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), 0);
    return bytes.substr(0, count < 0 ? 0 : static_cast<std::size_t>(count));
  }

 private:
  int descriptor_;
};

// It counts its sleeps and does not read the clock, so that time spent suspended by Ctrl-Z is not taken for a hang.
std::optional<checker::Exit> wait_at_most(pid_t child, int seconds) {
  constexpr std::chrono::milliseconds pause(10);
  for (std::chrono::milliseconds slept(0); slept < std::chrono::seconds(seconds); slept += pause) {
    if (int status = 0; waitpid(child, &status, WNOHANG) == child)
      return WIFSIGNALED(status) ? checker::Exit{.signal = WTERMSIG(status)} : checker::Exit{WEXITSTATUS(status)};
    std::this_thread::sleep_for(pause);
  }
  return std::nullopt;
}

}  // namespace

ChildResult run_in_child(const std::function<Status()>& action, int most_seconds) {
  const CapturedStream output, errors;
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, as a launcher may leave it, the child's status would be lost.
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail_to_start();
  if (child == 0) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(static_cast<int>(Status::bad_input));
    output.replace(STDOUT_FILENO);
    errors.replace(STDERR_FILENO);
    _exit(static_cast<int>(reporting_failure(action)));
  }
  const std::optional<checker::Exit> exit = wait_at_most(child, most_seconds);
  if (!exit) {
    kill(child, SIGKILL);
    wait_at_most(child, seconds_to_die);
  }
  return {exit.value_or(checker::Exit{}), !exit, output.text(), errors.text()};
}

}  // namespace heddle::cli
