// wmma. Its fragments are opaque, so here they are laid out as mma's are: a core matrix to a register.
#include <algorithm>

#include "emulator/isa/mma.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 f16_input_registers = 8;  // whatever the shape; the spare ones repeat the others

// Where the values of a fragment lie in memory. "Outer" is M for A and for accumulators, and N for B.
struct Fragment {
  enum Matrix : U8 { a, b, accumulator };
  Matrix matrix = a;
  bool stores = false;
  bool outer_is_contiguous = false;
  U32 bits = 0;  // of an element
  U32 outer_cores = 0, inner_cores = 0;
  U32 registers = 0, distinct_registers = 0;

  [[nodiscard]] U32 per_register() const { return std::max(32 / bits, 1U); }

  // Outer and inner, for one value of one register.
  [[nodiscard]] std::pair<U32, U32> position(U32 index, U32 lane, U32 value) const {
    U32 run = per_register();  // how many neighbours a lane holds
    if (matrix == accumulator && run == 1) {
      run = 2;
      value = index % 2;
      index /= 2;
    }
    const U32 outer = matrix == b ? index / inner_cores : index % outer_cores;
    const U32 inner = matrix == b ? index % inner_cores : index / outer_cores;
    return {8 * outer + lane / 4, (4 * inner + lane % 4) * run + value};
  }
};

// The operands are the address, the stride and then the registers.
void move_values(Warp& warp, const Instruction& in, U32 index, U32 value, U32 bytes) {
  const auto& fragment = in.as<Fragment>();
  const Operand& held = in.operands[2 + index];
  Request request(fragment.stores ? Touch::write : Touch::read, all_lanes, bytes, std::max(fragment.bits / 8, 1U));
  request.changed_memory = fragment.stores;
  for (U32 lane = 0; lane < warp_size; ++lane) {
    auto [line, along] = fragment.position(index, lane, value);
    if (fragment.outer_is_contiguous) std::swap(line, along);
    request.addresses[lane] =
        warp.address(in.operands[0], lane) + (line * warp.read(in.operands[1], lane) + along) * fragment.bits / 8;
  }
  locate(warp, in, in.space, request);
  for (U32 lane = 0; lane < warp_size; ++lane) {
    const U32 shift = value * fragment.bits;
    U64 bits = fragment.stores ? warp.read(held, lane) >> shift : 0;
    fragment.stores ? std::memcpy(request.data[lane], &bits, bytes) : std::memcpy(&bits, request.data[lane], bytes);
    if (!fragment.stores) warp.write(held, lane, (warp.read(held, lane) & low_bits(shift)) | bits << shift);
  }
  // The hardware moves fragments in its own way, so these requests would mislead a profile.
  request.profiled = false;
  account(warp, in, request);
}

void move_fragment(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  const auto& fragment = in.as<Fragment>();
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
  const U32 pieces = fragment.outer_is_contiguous ? fragment.per_register() : 1;
  for (U32 index = 0; index < fragment.distinct_registers; ++index) {
    for (U32 value = 0; value < pieces; ++value)
      move_values(warp, in, index, value, std::max(fragment.bits, 32U) / 8 / pieces);
  }
  for (U32 index = fragment.distinct_registers; index < fragment.registers; ++index) {
    warp.write_row(in.operands[2 + index], warp.row(in.operands[2 + index % fragment.distinct_registers]));
  }
  if (warp.launch->checks) warp.order.synchronize(all_lanes);
}

void decode_move(Decoder& d, const std::array<U32, 3>& shape, bool stores) {
  Fragment fragment;
  fragment.stores = stores;
  fragment.matrix = static_cast<Fragment::Matrix>(stores ? d.take_one({"", "", "d"}) : d.take_one({"a", "b", "c"}));
  fragment.outer_is_contiguous = (d.take_one({"row", "col"}) == 1) != (fragment.matrix == Fragment::b);
  d->space = d.take_space();
  const Type type = d.take_type({Type::f16, Type::bf16, Type::tf32, Type::f32, Type::f64, Type::s8, Type::u8, Type::s4,
                                 Type::u4, Type::b1, Type::s32});
  const bool sums = fragment.matrix == Fragment::accumulator;
  const U32 outer = shape[fragment.matrix == Fragment::b ? 1 : 0], inner = shape[sums ? 1 : 2];
  fragment.bits = bits_of(type);
  fragment.outer_cores = outer / 8;
  fragment.inner_cores = sums ? inner / 8 : inner / (4 * fragment.per_register());
  fragment.distinct_registers = outer * inner / warp_size / fragment.per_register();
  fragment.registers = type == Type::f16 && !sums ? f16_input_registers : fragment.distinct_registers;
  if (fragment.inner_cores == 0 || fragment.distinct_registers > 8 ||
      (fragment.bits < 8 && fragment.outer_is_contiguous)) {
    d.fail("this type has no such shape or layout");
  }
  const Type held = type == Type::f64 ? Type::f64 : Type::b32;
  const std::size_t given = d->statement->operands.size();
  d.address(d.peek(stores ? 0 : 1), 1);
  given > 2 ? d.source(d.peek(2), Type::u32) : d.constant(fragment.outer_is_contiguous ? outer : inner);
  if (stores) d.next();
  stores ? d.source_vector(held, fragment.registers) : d.destinations(held, fragment.registers);
  if (!stores) d.next();
  if (given > 2) d.next();
  d->details = std::make_shared<Fragment>(fragment);
  d->run = move_fragment;
}

void decode_wmma(Decoder& d) {
  const U8 operation = d.take_one({"load", "store", "mma"});
  d.expect("sync");
  d.take("aligned");
  const std::array<U32, 3> shape = d.take_shape();
  constexpr std::array<std::array<U32, 3>, 7> shapes{
      {{16, 16, 16}, {32, 8, 16}, {8, 32, 16}, {16, 16, 8}, {8, 8, 4}, {8, 8, 32}, {8, 8, 128}}};
  if (std::ranges::count(shapes, shape) == 0) d.fail("there is no such shape");
  if (operation < 2) return decode_move(d, shape, operation == 1);
  // The loads have dealt with the layouts.
  d.take_one({"row", "col"});
  d.take_one({"row", "col"});
  Product product;
  product.d = d.take_type();
  product.c = d.take_type();
  if (const std::optional<Type> third = d.take_optional_type()) {  // f16 inputs go unnamed
    product.a = product.c;
    product.b = *third;
    product.c = d.take_type();
  }
  const U32 registers = product.a == Type::f16 ? f16_input_registers : 0;
  if (product.a == Type::f64 && shape[2] != 4) d.fail("this type has no such shape");
  if (product.a == Type::e4m3 || product.a == Type::e5m2) d.fail("it has no fp8 form");
  decode_product(d, product, shape, registers, registers);
}

}  // namespace

Opcodes wmma_opcodes() { return {{"wmma", decode_wmma}}; }

}  // namespace heddle::emulator::detail
