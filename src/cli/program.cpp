// The heddle program: hands the command line to a registered command, and turns its failure into one message.
#include "cli/program.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <new>
#include <sstream>

#include "cli/command.hpp"
#include "cli/option_names.hpp"

namespace heddle::cli {
namespace {

std::string join(const std::vector<std::string>& words, const std::string& separator) {
  std::string joined;
  for (const std::string& word : words) joined += (joined.empty() ? "" : separator) + word;
  return joined;
}

std::string indented(const std::string& lines) {
  std::string result;
  std::istringstream in(lines);
  for (std::string line; std::getline(in, line);) result += "\n  " + line;
  return result;
}

void store(const Argument& argument, const std::string& text) {
  const std::string name = argument.names.substr(argument.names.rfind(',') + 1);
  const auto choice = std::ranges::find_if(
      argument.allowed, [&](const std::string& allowed) { return strcasecmp(allowed.c_str(), text.c_str()) == 0; });
  if (!argument.allowed.empty() && choice == argument.allowed.end()) {
    throw Error(name + ": '" + text + "' is not one of " + join(argument.allowed, ", "));
  }
  try {
    argument.store(argument.allowed.empty() ? text : *choice);
  } catch (const Error& error) {
    throw Error(name + ": " + error.what());
  }
}

void declare(CLI::App& app, const Argument& argument) {
  if (argument.is_flag) {
    app.add_flag_callback(argument.names, [&argument] { argument.store({}); }, argument.help);
    return;
  }
  const CLI::callback_t store_all = [&argument](const CLI::results_t& texts) {
    for (const std::string& text : texts) store(argument, text);
    return true;
  };
  CLI::Option* option = app.add_option(argument.names, store_all, argument.help)->required(argument.is_required);
  option->type_name(argument.value_name.empty() ? join(argument.allowed, "|") : argument.value_name);
  if (argument.is_repeatable) option->take_all();
  if (argument.is_repeatable && option->get_positional()) option->expected(1, -1)->allow_extra_args();
}

Status run(const Command& command, std::vector<std::string> words) {
  Arguments arguments;
  const std::function<Status()> action = command.prepare(arguments);
  if (const auto mark = std::ranges::find(words, "--"); arguments.trailing != nullptr && mark != words.end()) {
    arguments.trailing->assign(mark + 1, words.end());
    words.erase(mark, words.end());
  }

  const Help& help = command.help;
  CLI::App app(help.summary, std::string("heddle ") + help.name);
  app.get_formatter()->column_width(32);
  const std::string details = *help.details == '\0' ? "" : std::string(help.details) + "\n\n";
  app.footer(details + "Examples:" + indented(help.examples));
  for (const Argument& argument : arguments.all) declare(app, argument);
  try {
    std::ranges::reverse(words);  // The parser takes them from the back.
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    std::fputs(app.help().c_str(), stdout);
    return Status::success;
  } catch (const CLI::ParseError& error) {
    throw Error(std::string(error.what()) + " (see heddle " + help.name + " --help)");
  }
  return action();
}

bool is_listed(const Command& command) { return std::strchr(command.help.name, ' ') == nullptr; }

/// The form such as `tune chain` that the words start with, if any. `heddle tune chain` with no operand after it has
/// always meant a suite in a file of that name, and still does if the file exists.
const Command* two_word_command(const std::vector<std::string>& words) {
  if (words.size() < 2) return nullptr;
  const auto found = std::ranges::find(commands(), words[0] + " " + words[1],
                                       [](const Command& command) { return command.help.name; });
  if (found == commands().end()) return nullptr;
  std::error_code absent;
  const bool has_operand = words.size() > 2 && !words[2].starts_with('-');
  return has_operand || !std::filesystem::is_regular_file(words[1], absent) ? &*found : nullptr;
}

void print_overview() {
  std::puts("Tensor-core kernels that derive their own data movement.\n\nUsage: heddle COMMAND [OPTIONS]\n\nCommands:");
  for (const Command& command : commands()) {
    if (is_listed(command)) std::printf("  %-11s%s\n", command.help.name, command.help.summary);
  }
  std::puts("\nExamples:");
  for (const Command& command : commands()) {
    if (!is_listed(command)) continue;
    std::printf("  %.*s\n", static_cast<int>(std::strcspn(command.help.examples, "\n")), command.help.examples);
  }
  std::puts(
      "\n`heddle COMMAND --help` describes a command, and `heddle --version` gives the version.\n"
      "Exit status: 0 success, 1 a fault or a wrong result, 2 bad input.");
}

Status dispatch(std::vector<std::string> words) {
  std::ranges::sort(commands(), {}, [](const Command& command) { return std::string(command.help.name); });
  if (words.size() > 1 && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  if (!words.empty() && (words[0] == "--help" || words[0] == "-h" || words[0] == "help")) {
    print_overview();
    return Status::success;
  }
  if (!words.empty() && words[0] == "--version") {
    std::puts("heddle " HEDDLE_VERSION);
    return Status::success;
  }
  if (const Command* const command = two_word_command(words)) return run(*command, {words.begin() + 2, words.end()});
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (!is_listed(command)) continue;
    if (!words.empty() && words[0] == command.help.name) return run(command, {words.begin() + 1, words.end()});
    names.emplace_back(command.help.name);
  }
  const std::string problem = words.empty() ? "a command is needed" : "there is no command '" + words[0] + "'";
  throw Error(problem + "; choose from " + join(names, ", ") + " (see heddle --help)");
}

/// A missing GPU or a full memory says nothing about the kernel under test, so it has the status of bad input.
Status status_for(ErrorKind kind) { return kind == ErrorKind::kernel_fault ? Status::fault : Status::bad_input; }

Status report(const char* message, Status status = Status::bad_input) {
  std::fflush(stdout);
  std::fprintf(stderr, "heddle: error: %s\n", message);
  return status;
}

}  // namespace

Status reporting_failure(const std::function<Status()>& action) {
  try {
    const Status status = action();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) return report("cannot write to standard output");
    return status;
  } catch (const Error& error) {
    return report(analysis::describe(error, option_spelling).c_str(), status_for(error.kind()));
  } catch (const std::bad_alloc&) {
    return report("out of host memory");
  } catch (const std::exception& error) {
    return report(error.what());
  }
}

Status run_program(std::vector<std::string> words) {
  return reporting_failure([&] { return dispatch(std::move(words)); });
}

}  // namespace heddle::cli
