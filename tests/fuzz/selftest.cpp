// The record of the self-test. Whatever it holds, a saved result is the one that counts, and no other pass changes.
#include <fstream>

#include "fuzz.hpp"
#include "ops/core/selftest_record.hpp"

namespace heddle::fuzz {

bool selftest(std::string_view bytes) {
  // Only an entry for today's kernels counts, and no search would find their digest.
  std::string record(bytes);
  constexpr std::string_view mark = "KERNELS";
  for (std::size_t at = record.find(mark); at != std::string::npos; at = record.find(mark, at))
    record.replace(at, mark.size(), ops::kernels_version());

  const ScratchFile scratch;
  std::ofstream(scratch.path, std::ios::binary) << record;
  std::vector<ops::SelftestPass> others;
  if (!accepts([&] { others = ops::read_selftest_passes(scratch.path); })) return false;
  const bool has_passes = !others.empty();
  const ops::SelftestPass subject = {100, "NVIDIA B200", "blackwell"};
  std::erase(others, subject);
  for (const bool passed : {false, true}) {
    ops::save_selftest_result(scratch.path, subject, passed, "");
    std::vector<ops::SelftestPass> now = ops::read_selftest_passes(scratch.path);
    require(std::erase(now, subject) == (passed ? 1 : 0), "the latest result counts");
    require(now == others, "other passes stay");
  }
  return has_passes;
}

}  // namespace heddle::fuzz
