// A .npy file in every role that one is read in. What is read can be converted, written and read again.
#include "harness/npy.hpp"

#include <sstream>

#include "fuzz.hpp"

namespace heddle::fuzz {
namespace {

using namespace harness;

void check_round_trip(const NpyMatrix& file, Type type) {
  HostMatrix matrix;
  if (!accepts([&] { matrix = convert(file, type); })) return;
  const ScratchFile scratch;
  write_npy(scratch.path, matrix, file.shape);
  const NpyMatrix again = read_npy(scratch.path, AlsoTake::any);
  require(again.shape == file.shape, "the shape survives writing");
  require(convert(again, type).bytes == matrix.bytes, "the elements survive writing", name(type));
}

}  // namespace

bool npy(std::string_view bytes) {
  NpyMatrix file;
  bool accepted = false;
  for (const AlsoTake also : {AlsoTake::nothing, AlsoTake::vector, AlsoTake::batch, AlsoTake::any}) {
    std::istringstream in{std::string(bytes)};
    accepted = accepts([&] { file = read_npy(in, also); });
    require(!accepted || std::ssize(file.bytes) == file.batch * file.rows * file.cols * file.element_bytes,
            "the elements are all there");
  }
  if (!accepted) return false;
  constexpr Type types[] = {Type::f16,  Type::bf16, Type::tf32, Type::f32, Type::f64,
                            Type::e4m3, Type::e5m2, Type::s8,   Type::u8,  Type::s32};
  check_round_trip(file, types[bytes.size() % std::size(types)]);
  return true;
}

}  // namespace heddle::fuzz
