// The layout headers under other compilers, and `heddle eval` as a program.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include "runtime/compiler.hpp"
#include "support.hpp"

namespace heddle {
namespace {

using test::contains;

int occurrences(const std::string& text, const std::string& words) {
  int count = 0;
  for (std::size_t at = text.find(words); at != std::string::npos; at = text.find(words, at + 1)) ++count;
  return count;
}

class Tools : public testing::Test {
 protected:
  /// Runs a shell command with `input` on standard input, and gives its status.
  int run(const std::string& command, const std::string& input = "") {
    test::write(folder / "in", input);
    // NOLINTNEXTLINE(bugprone-command-processor): the examples in the help are shell commands.
    const int status = std::system(("cd '" + folder.path().string() + "' && " + command + " <in >out 2>err").c_str());
    out = test::read(folder / "out");
    err = test::read(folder / "err");
    return WEXITSTATUS(status);
  }

  int eval(const std::string& arguments, const std::string& input = "") {
    return run("'" HEDDLE_PROGRAM "' eval " + arguments, input);
  }

  test::ScratchFolder folder;
  std::string out;
  std::string err;
};

TEST_F(Tools, NvrtcTakesTheAlgebra) {
  // NVRTC is given no files, so the two headers of cases are pasted in.
  std::string source;
  for (const char* name : {"field_cases.hpp", "tag_cases.hpp", "device_use.cu"}) {
    std::istringstream lines(test::read(std::string(HEDDLE_SOURCE_DIR "/tests/layout/") + name));
    for (std::string line; std::getline(lines, line);) {
      if (line != "#pragma once" && !line.ends_with("_cases.hpp\"")) source += line + "\n";
    }
  }
  const runtime::Compiled compiled =
      runtime::compile_uncached({.text = source, .entry = "run_time_offsets"}, {.format = runtime::Format::ptx});
  EXPECT_EQ(occurrences(compiled.image, ".entry"), 2);
  EXPECT_FALSE(contains(compiled.log, "warning"));
}

const std::string refused_chain = R"cpp(
#include "heddle/layout.hpp"
  using namespace heddle;
  constexpr auto refused = composition("(4,3):(3,1)"_layout, "6:1"_layout);
  constexpr auto later = upcast<2>(zipped_divide(make_layout(coalesce(refused), refused), Ints<2>{}));
)cpp";
const std::string reason = "evenly spaced in runs of 4, which does not divide 6";

TEST_F(Tools, ARefusalIsOneErrorUnderNvrtc) {
  // NVRTC prints the computed sentence itself, and leaves it out of its log.
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  std::string log;
  try {
    runtime::compile_uncached({.text = refused_chain, .entry = "none"});
  } catch (const runtime::CompileError& error) {
    log = error.log();
  }
  log += testing::internal::GetCapturedStderr();
  log += testing::internal::GetCapturedStdout();
  EXPECT_TRUE(contains(log, reason));
  EXPECT_EQ(occurrences(log, "error:"), 1) << log;
}

TEST_F(Tools, ARefusalIsOneErrorUnderTheHostCompiler) {
  EXPECT_NE(run("'" HEDDLE_CXX "' -std=c++20 -fsyntax-only -I'" HEDDLE_SOURCE_DIR "/include' -xc++ -", refused_chain),
            0);
  EXPECT_EQ(occurrences(err, "error:"), 1) << err;
#ifndef __clang__  // Clang 14 spells the sentence as integers.
  EXPECT_TRUE(contains(err, reason));
#endif
}

TEST_F(Tools, EvalPrintsTheValue) {
  EXPECT_EQ(eval("'logical_divide(10:1,4:1)'"), 0);
  EXPECT_EQ(out + err, "(4,3):(1,4)\n");
  EXPECT_EQ(eval("--int 3,64 --int 1 'Layout<tuple<int,C<8>>,tuple<int,int>>'"), 0);
  EXPECT_EQ(out, "(3,8):(64,1)\n");
  EXPECT_EQ(eval("--json 'Sw<1,0,1>o(2,(3)):(1,(2))'"), 0);
  EXPECT_EQ(out, R"json({"value":"Sw<1,0,1>o(2,(3)):(1,(2))","kind":"layout","shape":[2,[3]],"stride":[1,[2]],)json"
                 R"json("swizzle":[1,0,1],"origin":0,"size":6,"cosize":6})json"
                 "\n");
}

TEST_F(Tools, EvalRefusesBadInput) {
  EXPECT_EQ(eval("'size(4;1)'"), 2);
  EXPECT_EQ(out, "");
  EXPECT_TRUE(contains(err, "column 7: expected ',' or ')', but found ';'\n  size(4;1)\n        ^\n"));
  for (const char* arguments : {"", "4:1 --file in", "--file missing", "--file .", "--int x 4:1", "'upcast(6:1,4)'"}) {
    EXPECT_EQ(eval(arguments), 2) << arguments;
    EXPECT_EQ(out, "") << arguments;
    EXPECT_EQ(occurrences(err, "\n"), 1) << err;
  }
}

TEST_F(Tools, EvalGoesOnAfterARefusedLine) {
  const std::string lines = "size(4:1)\n\n# A note.\nmode(4:1,1)\n" + std::string(70000, '1') + "\nrank(4:1)";
  EXPECT_EQ(eval("--file -", lines), 2);
  EXPECT_EQ(out,
            "4\nerror: mode(4:1,1): a layout of rank 1 has no mode 1\n"
            "error: an expression can be at most 65536 bytes\n1\n");
  EXPECT_TRUE(contains(err, "2 expressions were refused, the first on line 4"));
  EXPECT_EQ(eval("--file in --json", lines), 2);
  EXPECT_TRUE(out.starts_with(R"({"results":[{"line":1,"value":"4","kind":"integer","integer":4},{"line":4,"error":)"));
}

TEST_F(Tools, EvalReadsFilesFromAnySystem) {
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : std::string("size(4:1)\r\n8:2\r\n")) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& lines : {std::string("\xEF\xBB\xBF# A note.\r\nsize(4:1)\r\n \t\r\n8:2\r\n"),
                                   std::string("size(4:1)\r8:2"), little, big}) {
    EXPECT_EQ(eval("--file in", lines), 0) << err;
    EXPECT_EQ(out, "4\n8:2\n");
  }
}

TEST_F(Tools, EvalHelpExamplesRun) {
  ASSERT_EQ(eval("--help"), 0);
  test::write(folder / "expressions.txt", "4:1\n");
  std::istringstream lines(out);
  const std::string prefix = "  heddle eval ";
  int examples = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(prefix)) continue;
    EXPECT_EQ(eval(line.substr(prefix.size())), 0) << line << ": " << err;
    ++examples;
  }
  EXPECT_GE(examples, 3);
}

}  // namespace
}  // namespace heddle
