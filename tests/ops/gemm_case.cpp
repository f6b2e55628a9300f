#include "ops/gemm_case.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <sstream>

#include "harness/problem.hpp"
#include "ops/test_device.hpp"
#include "runtime/emulated.hpp"

namespace heddle::test {
namespace {

/// Words of the form NAME or NAME=VALUE, each of which must be taken.
class Fields {
 public:
  Fields(const std::string& words, char between, char equals) {
    std::istringstream in(words);
    for (std::string word; std::getline(in, word, between);) {
      const std::size_t at = std::min(word.find(equals), word.size());
      if (!word.empty()) fields_[word.substr(0, at)] = word.substr(std::min(at + 1, word.size()));
    }
  }

  std::optional<std::string> take(const std::string& key) {
    auto node = fields_.extract(key);
    return node ? std::optional(node.mapped()) : std::nullopt;
  }
  bool flag(const std::string& key) { return take(key).has_value(); }
  std::optional<i64> integer(const std::string& key) {
    const auto value = take(key);
    return value ? std::optional(std::stoll(*value)) : std::nullopt;
  }
  Type type(Type otherwise) {
    for (int i = 0; i < detail::type_count; ++i) {
      if (flag(name(static_cast<Type>(i)))) return static_cast<Type>(i);
    }
    return otherwise;
  }
  template <class Enum>
  Enum choice(const std::string& key, std::initializer_list<std::string> names) {
    const auto* const found = std::ranges::find(names, take(key).value_or(*names.begin()));
    if (found == names.end()) throw Error("the test has an unknown value for " + key);
    return static_cast<Enum>(found - names.begin());
  }
  void finish() const {
    if (!fields_.empty()) throw Error("the test has the unknown word " + fields_.begin()->first);
  }

 private:
  std::map<std::string, std::string> fields_;
};

Storage parse_storage(const std::string& words, Type type, Order order) {
  Fields fields(words, ',', ':');
  if (fields.flag("row")) order = Order::row;
  if (fields.flag("col")) order = Order::col;
  const Storage storage = {.type = fields.type(type),
                           .order = order,
                           .offset = fields.integer("offset").value_or(0),
                           .step = fields.integer("step").value_or(1),
                           .gap = fields.integer("gap").value_or(0),
                           .pad = fields.integer("pad"),
                           .pitch = fields.integer("pitch"),
                           .up = fields.flag("up"),
                           .back = fields.flag("back"),
                           .reversed = fields.flag("reversed"),
                           .same_rows = fields.flag("same_rows"),
                           .same_cols = fields.flag("same_cols"),
                           .one = fields.flag("one"),
                           .interleaved = fields.flag("interleaved"),
                           .scalar = fields.flag("scalar")};
  fields.finish();
  return storage;
}

Placement place(const Storage& storage, i64 batch, i64 rows, i64 cols) {
  if (storage.scalar) rows = cols = 1;
  if (storage.one) batch = 1;
  const bool by_rows = storage.order == Order::row;
  const i64 length = (by_rows ? cols : rows) * storage.step;
  const i64 vector = 128 / bits(storage.type);
  i64 pitch = storage.pitch.value_or(storage.pad ? length + *storage.pad : round_up(length, vector) + vector);
  const i64 batch_stride = (storage.interleaved ? pitch : pitch * (by_rows ? rows : cols)) + storage.gap;
  if (storage.interleaved) pitch = batch * batch_stride;

  Placement placed = {.view = {nullptr, storage.type, rows, cols, by_rows ? pitch : storage.step,
                               by_rows ? storage.step : pitch, batch, batch_stride}};
  if (batch * rows * cols == 0) return placed;
  placed.first = storage.offset;
  placed.size = storage.offset + 1;
  const auto span = [&](i64 extent, std::int64_t& stride, bool zero, bool negative) {
    if (zero) stride = 0;
    placed.size += (extent - 1) * stride;
    if (negative) placed.first += (extent - 1) * stride;
    if (negative) stride = -stride;
  };
  span(rows, placed.view.row_stride, storage.same_rows, storage.up);
  span(cols, placed.view.col_stride, storage.same_cols, storage.back);
  span(batch, placed.view.batch_stride, false, storage.reversed);
  return placed;
}

}  // namespace

MatrixView Placement::at(void* run) const {
  MatrixView placed = view;
  if (size > 0) placed.data = static_cast<u8*>(run) + first * bits(view.type) / 8;
  return placed;
}

Case::Case(const std::string& words) : line(words) {
  std::istringstream in(words);
  char times = 0;
  std::string rest;
  if (!(in >> m >> times >> n >> times >> k)) throw Error("the test does not start with a shape");
  std::getline(in, rest);
  Fields fields(rest, ' ', '=');
  batch = fields.integer("batch").value_or(1);
  const auto matrix = [&](const std::string& storage, Type type, Order order, i64 rows, i64 cols) {
    return place(parse_storage(storage, type, order), batch, rows, cols);
  };
  const Type input = fields.type(Type::bf16);
  a = matrix(fields.take("A").value_or(""), input, Order::row, m, k);
  b = matrix(fields.take("B").value_or(""), input, Order::col, k, n);
  d = matrix(fields.take("D").value_or(""), harness::result_type(a.view.type), Order::row, m, n);
  if (const auto storage = fields.take("C")) c = matrix(*storage, d.view.type, Order::row, m, n);
  if (const auto micro = fields.take("micro")) {
    const Type type = *micro == "e4m3" ? Type::e4m3 : Type::e8m0;
    scale_block = type == Type::e4m3 ? 16 : 32;
    a_scale = matrix(fields.take("a_scale").value_or(""), type, Order::row, m, ceil_div(k, scale_block));
    b_scale = matrix(fields.take("b_scale").value_or(""), type, Order::col, ceil_div(k, scale_block), n);
  }
  if (const auto storage = fields.take("a_scale")) a_scale = matrix(*storage, Type::f32, Order::col, m, 1);
  if (const auto storage = fields.take("b_scale")) b_scale = matrix(*storage, Type::f32, Order::row, 1, n);

  options = {.alpha = std::stod(fields.take("alpha").value_or("1")),
             .beta = std::stod(fields.take("beta").value_or("0")),
             .fast_fp8 = fields.flag("fast_fp8"),
             .reduce = fields.choice<ShareK>("reduce", {"auto", "none", "sliced", "split", "stream"}),
             .sum_order = fields.choice<SumOrder>("order", {"repeatable", "invariant", "atomic"}),
             .kernel = fields.choice<KernelFamily>("kernel", {"auto", "ampere", "hopper", "blackwell"})};
  workspace_offset = fields.integer("workspace");
  plan_text = fields.take("plan").value_or("");
  arch = static_cast<int>(fields.integer("arch").value_or(90));
  sms = static_cast<int>(fields.integer("sms").value_or(0));
  values = fields.choice<Values>("values", {"exact", "small", "real"});
  fields.finish();
  if (on_gpu() && arch != 90 && options.kernel != KernelFamily::blackwell) options.kernel = KernelFamily::ampere;
}

runtime::Device& Case::device() const {
  if (on_gpu()) return test::device();
  static std::mutex mutex;
  static std::map<int, runtime::EmulatedDevice> emulators;
  const std::scoped_lock lock(mutex);
  // So few SMs that a small problem takes several waves, and enough for the largest cluster.
  return emulators.try_emplace(arch, emulator::Options{.arch = arch, .sm_count = 8, .profile = false}).first->second;
}

runtime::DeviceInfo Case::planned_device() const {
  runtime::DeviceInfo info = device().info();
  info.shared_bytes_per_block =
      std::min(info.shared_bytes_per_block, runtime::nominal_device(arch).shared_bytes_per_block);
  if (sms > 0) info.sm_count = sms;
  return info;
}

ops::GemmProblem Case::problem() const {
  std::uintptr_t slot = 0;
  const auto somewhere = [&](const Placement& placed) { return placed.at(std::bit_cast<void*>(++slot << 40)); };
  GemmOptions all = options;
  if (c) all.c = somewhere(*c);
  if (a_scale) all.a_scale = somewhere(*a_scale);
  if (b_scale) all.b_scale = somewhere(*b_scale);
  return ops::describe_gemm(somewhere(a), somewhere(b), somewhere(d), all);
}

ops::Plan Case::plan() const {
  const runtime::DeviceInfo info = planned_device();
  const ops::Planner planner = ops::planner_for(problem(), info);
  return plan_text.empty() ? planner.for_call() : planner.complete(plan_text);
}

bool Case::leaves_the_choice() const { return plan_text.empty() && sms == 0 && (arch == 90 || !on_gpu()); }

}  // namespace heddle::test
