// Questions whose kernels are written in CUDA, so that they hold what nvcc really emits.
#pragma once

#include "question.hpp"

namespace hardware {

using Word = unsigned;

struct ProgramShape {
  unsigned blocks = 1;
  unsigned threads = 128;
  unsigned cluster = 1;
};

// The kernel reads 4096 random words and writes into 4096 zeroed ones. Its result must not depend on scheduling.
inline Case program(const std::string& name, void (*kernel)(const Word* in, Word* out), ProgramShape shape = {}) {
  constexpr std::size_t bytes = 4096 * sizeof(Word);
  return {name, [=] {
            return Question{.kernel = reinterpret_cast<const void*>(kernel),
                            .blocks = shape.blocks,
                            .threads = shape.threads,
                            .cluster = shape.cluster,
                            .input = Random(name).bytes(bytes),
                            .output = Bytes(bytes),
                            .kept = 512};
          }};
}

Cases asynchronous_programs();

}  // namespace hardware
