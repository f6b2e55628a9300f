// The video instructions, scalar and SIMD, which CUDA's byte and halfword intrinsics use. vmad is not among them.
#include <algorithm>

#include "emulator/isa/lanewise.hpp"

namespace heddle::emulator::detail {
namespace {

enum Operation : U8 { add, sub, average, difference, min, max, set, shift_left, shift_right };
constexpr std::array<std::string_view, 9> stems{"vadd", "vsub", "vavrg", "vabsdiff", "vmin",
                                                "vmax", "vset", "vshl",  "vshr"};

// A field of the 64 bits that b and a make together.
struct Field {
  U32 shift = 0, bits = 32;
};

struct Video {
  struct Element {
    Field a, b, d;
  };
  std::vector<Element> elements;
  Operation operation = add;
  bool a_signed = false, b_signed = false, d_signed = false;
  bool saturates = false, wraps = false;
  std::optional<U8> comparison, second;  // `second` combines with c: add, min or max
};

I64 extract(U64 bits, Field field, bool is_signed) {
  return is_signed ? sign_extend(bits >> field.shift, field.bits)
                   : static_cast<I64>(bits >> field.shift & low_bits(field.bits));
}

I64 compute(const Video& video, I64 a, I64 b) {
  const I64 distance = video.wraps ? b & 31 : std::min<I64>(b, 32);
  switch (video.operation) {
    case add: return a + b;
    case sub: return a - b;
    case average: return (a + b + (a + b >= 0 ? 1 : 0)) >> 1;
    case difference: return std::abs(a - b);
    case min: return std::min(a, b);
    case max: return std::max(a, b);
    case shift_left: return sign_extend(a << distance, 34);
    case shift_right: return a >> distance;
    case set: break;
  }
  const std::array answers{a == b, a != b, b > a, a <= b, a > b, a >= b};
  return answers[*video.comparison] ? 1 : 0;
}

U64 run_video(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  const auto& video = in.as<Video>();
  for (const auto& [from_a, from_b, into] : video.elements) {
    I64 value =
        compute(video, extract(b << 32 | a, from_a, video.a_signed), extract(b << 32 | a, from_b, video.b_signed));
    const auto most = static_cast<I64>(low_bits(into.bits - (video.d_signed ? 1 : 0)));
    if (video.saturates) value = std::clamp<I64>(value, video.d_signed ? ~most : 0, most);
    const I64 other = extract(c, {}, video.d_signed);
    const U64 mask = low_bits(into.bits) << into.shift;
    c = video.second ? std::array{value + other, std::min(value, other), std::max(value, other)}[*video.second]
                     : (c & ~mask) | (value << into.shift & mask);
  }
  return c;
}

// The digits of a selector such as b3210, lowest element first.
std::vector<Field> fields_of(Decoder& d, std::string_view selector, U32 limit, U32 base = 0) {
  std::vector<Field> fields;
  const U32 bits = selector[0] == 'b' ? 8 : 16;
  for (const char digit : selector.substr(1)) {
    const U32 shift = static_cast<U32>(digit - '0') * bits;
    if (shift >= limit) d.fail(text("there is no selector .{}", selector));
    fields.insert(fields.begin(), {base + shift, bits});
  }
  if (fields.empty() || (selector[0] != 'b' && selector[0] != 'h')) d.fail(text("there is no selector .{}", selector));
  return fields;
}

std::vector<Video::Element> take_elements(Decoder& d, U32 count) {
  if (count == 1) {
    const auto field = [&d](std::size_t operand, U32 base) {
      return d.peek(operand).component.empty() ? Field{base, 32} : fields_of(d, d.peek(operand).component, 32, base)[0];
    };
    return {{field(1, 0), field(2, 32), field(0, 0)}};
  }
  const auto fields = [&](std::size_t operand, std::string_view of_two, std::string_view of_four, U32 limit) {
    const std::string_view usual = count == 2 ? of_two : of_four, given = d.peek(operand).component;
    if (!given.empty() && (given[0] != usual[0] || (operand != 0 && given.size() != usual.size())))
      d.fail(text("there is no selector .{}", given));
    return fields_of(d, given.empty() ? usual : given, limit);
  };
  const std::vector<Field> a = fields(1, "h10", "b3210", 64), b = fields(2, "h32", "b7654", 64);
  std::vector<Video::Element> elements;
  for (const Field& into : fields(0, "h10", "b3210", 32))
    elements.push_back({a[into.shift / into.bits], b[into.shift / into.bits], into});
  return elements;
}

void decode_video(Decoder& d) {
  Video video;
  const U32 count = d.opcode().back() <= '9' ? d.opcode().back() - '0' : 1;
  video.operation = static_cast<Operation>(
      std::ranges::find(stems, d.opcode().substr(0, d.opcode().size() - (count > 1 ? 1 : 0))) - stems.begin());
  const auto take_sign = [&d] { return is_signed(d.take_type({Type::u32, Type::s32})); };
  if (video.operation != set) video.d_signed = take_sign();
  video.a_signed = take_sign();
  video.b_signed = take_sign();
  if (video.operation == set) video.comparison = d.take_one({"eq", "ne", "lt", "le", "gt", "ge"});
  if (video.operation >= shift_left) video.wraps = d.take_one({"clamp", "wrap"}) == 1;
  if (video.operation >= shift_left && video.b_signed) d.fail("a shift count is .u32");
  video.saturates = d.take("sat");
  video.second = d.take_any({"add", "min", "max"});
  video.elements = take_elements(d, count);
  const auto whole = [&d] {
    Term term = d.next();
    term.component = {};
    return term;
  };
  d.destination(whole(), Type::b32);
  for (int source = 0; source < 2; ++source) d.source(whole(), Type::b32);
  if (d.has_operand()) d.source(Type::b32);
  d->details = std::make_shared<Video>(std::move(video));
  use(d, run_video);
}

}  // namespace

Opcodes video_opcodes() {
  Opcodes opcodes;
  for (const std::string_view name : {"vadd",  "vsub",   "vabsdiff",  "vmin",      "vmax",  "vset",  "vshl",  "vshr",
                                      "vadd2", "vsub2",  "vavrg2",    "vabsdiff2", "vmin2", "vmax2", "vset2", "vadd4",
                                      "vsub4", "vavrg4", "vabsdiff4", "vmin4",     "vmax4", "vset4"}) {
    opcodes.push_back({name, decode_video});
  }
  return opcodes;
}

}  // namespace heddle::emulator::detail
