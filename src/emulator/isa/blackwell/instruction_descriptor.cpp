#include "emulator/isa/blackwell/instruction_descriptor.hpp"

namespace heddle::emulator::detail {
namespace {

std::optional<Element> element_numbered(MmaKind kind, U32 number) {
  using Choices = std::array<std::optional<Element>, 8>;
  switch (kind) {
    case MmaKind::f16: return Choices{Element::f16, Element::bf16}[number];
    case MmaKind::tf32: return Choices{std::nullopt, std::nullopt, Element::tf32}[number];
    case MmaKind::i8: return Choices{Element::u8, Element::s8}[number];
    case MmaKind::mxf4:
    case MmaKind::mxf4nvf4: return Choices{std::nullopt, Element::e2m1}[number];
    default:
      return Choices{Element::e4m3, Element::e5m2, std::nullopt, Element::e2m3, Element::e3m2, Element::e2m1}[number];
  }
}

// The bits that must be 0. The top two of a kind without scales matter only to .ws, and are ignored.
U32 reserved_bits(MmaKind kind) {
  constexpr U32 plain = 1U << 6 | 1U << 23 | 1U << 29, scaled = 0b1001011 | 7U << 24;
  constexpr U32 saturate = 1U << 3, negations = 3U << 13, transpositions = 3U << 15;
  switch (kind) {
    case MmaKind::i8: return plain | negations;
    case MmaKind::mxf8f6f4: return scaled | 1U << 31;
    case MmaKind::mxf4:
    case MmaKind::mxf4nvf4: return scaled | 1U << 12 | transpositions;
    default: return plain | saturate;
  }
}

// These three give the first rule that the descriptor breaks, or nothing.
std::string sum_rule(const InstructionDescriptor& it, MmaKind kind, U32 number) {
  const bool may_be_half = kind == MmaKind::f8f6f4 || it.a.element == Element::f16;
  if (kind == MmaKind::i8 ? number != 2 : number > 1 || (number == 0 && !may_be_half))
    return text("its type {} for D, in bits 4 and 5, does not go with these inputs", number);
  return kind == MmaKind::f16 && it.a.element != it.b.element ? "it mixes f16 and bf16" : "";
}

std::string scale_rule(const InstructionDescriptor& it, const MmaForm& form) {
  if (it.scale == Element::ue4m3 && form.scale_blocks != 4)
    return "its bit 23 names scales of ue4m3, which need .kind::mxf4nvf4 with blocks of 16";
  if (it.a.scale_byte % form.scale_blocks == 0 && it.b.scale_byte % form.scale_blocks == 0) return {};
  return text("its scales start at bytes {} and {} of a word, which must be multiples of {}", it.a.scale_byte,
              it.b.scale_byte, form.scale_blocks);
}

std::string shape_rule(const InstructionDescriptor& it, const MmaForm& form, U32 blocks) {
  const bool full_only = form.scale_blocks != 0 && blocks == 1;
  if (it.m != 128 * blocks && (it.m != 64 * blocks || full_only))
    return text("its M is {}, and must be {}{}", it.m, full_only ? "" : text("{} or ", 64 * blocks), 128 * blocks);
  const bool coarse =
      (form.kind == MmaKind::i8 && (blocks == 2 || it.n > 32)) || (it.b.mn_major && bits_of(it.b.element) <= 8);
  const U32 step = (coarse ? 16 : 8) * blocks;
  if (it.n == 0 || it.n > 256 || it.n % step != 0)
    return text("its N is {}, and must be a multiple of {} up to 256", it.n, step);
  if (form.a_in_tensor_memory && it.a.mn_major) return "it transposes an A that is in tensor memory";
  if (form.sparse && bits_of(it.a.element) <= 8 && it.sparsity_selector != 0)
    return "its sparsity selector must be 0 for this kind";
  return {};
}

}  // namespace

InstructionDescriptor read_instruction_descriptor(const Issuer& issuer, const MmaForm& form, U32 bits) {
  const auto field = [bits](U32 first, U32 count) { return bits >> first & static_cast<U32>(low_bits(count)); };
  const auto enforce = [&](const std::string& broken) {
    if (!broken.empty()) issuer.refuse(text("its instruction descriptor is {:#010x}, and {}", bits, broken));
  };
  if (const U32 stray = bits & reserved_bits(form.kind); stray != 0)
    enforce(text("its bit {} must be 0 for this kind", std::countr_zero(stray)));
  if ((field(2, 1) != 0) != form.sparse) enforce("its bit 2 must be 1 with .sp, and 0 without");
  if (form.packs_fp4() && field(31, 1) != 0) {
    if (issuer.warp.launch->device.limits.arch == 103) issuer.lack("a K of 96");
    enforce("its bit 31, which makes K 96, needs sm_103a");
  }
  const auto input = [&](const char* name, U32 type_at, U32 transpose_at, U32 scale_at) {
    const std::optional<Element> element = element_numbered(form.kind, field(type_at, 3));
    if (!element) enforce(text("this kind has no type {} for {}", field(type_at, 3), name));
    return InstructionDescriptor::Input{element.value_or(Element::f16), field(transpose_at, 1) != 0,
                                        field(scale_at, 2)};
  };
  InstructionDescriptor it{.a = input("A", 7, 15, 29),
                           .b = input("B", 10, 16, 4),
                           .scale = field(23, 1) != 0 ? Element::ue8m0 : Element::ue4m3,
                           .m = field(24, 5) * 16,
                           .n = field(17, 6) * 8,
                           .sparsity_selector = field(0, 2),
                           .negate = field(13, 1) != field(14, 1),
                           .saturate = field(3, 1) != 0};
  enforce(form.scale_blocks != 0 ? scale_rule(it, form) : sum_rule(it, form.kind, field(4, 2)));
  if (form.scale_blocks == 0) it.d = std::array{Type::f16, Type::f32, Type::s32}.at(field(4, 2));
  enforce(shape_rule(it, form, issuer.in.has(in_pairs) ? 2 : 1));
  return it;
}

}  // namespace heddle::emulator::detail
