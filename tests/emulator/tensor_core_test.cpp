// Every atom of the oracle against a plain matrix product, with the fragments placed by the oracle's layouts.
#include <bit>
#include <cmath>
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>

#include "rig.hpp"

namespace heddle::emulator::test {
namespace {

std::string field(const std::string& line, const std::string& name) {
  const std::size_t key = line.find('"' + name + "\":");
  if (key == std::string::npos) return {};
  const std::size_t begin = key + name.size() + 4;
  return line.substr(begin, line.find_first_of("\"]", begin) - begin);
}

std::vector<int> numbers_in(std::string text) {
  for (char& c : text) c = c >= '0' && c <= '9' ? c : ' ';
  std::istringstream stream(text);
  return {std::istream_iterator<int>(stream), {}};
}

// The values of a layout at 0, 1, 2 and so on.
std::vector<int> enumerate(const std::string& layout) {
  const std::vector<int> numbers = numbers_in(layout);
  std::vector<int> values{0};
  for (std::size_t mode = 0, modes = numbers.size() / 2; mode < modes; ++mode) {
    const std::size_t size = values.size();
    for (std::size_t at = size; at < size * numbers[mode]; ++at)
      values.push_back(values[at - size] + numbers[modes + mode]);
  }
  return values;
}

int width_of(const std::string& type) { return type[0] == 'e' ? 8 : numbers_in(type)[0]; }

// Small whole numbers, which every type holds exactly.
std::uint64_t encode(int value, const std::string& type) {
  if (type == "f64") return std::bit_cast<std::uint64_t>(double(value));
  if (type[0] == 's' || type[0] == 'u') return value & ((std::uint64_t{1} << width_of(type)) - 1);
  if (value == 0) return 0;
  const int exponent_bits = type == "e4m3" ? 4 : (type == "f16" || type == "e5m2" ? 5 : 8);
  const int fraction_bits = width_of(type) - 1 - exponent_bits, exponent = std::ilogb(value);
  const std::uint64_t fraction = (std::uint64_t(std::abs(value)) << fraction_bits >> exponent) - (1U << fraction_bits);
  return fraction | std::uint64_t(exponent + (1 << (exponent_bits - 1)) - 1) << fraction_bits |
         std::uint64_t{value < 0} << (width_of(type) - 1);
}

void put(Words& words, std::size_t bit, std::uint64_t value) {
  words[bit / 32] |= static_cast<std::uint32_t>(value << bit % 32);
  if (value >> 32 != 0) words[bit / 32 + 1] = value >> 32;
}

struct Matrix {
  int rows, columns;
  std::string type;
  std::vector<int> values{};  // column-major

  void randomise(std::mt19937& random) {
    for (int at = 0; at < rows * columns; ++at)
      values.push_back(static_cast<int>(random() % 7) - (type[0] == 'u' ? 0 : 3));
  }
};

Matrix product_of(const Matrix& a, const Matrix& b, Matrix c) {
  for (int at = 0; at < c.rows * c.columns; ++at) {
    for (int k = 0; k < a.columns; ++k)
      c.values[at] += a.values[at % c.rows + k * a.rows] * b.values[at / c.rows + k * b.rows];
  }
  return c;
}

// Each thread has 1 KiB of `data`, in which a fragment starts at word `first` and is loaded to registers from there on.
struct Fragments {
  static constexpr std::size_t thread_words = 256;
  std::vector<int> lanes;
  Words data = Words(128 * thread_words + 4096);
  std::string loads = "mad.wide.u32 %rd199, %t, 1024, %data;", stores;

  std::string add(const Matrix& matrix, const std::string& layout, int first, Words* into = nullptr) {
    const std::vector<int> index = enumerate(layout);
    const int width = width_of(matrix.type), per_thread = static_cast<int>(index.size() / lanes.size());
    for (std::size_t at = 0; at < index.size(); ++at) {
      const std::size_t start = (lanes[at % lanes.size()] * thread_words + first) * 32;
      put(into != nullptr ? *into : data, start + at / lanes.size() * width,
          encode(matrix.values[index[at]], matrix.type));
    }
    std::string list;
    stores.clear();
    for (int word = first; word < first + per_thread * width / 32; word += width == 64 ? 2 : 1) {
      const std::string name = (width == 64 ? "%rd" : "%r") + std::to_string(word),
                        type = width == 64 ? ".b64 " : ".b32 ";
      const std::string address = "[%rd199 + " + std::to_string(4 * word) + "]";
      loads += "ld.global" + type + name + ", " + address + ";";
      stores += "st.global" + type + address + ", " + name + ";";
      list += (list.empty() ? "{" : ", ") + name;
    }
    return list + "}";
  }
};

struct Atom {
  std::string line, name;
  std::vector<std::string> parts;  // of the name
  Matrix a, b, c;

  explicit Atom(const std::string& json) : line(json), name(field(json, "name")), a(), b(), c() {
    std::istringstream stream(name);
    for (std::string part; std::getline(stream, part, '.');) parts.push_back(part);
    const std::vector<int> shape = numbers_in(parts[1]);
    a = {shape[0], shape[2], parts[3]};
    b = {shape[1], shape[2], parts[4]};
    c = {shape[0], shape[1], parts[2]};
    std::mt19937 random(shape[1] + shape[2]);
    for (Matrix* matrix : {&a, &b, &c}) matrix->randomise(random);
  }

  // `instruction` has the operands D and A filled in.
  void check(Fragments fragments, std::string instruction, Rig rig) const {
    instruction = replaced(instruction, "<A>", fragments.add(a, field(line, "a"), 0));
    Words expected = fragments.data;
    const std::string sums = fragments.add(c, field(line, "c"), 32);
    fragments.add(product_of(a, b, c), field(line, "c"), 32, &expected);
    while (instruction.find("<D>") != std::string::npos) instruction = replaced(instruction, "<D>", sums);
    rig.data = fragments.data;
    EXPECT_TRUE(run_clean(fragments.loads + instruction + fragments.stores, rig).data == expected) << instruction;
  }
};

std::vector<Atom> atoms(const std::string& family) {
  std::vector<Atom> found;
  std::ifstream file(HEDDLE_SOURCE_DIR "/tests/data/atoms.jsonl");
  for (std::string line; std::getline(file, line);) {
    if (field(line, "name").starts_with(family)) found.emplace_back(line);
  }
  return found;
}

TEST(TensorCores, EveryMmaMultiplies) {
  const std::vector<Atom> all = atoms("mma.");
  ASSERT_EQ(all.size(), 32);
  for (const Atom& atom : all) {
    const std::string lanes = field(atom.line, "thread_ids");
    Fragments fragments{.lanes = enumerate(lanes.empty() ? "32:1" : lanes), .stores = {}};
    const std::string b = fragments.add(atom.b, field(atom.line, "b"), 16);
    atom.check(fragments, "mma.sync.aligned.row.col" + atom.name.substr(3) + " <D>, <A>, " + b + ", <D>;", {});
  }
}

// B goes to shared memory as the manual's canonical layouts say, for a swizzle of `span` bytes; 16 is none.
void check_wgmma(const Atom& atom, unsigned span, bool mn_major) {
  const unsigned size = width_of(atom.b.type) / 8, run = span / size;
  const unsigned leading = mn_major && span > 16 ? 16 * span : 128, stride = span == 16 ? 256 : 8 * span;
  Fragments fragments{.lanes = enumerate("128:1"), .stores = {}};
  Words tile(8192);
  for (unsigned at = 0; at < atom.b.values.size(); ++at) {
    const unsigned n = at % atom.b.rows, k = at / atom.b.rows;
    unsigned byte = n % 8 * span + n / 8 * stride + (span == 16 ? k % run * size + k / run * leading : k * size);
    if (mn_major)
      byte = n % run * size + k % 8 * span +
             (span == 16 ? n / run * stride + k / 8 * leading : n / run * leading + k / 8 * stride);
    put(tile, 8 * (byte ^ (byte >> 3 & (span - 16))), encode(atom.b.values[at], atom.b.type));
  }
  fragments.data.resize(128 * Fragments::thread_words);
  fragments.data.insert(fragments.data.end(), tile.begin(), tile.end());
  const std::uint64_t mode = span == 16 ? 0 : 8 - std::countr_zero(span);
  const bool floats = atom.c.type != "s32";
  atom.check(fragments,
             "mov.u32 %r190, 0; fill: add.u32 %r191, %r190, %t; mad.wide.u32 %rd1, %r191, 4, %data; ld.global.u32 "
             "%r192, [%rd1 + 131072];"
             "mad.lo.u32 %r191, %r191, 4, dynamic; st.shared.u32 [%r191], %r192; add.u32 %r190, %r190, 128;"
             "setp.lt.u32 %p1, %r190, 8192; @%p1 bra fill; fence.proxy.async; bar.sync 0; mov.u64 %rd1, dynamic; "
             "shr.u64 %rd1, %rd1, 4;"
             "or.b64 %rd1, %rd1, " +
                 std::to_string(mode << 62 | std::uint64_t{stride} << 28 | leading << 12) +
                 "; wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned" + atom.name.substr(5) +
                 " <D>, <A>, %rd1, 1" + (floats ? ", 1, 1" : "") + (size == 2 ? (mn_major ? ", 1" : ", 0") : "") +
                 "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
             {.threads = 128, .outside = ".extern .shared .align 1024 .b8 dynamic[];", .dynamic_shared = 32768});
}

TEST(TensorCores, EveryWgmmaMultipliesUnderEverySwizzle) {
  const std::vector<Atom> all = atoms("wgmma.");
  ASSERT_EQ(all.size(), 42);
  for (std::size_t index = 0; index < all.size(); ++index) {  // each type has 7 widths, so it meets all 4 swizzles
    check_wgmma(all[index], 16U << index % 4, false);
    if (width_of(all[index].b.type) == 16) check_wgmma(all[index], 16U << index % 4, true);
  }
}

TEST(TensorCores, CutOffSmallProductsAsTheHardwareDoes) {
  // 1 + 15 * 2^-26 loses every small product; 1 + 15 * 2^-25 keeps them, and is then cut to 1 + 3 * 2^-23.
  const auto first_sum = [](const std::string& small) {
    return run_clean(
               "and.b32 %r9, %t, 3; setp.eq.u32 %p1, %r9, 0; mov.b32 %r1, 0x" + small + small + "; selp.b32 %r2, 0x" +
               small +
               "3F80, %r1, %p1; mov.b32 %r3, 0x3F803F80; mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%r4, %r5, %r6, %r7}, {%r2, %r2, %r1, %r1}, {%r3, %r3}, {0, 0, 0, 0}; st.global.u32 [%mine], %r4;")
        .data[0];
  };
  EXPECT_EQ(first_sum("3280"), 0x3F800000);
  EXPECT_EQ(first_sum("3300"), 0x3F800003);
}

TEST(TensorCores, SparseMetadataMustNameTwoPositionsInOrder) {
  const auto outcome = [](const std::string& form, const std::string& metadata) {
    return run("mov.b32 %r1, 0; mov.b32 %r3, " + metadata + "; mma." + form +
               ".sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, "
               "{%r1, %r1, %r1, %r1}, {0, 0, 0, 0}, %r3, 0;")
        .outcome;
  };
  EXPECT_EQ(outcome("sp::ordered_metadata", "0xE4DC9844"), Outcome::completed);
  EXPECT_EQ(outcome("sp", "0x44444441"), Outcome::completed);
  EXPECT_EQ(outcome("sp::ordered_metadata", "0x44444441"), Outcome::illegal);
  EXPECT_EQ(outcome("sp", "0x44445444"), Outcome::illegal);
}

TEST(TensorCores, WmmaMultipliesInEveryShapeAndOrder) {
  for (const auto& [m, n] : {std::pair{16, 16}, {32, 8}, {8, 32}}) {
    for (const bool by_rows : {true, false}) {
      std::mt19937 random(m);
      std::array matrices{Matrix{m, 16, "f16"}, Matrix{n, 16, "f16"}, Matrix{m, n, "f32"}, Matrix{}};
      for (Matrix& matrix : matrices) matrix.randomise(random);
      matrices[3] = product_of(matrices[0], matrices[1], matrices[2]);
      Words expected(4096);
      for (std::size_t which = 0; which < 4; ++which) {
        const Matrix& matrix = matrices[which];
        for (int at = 0; at < matrix.rows * matrix.columns; ++at) {
          const int row = at % matrix.rows, column = at / matrix.rows;
          const int place = by_rows != (which == 1) ? 32 * row + column : row + 32 * column;  // B is held as N by K
          put(expected, which * 32768 + place * width_of(matrix.type), encode(matrix.values[at], matrix.type));
        }
      }
      const std::string order = by_rows ? ".row" : ".col",
                        form = ".sync.aligned.m" + std::to_string(m) + "n" + std::to_string(n) + "k16" + order;
      const auto list = [](int first) {
        std::string text = " {%r" + std::to_string(first);
        for (int next = 1; next < 8; ++next) text += ", %r" + std::to_string(first + next);
        return text + "}";
      };
      const std::string body = "wmma.load.a" + form + ".f16" + list(0) + ", [%data], 32; wmma.load.b" + form + ".f16" +
                               list(8) + ", [%data + 4096], 32; wmma.load.c" + form + ".f32" + list(16) +
                               ", [%data + 8192], 32; wmma.mma" + form + order + ".f32.f32" + list(24) + "," + list(0) +
                               "," + list(8) + "," + list(16) + "; wmma.store.d" + form + ".f32 [%data + 12288]," +
                               list(24) + ", 32;";
      EXPECT_TRUE(run_clean(body, {.data = Words(expected.begin(), expected.begin() + 3072), .words = 4096}).data ==
                  expected)
          << form;
    }
  }
}

TEST(MatrixMoves, TransposeAndRoundTrip) {
  Rig rig;
  for (unsigned word = 0; word < 32; ++word) rig.data.push_back((2 * word + 1) << 16 | 2 * word);
  const Result result = run_clean(R"(
    ld.global.u32 %r1, [%mine]; mad.lo.u32 %r2, %t, 16, %s; stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r2], {%r1};
    ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r3}, [%r2]; st.global.u32 [%mine], %r3;
    movmatrix.sync.aligned.m8n8.trans.b16 %r4, %r3; st.global.u32 [%mine + 128], %r4;)",
                                  rig);
  for (unsigned lane = 0; lane < 32; ++lane) {
    const unsigned low = lane % 4 * 16 + lane / 4;
    EXPECT_EQ(result.data[lane], (low + 8) << 16 | low);
    EXPECT_EQ(result.data[32 + lane], rig.data[lane]);
  }
}

}  // namespace
}  // namespace heddle::emulator::test
