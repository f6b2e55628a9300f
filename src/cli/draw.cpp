// heddle draw: a picture of a layout, an atom, a tiled MMA, a copy or the banks, in the terminal or in a file.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>

#include "cli/draw_subject.hpp"
#include "cli/json.hpp"
#include "draw/formats.hpp"
#include "runtime/file.hpp"

namespace heddle::cli {
namespace {

constexpr std::size_t max_title_bytes = 1000;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

draw::Terminal standard_output() {
  const bool is_terminal = isatty(STDOUT_FILENO) == 1;
  draw::Terminal terminal{.colour = is_terminal && environment("NO_COLOR").empty() && environment("TERM") != "dumb"};
  if (winsize size = {}; is_terminal && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    terminal.width = size.ws_col;
  }
  if (const long columns = std::strtol(environment("COLUMNS").c_str(), nullptr, 10); columns > 0) {
    terminal.width = static_cast<int>(std::min(columns, 1L << 20));
  }
  return terminal;
}

std::string format_of(const std::filesystem::path& path) {
  std::string ending = path.extension().string();
  for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (ending == ".svg" || ending == ".html" || ending == ".tex") return ending.substr(1);
  if (ending == ".htm") return "html";
  if (ending == ".txt") return "text";
  throw Error("-o: '" + path.string() + "' does not end in .svg, .html, .tex or .txt; rename it, or give --format");
}

/// In the order of `View::Topic`.
const std::vector<std::string> topics = {"layout", "memory", "addresses", "registers", "banks"};

struct Draw {
  SubjectOptions subject;
  std::optional<std::string> output;
  std::optional<std::string> format;
  std::optional<std::string> title;
  std::vector<std::string> only;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments.add("-o,--output", output, "Write a .svg, .html, .tex or .txt file").value("FILE");
    arguments.add("--format", format, "By default that of FILE, or text").choices({"text", "svg", "html", "tex"});
    arguments.add("--title", title, "Your own heading").value("TEXT");
    arguments.add("--only", only, "Keep these views: layout, memory, addresses, registers or banks")
        .choices(topics)
        .value("VIEW");
    subject.declare(arguments);
    arguments.add_json(json);
  }

  [[nodiscard]] Status run() const {
    const std::string kind = format ? *format : output ? format_of(*output) : "text";
    if (output) runtime::require_writable(*output);
    const draw::Picture picture = paint(kind == "html");
    const std::string bytes = kind == "svg"    ? draw::to_svg(picture)
                              : kind == "html" ? draw::to_html(picture)
                              : kind == "tex"
                                  ? draw::to_latex(picture)
                                  : draw::to_text(picture, output || json ? draw::Terminal{} : standard_output());
    if (output) runtime::write_file(*output, {bytes});
    if (json) {
      print_json({{"format", kind}, {"legal", picture.legal}, {output ? "file" : "picture", output.value_or(bytes)}});
    } else if (!output) {
      std::fwrite(bytes.data(), 1, bytes.size(), stdout);
    }
    if (output && !picture.legal)
      std::fputs("heddle: a use is not legal in this layout; the picture says why\n", stderr);
    return picture.legal ? Status::success : Status::fault;
  }

 private:
  [[nodiscard]] draw::Picture paint(bool for_page) const {
    if (title && title->size() > max_title_bytes)
      throw Error(text("--title has at most ", i64{max_title_bytes}, " bytes"));
    draw::Picture picture = subject.read(for_page);
    if (title) picture.notes.insert(picture.notes.begin(), std::exchange(picture.title, *title));
    std::vector<draw::View::Topic> kept;
    kept.reserve(only.size());
    for (const std::string& word : only) {
      kept.push_back(static_cast<draw::View::Topic>(std::ranges::find(topics, word) - topics.begin()));
    }
    if (!kept.empty()) draw::keep_only(picture, kept);
    return picture;
  }
};

const Register<Draw> draw_command({
    .name = "draw",
    .summary = "Draw a layout, an atom, a tiled MMA, a copy or the banks",
    .examples = "heddle draw '(4,(2,3)):(2,(1,8))'\n"
                "heddle draw 'Sw<3,3,3>' --type f16 -o swizzle.svg\n"
                "heddle draw ldmatrix.x4.trans -o ldmatrix.tex\n"
                "heddle draw SM80_16x8x16_F32F16F16F32_TN --atoms 2x2x1 --tile 64x32x32 -o mma.html\n"
                "heddle draw --copy cp.async.b128 --type f16 --thread-layout '(8,4):(4,1)' --value-layout '(1,8)'\n"
                "heddle draw --mma mma.m16n8k16.f32.f16.f16.f32 --operand A --tile 64x64 --global k -o tile.html\n"
                "heddle draw '(16,64):(64,1)' --mma mma.m16n8k16.f32.f16.f16.f32 --operand A --only banks\n"
                "heddle draw --op ld.b64 --stride 32",
    .details =
        "An MMA without --operand is drawn whole, and its --tile is MxNxK. A tile and its uses are given as for "
        "heddle\n"
        "solve; each use gets its source, its destination and its banks. The status is 1 if a use is not legal.\n"
        "A tile has at most 262144 elements. SVG takes 131072 cells in all, and LaTeX 16384.",
});

}  // namespace
}  // namespace heddle::cli
