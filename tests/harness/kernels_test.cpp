// The harness's own kernels compile.
#include "harness/kernels.hpp"

#include <gtest/gtest.h>

namespace heddle::harness {
TEST(Kernels, CompileWithoutWarnings) {
  for (const auto& source : {randomize_source(), verify_source()}) {
    const runtime::Compiled compiled = runtime::compile(source);
    EXPECT_EQ(compiled.log.find("warning"), std::string::npos) << compiled.log;
  }
}
}  // namespace heddle::harness
