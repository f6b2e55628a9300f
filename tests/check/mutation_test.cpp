// Takes each wait and fence out of heddle's own GEMM in turn, and requires that the emulator notices.
//
// The mutants are made from the kernel's PTX, so a wait that is added to the source later is tried too.
#include <gtest/gtest.h>

#include <iomanip>
#include <map>
#include <set>
#include <sstream>

#include "harness/matrix.hpp"
#include "ops/gemm.hpp"
#include "runtime/emulated.hpp"

namespace heddle {
namespace {

// griddepcontrol.wait is missing here: launches never overlap on the emulator, so it cannot tell.
constexpr std::array<std::string_view, 11> synchronising{"bar.",
                                                         "barrier.",
                                                         "fence.",
                                                         "membar.",
                                                         "mbarrier.try_wait",
                                                         "mbarrier.test_wait",
                                                         "wgmma.fence",
                                                         "wgmma.commit_group",
                                                         "wgmma.wait_group",
                                                         "cp.async.bulk.commit_group",
                                                         "cp.async.bulk.wait_group"};

struct Span {
  std::size_t start, length;
};

// The copies of each synchronising statement of the kernel's source, named by instruction and by where it was called.
std::map<std::string, std::vector<Span>> find_statements(const std::string& ptx) {
  std::map<std::string, std::string> files;
  for (std::size_t at = ptx.find(".file"); at != std::string::npos; at = ptx.find(".file", at + 1)) {
    std::string directive, number;
    std::istringstream line(ptx.substr(at, ptx.find('\n', at) - at));
    line >> directive >> number >> std::quoted(files[number]);
  }
  std::map<std::string, std::vector<Span>> statements;
  std::map<std::string, std::string> chains;  // the latest chain of calls that led to each point
  std::string chain;
  for (std::size_t start = 0, end = 0; (end = ptx.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::string line = ptx.substr(start, end - start);
    std::istringstream words(line);
    std::string first, file, number, column;
    if (words >> first && first == ".loc") {
      words >> file >> number >> column;
      const std::string& path = files[file];
      const std::size_t mark = line.find("inlined_at ");
      chain = " " + path.substr(path.rfind('/') + 1) + ":" + number;
      const bool in_kernel = path.find("kernel/") != std::string::npos;
      if (mark != std::string::npos && !in_kernel) chain += chains[line.substr(mark + 11)];
      chains[file + " " + number + " " + column.substr(0, column.find(','))] = chain;
      continue;
    }
    for (const std::string_view name : synchronising) {
      const std::size_t at = line.find(name);
      if (at == std::string::npos || (at > 0 && line[at - 1] != ' ' && line[at - 1] != '\t')) continue;
      const std::string opcode = line.substr(at, line.find_first_of(" \t;", at) - at);
      statements[opcode + chain].push_back({start + at, line.find(';', at) - at});
    }
  }
  return statements;
}

// A test of an mbarrier always passes; anything else does nothing. Either keeps a guard in front of it valid.
std::string without(std::string ptx, const std::vector<Span>& copies) {
  for (auto copy = copies.rbegin(); copy != copies.rend(); ++copy) {
    const std::string instruction = ptx.substr(copy->start, copy->length);
    const std::size_t space = instruction.find(' ');
    ptx.replace(copy->start, copy->length,
                instruction.starts_with("mbarrier.")
                    ? "setp.eq.u32" + instruction.substr(space, instruction.find(',') - space) + ", 0, 0"
                    : "nanosleep.u32 0");
  }
  return ptx;
}

// The emulator, with every kernel's PTX replaced.
class Mutant final : public runtime::Device {
 public:
  Mutant(const emulator::Options& options, std::string ptx)
      : Device(runtime::EmulatedDevice::describe(options)), inner(options), ptx_(std::move(ptx)) {}

  void* allocate(std::size_t bytes) override { return inner.allocate(bytes); }
  void free(void* data) noexcept override { inner.free(data); }
  void upload(void* to, const void* from, std::size_t bytes) override { inner.upload(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { inner.download(to, from, bytes); }
  void fill(void* to, std::uint8_t byte, std::size_t bytes) override { inner.fill(to, byte, bytes); }
  void* allocate_on(Stream stream, std::size_t bytes) override { return inner.allocate_on(stream, bytes); }
  void free_on(Stream stream, void* data) noexcept override { inner.free_on(stream, data); }
  void clear_on(Stream stream, void* data, std::size_t bytes) override { inner.clear_on(stream, data, bytes); }
  TensorMap encode(const TensorMapSpec& spec) override { return inner.encode(spec); }
  int max_active_clusters(const runtime::Kernel& kernel, const runtime::Launch& config) override {
    return inner.max_active_clusters(kernel, config);
  }
  void launch(const runtime::Kernel& kernel, const runtime::Launch& config, void** parameters) override {
    inner.launch(kernel, config, parameters);
  }
  void synchronize() override {}

  runtime::EmulatedDevice inner;

 private:
  void* load(const runtime::KernelSource& source, const std::string& /*image*/) override {
    emulator::Kernel& kernel = inner.machine().load(ptx_).kernel(source.entry);
    kernel.max_dynamic_shared_bytes = source.shared_bytes;
    return &kernel;
  }

  std::string ptx_;
};

// Two SMs, so that each block takes several tiles, and more steps along K than there are stages.
const emulator::Options options{.sm_count = 2, .profile = false};
const harness::Operands operands({.m = 512, .n = 256, .k = 256}, harness::Pitch::padded);

emulator::Report report_of(const ops::GemmPlan& plan, const std::string& ptx) {
  Mutant device(options, ptx);
  const runtime::Buffer a(device, operands.a.bytes());
  const runtime::Buffer b(device, operands.b.bytes());
  const runtime::Buffer d(device, operands.d.bytes());
  a.fill(0x3c);
  b.fill(0x3c);
  try {
    ops::gemm(device, plan, operands.a.at(a.data()), operands.b.at(b.data()), operands.d.at(d.data()));
  } catch (const runtime::KernelFault&) {
    EXPECT_FALSE(device.inner.machine().report().faults.empty());
  }
  return device.inner.machine().report();
}

class Mutation : public testing::TestWithParam<const char*> {};

TEST_P(Mutation, EveryRemovedWaitOrFenceIsReported) {
  const auto views = operands.placeholders();
  const ops::GemmPlan plan = ops::parse_plan(GetParam(), ops::describe_gemm(views.a, views.b, views.d, {}),
                                             runtime::EmulatedDevice::describe(options));
  const std::string ptx = runtime::compile(ops::kernel_sources(plan).front(), {90, runtime::Format::ptx}).image;
  const emulator::Report whole = report_of(plan, ptx);
  ASSERT_TRUE(whole.faults.empty() && whole.warnings.empty()) << to_text(whole);

  std::set<std::string> kinds;
  for (const auto& [statement, copies] : find_statements(ptx)) {
    const auto findings = report_of(plan, without(ptx, copies)).faults;
    EXPECT_FALSE(findings.empty()) << "nothing was reported without " << statement;
    if (!findings.empty()) std::cout << name_of(findings[0].kind) << " without " << statement << '\n';
    kinds.insert(statement.substr(0, statement.find(' ')));
  }
  EXPECT_GE(kinds.size(), 9U) << "the kernel's waits were not found in its PTX";
}

INSTANTIATE_TEST_SUITE_P(HopperGemm, Mutation,
                         testing::Values("128x128,cluster=2x1,stages=3", "64x128,cluster=1x1,stages=2,defer=0"));

}  // namespace
}  // namespace heddle
