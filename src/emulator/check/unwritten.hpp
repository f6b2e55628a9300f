// The bytes that hold no value: nothing has written them, or only with a copy of other such bytes.
#pragma once

#include <optional>

#include "emulator/check/footprints.hpp"

namespace heddle::emulator::detail {

// A read of memory that nothing wrote, and what has become of its value so far.
struct UnwrittenRead {
  struct Place {
    U64 address = 0;
    U32 site = 0;
    U16 agent = 0;
    U8 lane = 0;
  };
  // What it means to store the value in global memory as it is.
  enum class Copying : U8 { harmless, doubtful, wrong };

  Place first{};
  std::optional<Place> staged{};  // the latest read of a copy in shared memory
  bool shared = false;            // the first read was of shared memory
  bool tensor_memory = false;     // or of tensor memory
  bool computed = false;
  Copying copying = Copying::harmless;
};

// The unwritten bytes of one page.
struct Holes : ByteSet {
  UnwrittenRead origin;  // in shared memory, the latest read that brought some
};

// The unwritten bytes of global memory, between launches. A fresh allocation costs one entry, whatever its size.
class Unwritten {
 public:
  void add(U64 begin, U64 end);
  void erase(U64 begin, U64 end);
  void copy(U64 to, U64 from, U64 bytes);

  // A launch works on copies of pages, and puts them back. Null stands for a page without holes.
  [[nodiscard]] std::unique_ptr<Holes> page(U64 number) const;
  void set_page(U64 number, const Holes* holes);

 private:
  template <class Visitor>
  void for_each_range(U64 begin, U64 end, const Visitor& visit) const;

  // A byte is unwritten if either of the two has it.
  std::map<U64, U64> ranges_;  // their ends, by their beginnings
  std::map<U64, Holes> pages_;
};

}  // namespace heddle::emulator::detail
