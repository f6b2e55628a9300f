// Questions about tensor maps and the bulk copies that use them. A load's answer is all of shared memory, and a
// store's the whole tensor with its padding, so bytes that should stay untouched are compared too.
#include <fmt/core.h>

#include <algorithm>

#include "matrix.hpp"

namespace hardware {
namespace {

constexpr unsigned buffer_bytes = 8 * 1024;

struct TypeRow {
  const char* name;
  CUtensorMapDataType type;
  const char* format;
};

const TypeRow& type_named(std::string_view name) {
  static const std::vector<TypeRow> rows{
      {"u8", CU_TENSOR_MAP_DATA_TYPE_UINT8, "u8"},       {"u16", CU_TENSOR_MAP_DATA_TYPE_UINT16, "u16"},
      {"u32", CU_TENSOR_MAP_DATA_TYPE_UINT32, "u32"},    {"s32", CU_TENSOR_MAP_DATA_TYPE_INT32, "s32"},
      {"u64", CU_TENSOR_MAP_DATA_TYPE_UINT64, "u64"},    {"s64", CU_TENSOR_MAP_DATA_TYPE_INT64, "s64"},
      {"f16", CU_TENSOR_MAP_DATA_TYPE_FLOAT16, "f16"},   {"f32", CU_TENSOR_MAP_DATA_TYPE_FLOAT32, "f32"},
      {"f64", CU_TENSOR_MAP_DATA_TYPE_FLOAT64, "f64"},   {"bf16", CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, "bf16"},
      {"tf32", CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, "f32"}, {"f32_ftz", CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ, "f32"}};
  return *std::ranges::find(rows, name, &TypeRow::name);
}

struct Copy {
  std::string type = "f16";
  TensorMap map{};
  std::vector<int> coordinates{};
  std::vector<int> offsets{};      // im2col
  std::string operation = "load";  // or "store", or a reduction
  unsigned shared_offset = 0;
  unsigned multicast = 0;  // a mask over a cluster of four
  std::size_t bytes = 0;   // the tensor's size, where the map gives its own strides
  std::string edits{};     // statements that change the map at [copy], given the tensor's address as `data`
};

CUtensorMapSwizzle swizzle_of(unsigned bytes) { return static_cast<CUtensorMapSwizzle>(std::min(bytes / 32, 3U)); }

std::string list(const std::vector<int>& values) {
  std::string text;
  for (const int value : values) text += fmt::format("{}{}", text.empty() ? "{" : ", ", value);
  return text + "}";
}

unsigned box_bytes(const TensorMap& map, unsigned width) {
  unsigned bytes = width;
  for (std::size_t i = 0; i < map.box.size(); ++i) {
    const unsigned step = map.steps.empty() || !map.lower.empty() ? 1 : map.steps[i];
    bytes *= (map.box[i] + step - 1) / step;
  }
  return bytes;
}

// Makes `map` name an edited copy, which lies in the input buffer at `offset`.
std::string edit_map(const Copy& copy, std::size_t offset) {
  return fmt::format(R"(.reg .b64 word, edited, data;
.reg .b32 copy;
mov.u64 data, {};
cvta.global.u64 data, data;
add.u32 copy, base, {};
add.u64 edited, in, {};
setp.ge.u32 q, thread, 32; @q bra acquire;
setp.lt.u32 q, thread, 16; mad.wide.u32 at, thread, 8, map; mad.lo.u32 j, thread, 8, copy;
@q ld.u64 word, [at];
@q st.shared.u64 [j], word;
bar.warp.sync -1;
setp.ne.u32 q, thread, 0; @q bra publish;
{}
publish: bar.warp.sync -1;
tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [edited], [copy], 128;
acquire: bar.sync 0;
cvta.global.u64 map, edited;
fence.proxy.tensormap::generic.acquire.gpu [map], 128;
)",
                     copy.operation == "load" ? "in" : "out", buffer_bytes + 128, offset, copy.edits);
}

// Every block poisons its buffer and expects the bytes, block 0 asks for them, and each block that is to get them
// waits a bounded time. The last word of a block's answer says whether they came.
std::string load_statements(const Copy& copy, unsigned bytes) {
  const bool im2col = !copy.offsets.empty();
  return fmt::format(
      R"(.reg .b32 w, bar, rank, done;
add.u32 bar, base, {0};
mov.u32 rank, %cluster_ctarank;
mul.lo.u32 i, thread, 4;
poison: add.u32 j, base, i; st.shared.u32 [j], 0xeeeeeeee; add.u32 i, i, 512; setp.lt.u32 p, i, {0}; @p bra poison;
setp.eq.u32 q, thread, 0;
@q mbarrier.init.shared.b64 [bar], 1;
@q mbarrier.arrive.expect_tx.shared.b64 _, [bar], {1};
fence.mbarrier_init.release.cluster;
fence.proxy.async;
barrier.cluster.arrive; barrier.cluster.wait;
setp.eq.u32 q, index, 0;
add.u32 j, base, {2};
@q cp.async.bulk.tensor.{3}d.shared::cluster.global{4}.mbarrier::complete_tx::bytes{5} [j], [map, {6}], [bar]{7}{8};
mov.u32 done, 0; mov.u32 i, 0;
bfe.u32 j, {9}, rank, 1; setp.eq.u32 p, j, 0; @p bra arrived;
wait: mbarrier.test_wait.parity.shared.b64 p, [bar], 0; selp.u32 done, 1, 0, p; @p bra arrived;
add.u32 i, i, 1; setp.lt.u32 p, i, 100000; @p bra wait;
arrived: barrier.cluster.arrive; barrier.cluster.wait;
mul.lo.u32 i, thread, 4;
drain: add.u32 j, base, i; ld.shared.u32 w, [j]; setp.eq.u32 p, i, {0} - 4; selp.u32 w, done, w, p;
mad.lo.u32 j, rank, {0}, i; mad.wide.u32 at, j, 1, out; st.global.u32 [at], w;
add.u32 i, i, 512; setp.lt.u32 p, i, {0}; @p bra drain;
)",
      buffer_bytes, bytes, copy.shared_offset, copy.coordinates.size(), im2col ? ".im2col" : "",
      copy.multicast != 0 ? ".multicast::cluster" : "", list(copy.coordinates), im2col ? ", " + list(copy.offsets) : "",
      copy.multicast != 0 ? fmt::format(", {}", copy.multicast) : "", std::max(copy.multicast, 1U));
}

std::string store_statements(const Copy& copy) {
  const bool plain = copy.operation == "store";
  return fmt::format(R"(.reg .b32 w;
mul.lo.u32 i, thread, 4;
fill: mad.wide.u32 at, i, 1, in; ld.global.u32 w, [at]; add.u32 j, base, i; st.shared.u32 [j], w;
add.u32 i, i, 512; setp.lt.u32 p, i, {}; @p bra fill;
fence.proxy.async;
bar.sync 0;
setp.eq.u32 q, thread, 0;
add.u32 j, base, {};
@q cp{}.async.bulk.tensor.{}d.global.shared::cta{}{}.bulk_group [map, {}], [j];
cp.async.bulk.commit_group;
cp.async.bulk.wait_group 0;
)",
                     buffer_bytes, copy.shared_offset, plain ? "" : ".reduce", copy.coordinates.size(),
                     plain ? "" : "." + copy.operation, copy.map.lower.empty() ? ".tile" : ".im2col_no_offs",
                     list(copy.coordinates));
}

Bytes random_elements(std::size_t bytes, const Format& format, Random& random) {
  Bytes memory(bytes);
  for (std::size_t i = 0; i < bytes * 8 / format.bits; ++i)
    put(memory, i, format.bits / 8, format.random_element(random));
  return memory;
}

Question copy_question(const std::string& name, Copy copy) {
  const Format& format = format_named(type_named(copy.type).format);
  const unsigned width = format.bits / 8;
  TensorMap& map = copy.map;
  map.type = type_named(copy.type).type;
  std::size_t bytes = copy.bytes != 0 ? copy.bytes : (map.extents[0] * width + 31) / 16 * 16;  // rows are padded
  for (std::size_t i = 1; copy.bytes == 0 && i < map.extents.size(); ++i) {
    map.strides.push_back(bytes);
    bytes *= map.extents[i];
  }
  Random random(name);
  Question question{
      .threads = 128, .shared_bytes = buffer_bytes + 256, .map = map, .value_bytes = width, .kept = 1024 / width};
  if (copy.operation == "load") {
    question.blocks = question.cluster = copy.multicast != 0 ? 4 : 1;
    question.input = random_elements(bytes, format, random);
    question.output.resize(std::size_t{buffer_bytes} * question.blocks);
    question.ptx = load_statements(copy, box_bytes(map, width));
  } else {
    question.map_covers_output = true;
    question.input = random_elements(buffer_bytes, format, random);
    question.output = random_elements(bytes, format, random);
    question.ptx = store_statements(copy);
    if (copy.operation != "store") {
      question.normalise = [format](std::size_t, std::uint64_t value) { return format.without_payloads(value); };
    }
  }
  if (!copy.edits.empty()) {
    const std::size_t offset = (question.input.size() + 127) / 128 * 128;
    question.input.resize(offset + 128);
    question.ptx = edit_map(copy, offset) + question.ptx;
  }
  question.ptx = kernel_around(question.ptx);
  question.describe = [width](std::size_t i) { return fmt::format("byte {}", i * width); };
  return question;
}

void add(Cases& cases, const std::string& what, const Copy& copy) {
  const std::string name = fmt::format("{} {} {} at {}", copy.operation, copy.type, what, list(copy.coordinates));
  cases.push_back({name, [name, copy] { return copy_question(name, copy); }});
}

void add_tiled(Cases& cases, const std::string& operation) {
  const auto tiled = [&](const std::string& what, const TensorMap& map, const std::vector<int>& at,
                         unsigned offset = 0) {
    add(cases, what, {.map = map, .coordinates = at, .operation = operation, .shared_offset = offset});
  };
  for (const unsigned swizzle : {0, 32, 64, 128}) {
    const TensorMap map{.extents = {77, 19}, .box = {std::max(swizzle, 32U) / 2, 12}, .swizzle = swizzle_of(swizzle)};
    const std::string what = fmt::format("swizzle {}", swizzle);
    tiled(what, map, {8, 1});
    tiled(what, map, {72, 13});
    tiled(what + " off the pattern's period", map, {0, 0}, 384);
    if (operation == "load") tiled(what, map, {-8, -3});
    if (swizzle > 32)
      tiled(what + " wider than the box", {.extents = {77, 19}, .box = {16, 12}, .swizzle = map.swizzle}, {8, 1});
  }
  tiled("wholly outside", {.extents = {64, 8}, .box = {16, 4}}, {64, 8});
  tiled("a box larger than the tensor", {.extents = {5, 3}, .box = {32, 8}}, {0, 0});
  tiled("rank 1", {.extents = {301}, .box = {256}}, {96});
  tiled("rank 3", {.extents = {24, 5, 6}, .box = {16, 3, 4}}, {16, 3, 1});
  tiled("rank 4", {.extents = {40, 3, 4, 5}, .box = {32, 2, 3, 2}, .swizzle = swizzle_of(64)}, {16, 0, 2, 4});
  tiled("rank 5", {.extents = {8, 3, 2, 4, 3}, .box = {8, 2, 2, 3, 2}}, {0, 2, 0, 1, 1});
  tiled("steps", {.extents = {24, 11, 7}, .box = {16, 8, 5}, .steps = {1, 3, 2}}, {8, 5, 1});
}

// A run of `count` rows that ends before row `end`. Its addresses are right only if they wrap round at 2^64.
void add_ragged(Cases& cases, const std::string& operation) {
  constexpr int lines = 1 << 30;
  constexpr cuuint64_t row_bytes = 176;
  const TensorMap map{.extents = {80, lines, lines + 1, lines + 1},
                      .strides = {row_bytes, row_bytes, (cuuint64_t{1} << 34) - row_bytes},
                      .box = {64, 16, 1, 1},
                      .swizzle = swizzle_of(128)};
  for (const auto& [count, end] : {std::pair{5, 5}, {11, 37}, {16, 40}, {30, 33}, {0, 7}}) {
    add(cases, "a run of rows",
        {.map = map, .coordinates = {32, lines - count, end, lines}, .operation = operation, .bytes = 40 * row_bytes});
  }
}

void add_edited(Cases& cases, const std::string& operation) {
  const auto edited = [&](const std::string& what, const std::string& edits) {
    add(cases, "edited " + what,
        {.map = {.extents = {72, 19, 3}, .box = {32, 12, 2}, .swizzle = swizzle_of(64)},
         .coordinates = {16, 3, 0},
         .operation = operation,
         .edits = edits});
  };
  const auto replace = [](const std::string& field, int bits, const std::string& operands) {
    return fmt::format("tensormap.replace.tile.{}.shared::cta.b1024.b{} [copy], {};", field, bits, operands);
  };
  const std::string address = "add.u64 data, data, 336;" + replace("global_address", 64, "data");
  const std::string extents = replace("global_dim", 32, "0, 40") + replace("global_dim", 32, "1, 9");
  const std::string strides = replace("global_stride", 64, "0, 96") + replace("global_stride", 64, "1, 2048");
  edited("address", address);
  edited("extents", extents);
  edited("strides", strides);
  edited("batch of one", replace("global_dim", 32, "2, 1") + replace("global_stride", 64, "1, 0"));
  edited("everything", address + extents + strides);
}

void add_im2col(Cases& cases) {
  const auto gather = [&](const std::string& what, const TensorMap& map, const std::vector<int>& at,
                          const std::vector<int>& offsets) {
    add(cases, fmt::format("im2col {} tap {}", what, list(offsets)),
        {.map = map, .coordinates = at, .offsets = offsets});
  };
  TensorMap map{.extents = {24, 7, 5, 3}, .box = {16, 64}, .lower = {-1, -1}, .upper = {-1, -1}};
  gather("padded", map, {0, -1, -1, 0}, {0, 0});
  gather("padded", map, {16, 3, 2, 0}, {2, 1});
  gather("past the last image", map, {8, 4, 1, 2}, {1, 2});
  map.fill_nan = true;
  gather("NaN fill", map, {16, -1, -1, 0}, {0, 1});
  map.fill_nan = false;
  map.steps = {1, 2, 2, 1};
  gather("strided", map, {0, -1, -1, 0}, {1, 1});
  gather("strided", map, {0, 3, 1, 1}, {2, 0});
  gather("strided off the grid", map, {0, 2, 0, 0}, {0, 0});
  map = {.extents = {64, 9, 6, 2}, .box = {64, 40}, .lower = {0, -2}, .upper = {-2, 1}, .swizzle = swizzle_of(128)};
  gather("uneven corners, swizzled", map, {0, 5, -2, 0}, {2, 1});
  gather("rank 3", {.extents = {8, 11, 4}, .box = {8, 32}, .steps = {1, 3, 1}, .lower = {-2}, .upper = {-1}}, {0, 1, 0},
         {3});
  gather("rank 5", {.extents = {8, 4, 3, 3, 2}, .box = {8, 48}, .lower = {-1, 0, -1}, .upper = {-1, -1, 0}},
         {0, 1, 1, -1, 0}, {1, 0, 1});
  map = {.extents = {24, 7, 5, 3}, .box = {16, 32}, .lower = {0, 0}, .upper = {0, 0}};
  add(cases, "im2col", {.map = map, .coordinates = {16, 3, 3, 0}, .operation = "store"});
}

// Maps on either side of each of the driver's limits.
void add_limits(Cases& cases) {
  const auto limit = [&](const std::string& what, const TensorMap& map) {
    cases.push_back({"encode " + what, [map] { return Question{.input = Bytes(256), .map = map}; }});
  };
  const auto matrix = [](cuuint64_t extent, cuuint64_t stride, cuuint32_t inner, cuuint32_t outer) {
    return TensorMap{.extents = {extent, 8}, .strides = {stride}, .box = {inner, outer}};
  };
  for (const cuuint32_t side : {0, 1, 256, 257}) limit(fmt::format("outer side {}", side), matrix(64, 128, 8, side));
  for (const cuuint32_t side : {0, 4, 12, 24, 256, 264})
    limit(fmt::format("inner side {}", side), matrix(64, 128, side, 8));
  for (const cuuint64_t stride : {0ULL, 16ULL, 200ULL, 208ULL, (1ULL << 40) - 16, 1ULL << 40}) {
    limit(fmt::format("stride {}", stride), matrix(64, stride, 8, 8));
  }
  for (const cuuint64_t extent : {0ULL, 1ULL << 32, (1ULL << 32) + 1}) {
    limit(fmt::format("extent {}", extent), matrix(extent, 1ULL << 36, 8, 8));
  }
  const auto changed = [&](const std::string& what, TensorMap map, const std::function<void(TensorMap&)>& change) {
    change(map);
    limit(what, map);
  };
  const TensorMap plain = matrix(64, 128, 32, 8);
  for (const unsigned n : {8, 16}) changed(fmt::format("base {}", n), plain, [n](TensorMap& m) { m.base_offset = n; });
  for (const unsigned n : {0, 8, 9}) changed(fmt::format("step {}", n), plain, [n](TensorMap& m) { m.steps = {1, n}; });
  for (const unsigned n : {32, 64})
    changed(fmt::format("swizzle {}", n), plain, [n](TensorMap& m) { m.swizzle = swizzle_of(n); });
  limit("NaN fill of integers",
        {.type = CU_TENSOR_MAP_DATA_TYPE_UINT16, .extents = {64}, .box = {8}, .fill_nan = true});
  limit("rank 6", {.extents = {8, 1, 1, 1, 1, 1}, .strides = {16, 16, 16, 16, 16}, .box = {8, 1, 1, 1, 1, 1}});
  for (const cuuint32_t depth : {1, 2}) {
    limit(fmt::format("a box of {} KiB", 128 * depth),
          {.extents = {256, 256, 2}, .strides = {512, 1 << 17}, .box = {256, 256, depth}});
  }
  const TensorMap image{
      .extents = {64, 8, 8, 2}, .strides = {128, 1024, 8192}, .box = {8, 8}, .lower = {0, 0}, .upper = {0, 0}};
  for (const unsigned n : {0, 4, 256, 264})
    changed(fmt::format("channels {}", n), image, [n](TensorMap& m) { m.box[0] = n; });
  for (const unsigned n : {0, 1024, 1025})
    changed(fmt::format("pixels {}", n), image, [n](TensorMap& m) { m.box[1] = n; });
  for (const int n : {-129, -128, 7, 8})
    changed(fmt::format("corner {}", n), image, [n](TensorMap& m) { m.lower[0] = n; });
}

}  // namespace

Cases tma_cases() {
  Cases cases;
  add_tiled(cases, "load");
  add_tiled(cases, "store");
  for (const char* operation : {"load", "store", "add"}) {
    add_ragged(cases, operation);
    add_edited(cases, operation);
  }
  const TensorMap small{.extents = {21, 7}, .box = {16, 6}};
  for (const std::string& type : expand("<u8|u16|u32|s64|f32|f32_ftz|tf32|f64|bf16>")) {
    for (const char* operation : {"load", "store"}) add(cases, "ragged", {type, small, {16, 2}, {}, operation});
  }
  for (const std::string& type : expand("<f16|bf16|f32|tf32|f64>")) {
    add(cases, "NaN fill", {type, {.extents = {21, 7}, .box = {16, 6}, .fill_nan = true}, {16, 2}});
  }
  for (const std::string& pair : expand("<add u32|add s32|add u64|add f16|add bf16|add f32|add f32_ftz|add f64|min u32|"
                                        "min s32|min f16|max s64|max bf16|inc u32|dec u32|and u32|or u64|xor u32>")) {
    const std::size_t space = pair.find(' ');
    add(cases, "ragged",
        {pair.substr(space + 1), {.extents = {27, 7}, .box = {32, 6}}, {0, 2}, {}, pair.substr(0, space)});
  }
  for (const unsigned mask : {0xf, 0x5, 0x6}) {
    add(cases, fmt::format("multicast {:#x}", mask),
        {.map = {.extents = {77, 19}, .box = {64, 8}, .swizzle = swizzle_of(128)},
         .coordinates = {16, 14},
         .multicast = mask});
  }
  add_im2col(cases);
  add_limits(cases);
  return cases;
}

}  // namespace hardware
