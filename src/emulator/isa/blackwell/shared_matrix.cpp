// tcgen05's shared-memory descriptor.
#include "emulator/isa/blackwell/tcgen05.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 wide_atom_mode = 1, wide_atom_bytes = 32;

MatrixDescriptor checked_descriptor(const Issuer& issuer, U64 bits, std::string_view name) {
  const auto refuse = [&](const std::string& problem) {
    issuer.refuse(text("the descriptor of {} is {:#018x}, and {}", name, bits, problem));
  };
  if ((bits >> 46 & 7) != 1) refuse("its bits 46 to 48 must hold 1, unlike those of wgmma's");
  if ((bits >> 53 & 0xFF) != 0) refuse("its bits 53 to 60 must be 0");
  if ((bits >> 52 & 1) != 0) {
    if (issuer.warp.launch->device.limits.arch == 103) issuer.lack("an absolute address as the leading dimension");
    refuse("its bit 52, which makes the leading dimension an address, needs sm_103a");
  }
  constexpr std::array<U32, 8> swizzles{16, 128, 128, 0, 64, 0, 32, 0};
  if (swizzles[bits >> 61] == 0) refuse(text("its swizzle of {} in bits 61 to 63 must be 0, 1, 2, 4 or 6", bits >> 61));
  return {bits, swizzles[bits >> 61]};
}

}  // namespace

SharedMatrix::SharedMatrix(const Issuer& issuer, const TensorTracker& tracker, Block& block, U64 descriptor,
                           std::string_view name)
    : issuer_(issuer),
      block_(block),
      descriptor_(checked_descriptor(issuer, descriptor, name)),
      wide_atoms_(descriptor >> 61 == wide_atom_mode) {
  if (block.live_warps == 0) issuer.refuse("the other block of its pair has exited");
  if (issuer.warp.launch->checks) tracker_.emplace(issuer.warp, issuer.in, tracker.shared_read());
}

const U8* SharedMatrix::k_major(U32 row, U32 chunk, U32 bytes) {
  if (wide_atoms_) issuer_.lack("a K-major matrix in the swizzle of 32-byte atoms");
  return fetch(descriptor_.row(descriptor_.core(row / 8, chunk, false), row % 8), bytes);
}

const U8* SharedMatrix::mn_major(U32 chunk, U32 k, U32 bytes) {
  // The pattern of wide atoms repeats after four rows.
  const U32 rows = wide_atoms_ ? 4 : 8, core = descriptor_.core(chunk, k / rows, true);
  return fetch(descriptor_.row(core, k % rows, wide_atoms_ ? wide_atom_bytes : MatrixDescriptor::chunk_bytes), bytes);
}

const U8* SharedMatrix::fetch(U32 address, U32 bytes) {
  Warp& warp = issuer_.warp;
  if (!warp.launch->holds_shared(address, bytes)) {
    locate_shared(warp, issuer_.in, first_lane(issuer_.threads), block_.address_bits | address, Space::cluster,
                  {bytes, 1});
  }
  const SharedPlace place{&block_, address};
  if (tracker_) tracker_->touch(place.key(), bytes);
  return place.data();
}

}  // namespace heddle::emulator::detail
