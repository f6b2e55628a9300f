// What the compiler makes of the kernels that Blackwell GPUs get: they assemble with no spills, and use only those new
// instructions that other authors' kernels have exercised on the emulator. It needs no GPU.
#include <fstream>
#include <regex>
#include <set>
#include <sstream>

#include "ops/gemm_tables.hpp"
#include "ops/layer.hpp"
#include "runtime/environment.hpp"

namespace heddle::test {
namespace {

bool compiles_all() { return !runtime::environment("HEDDLE_LONG_TESTS").empty(); }

class BlackwellKernels : public testing::TestWithParam<int> {
 protected:
  /// For a large product of each type, the best kernel with pairs or ping-pong, and the best with neither. Without
  /// HEDDLE_LONG_TESTS there is only the first.
  static std::vector<runtime::KernelSource> of_each_type() {
    std::vector<runtime::KernelSource> sources;
    for (const char* type :
         {"e2m1 micro=e4m3", "e2m1 micro=e8m0", "e4m3 micro=e8m0", "bf16", "f16 A=col B=row", "tf32", "e4m3", "s8"}) {
      const runtime::DeviceInfo device = gpu();
      const Case test(std::string("8192x8192x8192 kernel=blackwell ") + type);
      const ops::Planner planner = ops::planner_for(test.problem(), device);
      std::set<bool> taken;
      for (const ops::Candidate& candidate : planner.rank()) {
        static const std::regex two_take_part("cluster=|pingpong");
        if (!taken.insert(std::regex_search(candidate.text, two_take_part)).second) continue;
        planner.complete(candidate.text).add_kernels_to(sources);
        if (!compiles_all()) return sources;
      }
    }
    return sources;
  }

  static runtime::DeviceInfo gpu() { return runtime::nominal_device(GetParam()); }

  static void expect_no_spills(const std::vector<runtime::KernelSource>& sources) {
    std::vector<runtime::Compilation> in_parallel;
    in_parallel.reserve(sources.size());
    for (const runtime::KernelSource& source : sources) in_parallel.emplace_back(source, runtime::Target{GetParam()});
    for (const runtime::KernelSource& source : sources) {
      const runtime::Resources resources = runtime::compile(source, {GetParam()}).resources;
      EXPECT_TRUE(resources.clean()) << to_string(resources) << '\n' << source.text;
    }
  }
};

TEST_P(BlackwellKernels, OfEachTypeDoNotSpill) { expect_no_spills(of_each_type()); }

TEST_P(BlackwellKernels, OfRandomLayersDoNotSpill) {
  if (!compiles_all()) GTEST_SKIP() << "HEDDLE_LONG_TESTS asks for none";
  std::mt19937 random(1);
  std::vector<runtime::KernelSource> sources;
  for (int taken = 0; taken < 24;) {
    Layer layer = taken % 3 == 0 ? random_layer_with_groups(random) : random_layer(random);
    layer.kernel = KernelFamily::blackwell;
    layer.m = any_of(random, {2000, 20000});
    layer.n = layer.k = layer.inner = 4096;
    if (layer.operation == Operation::conv || layer.operation == Operation::chain) continue;
    try {
      LayerCall(layer).planner(gpu()).best().add_kernels_to(sources);
      ++taken;
    } catch (const Error&) {
      continue;  // The family does not take such a layer.
    }
  }
  expect_no_spills(sources);
}

// Until the self-test has passed, these are what a Blackwell GPU runs.
TEST_P(BlackwellKernels, AmperesForFp8DoNotSpill) {
  std::vector<runtime::KernelSource> sources;
  for (const char* variant : {"fast_fp8", "", "fast_fp8 B=row", "A=col", "fast_fp8 reduce=stream"}) {
    const Case test(std::string("4096x4096x4096 e4m3 kernel=ampere ") + variant);
    if (compiles_all() || (sources.empty() && runtime::is_sm100(GetParam())))
      ops::planner_for(test.problem(), gpu()).best().add_kernels_to(sources);
  }
  if (sources.empty()) GTEST_SKIP() << "HEDDLE_LONG_TESTS asks for none";
  expect_no_spills(sources);
}

/// As `form_of` in tests/peers/blackwell/forms.py, which says what a form leaves out.
std::multiset<std::string> form_of(const std::string& instruction) {
  static const std::regex left_out(R"(x\d+|\dd|tile|block32|L2::cache_hint)");
  std::multiset<std::string> words;
  std::istringstream in(instruction);
  for (std::string word; std::getline(in, word, '.');) {
    if (!std::regex_match(word, left_out)) words.insert(word == "e5m2" ? "e4m3" : word);
  }
  return words;
}

bool is_only_blackwells(const std::string& instruction) {
  static const std::regex marks(R"(^tcgen05\.|^clusterlaunchcontrol|kind::|cta_group::|^(ld|st)matrix.*\.b[468]\b)");
  return std::regex_search(instruction, marks);
}

TEST_P(BlackwellKernels, UseOnlyTheFormsThatPeersExercised) {
  std::set<std::multiset<std::string>> exercised;
  std::ifstream list(HEDDLE_BLACKWELL_FORMS);
  for (std::string line, peer, instruction; std::getline(list, line);) {
    if (std::istringstream(line) >> peer >> instruction && peer.front() != '#') exercised.insert(form_of(instruction));
  }
  std::set<std::string> used;
  for (const runtime::KernelSource& source : of_each_type()) {
    std::istringstream ptx(runtime::compile(source, {GetParam(), runtime::Format::ptx}).image);
    for (std::string word; ptx >> word;) {
      word = word.substr(0, word.find(';'));
      word.erase(0, word.find_first_not_of('{'));
      if (word.find('.') != std::string::npos && word.find('/') == std::string::npos) used.insert(word);
    }
  }
  std::erase_if(used, [](const std::string& word) { return !is_only_blackwells(word); });
  EXPECT_FALSE(used.empty());
  for (const std::string& instruction : used)
    EXPECT_TRUE(exercised.contains(form_of(instruction))) << instruction << " is not in " << HEDDLE_BLACKWELL_FORMS;
}

INSTANTIATE_TEST_SUITE_P(Arch, BlackwellKernels, testing::Values(100, 120), testing::PrintToStringParamName());

}  // namespace
}  // namespace heddle::test
