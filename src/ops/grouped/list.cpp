// Checks a list of unrelated products, and deals them out to launches.
#include <algorithm>

#include "ops/core/refusals.hpp"
#include "ops/grouped/grouped.hpp"
#include "ops/grouped/list_kernel.hpp"

namespace heddle::ops {
namespace {

constexpr std::size_t longest_list = 65536;

struct Access {
  ConstMatrixView view;
  std::size_t product;
  bool writes;
  Span bytes = span_of(view);
};

std::vector<Access> accesses_of(const std::vector<ListedProduct>& products) {
  std::vector<Access> accesses;
  for (std::size_t i = 0; i < products.size(); ++i) {
    if (products[i].problem.empty()) continue;
    const GemmCall& call = products[i].call;
    const auto add = [&](const ConstMatrixView& view, bool writes) {
      if (!is_empty(view)) accesses.push_back({view, i, writes});
    };
    const auto read = [&](const char* /*name*/, const ConstMatrixView& view) { add(view, false); };
    for_each_input(call, read);
    for_each_view(call.options.epilogue, read);
    add(call.d_rows.storage, true);
    if (call.options.d_scale) add(*call.options.d_scale, true);
    for (const EpilogueOutput& output : call.options.epilogue.outputs) add(output.view, true);
  }
  return accesses;
}

/// In the order of their addresses, a view can meet only those that start within it.
void check_independence(std::vector<Access> accesses) {
  std::ranges::sort(accesses, {}, [](const Access& access) { return access.bytes.first; });
  std::vector<const Access*> read, written;
  for (const Access& access : accesses) {
    for (std::vector<const Access*>* const earlier : {&written, &read}) {
      if (earlier == &read && !access.writes) continue;
      std::erase_if(*earlier,
                    [&](const Access* one) { return one->bytes.first + one->bytes.bytes <= access.bytes.first; });
      for (const Access* const other : *earlier) {
        if (other->product == access.product || !overlap(other->view, access.view)) continue;
        const auto [writer, user] = access.writes ? std::pair(&access, other) : std::pair(other, &access);
        refuse("gemm_list: product ", static_cast<i64>(writer->product), " writes what product ",
               static_cast<i64>(user->product), user->writes ? " writes" : " reads", ", but they run in no order");
      }
    }
    (access.writes ? written : read).push_back(&access);
  }
}

/// Throws if `gemm` would refuse the product.
ListedProduct checked(runtime::Device& device, const GemmArguments& each, Stream stream) {
  if (each.options.stream != stream) refuse("its stream is not the first product's");
  const GemmCall call = gemm_call(each.a, each.b, each.d, each.options);
  const GemmProblem problem = describe_product(call);
  if (!problem.empty() && capacity_for(problem, device) == 0)
    check_workspace(cached_plan(device, problem).best.plan.workspace_bytes(), call);
  return {call, problem};
}

}  // namespace

void gemm_list(runtime::Device& device, std::span<const GemmArguments> list) {
  if (list.size() > longest_list)
    refuse("gemm_list: there are ", static_cast<i64>(list.size()), " products, and there may be ", i64{longest_list});
  std::vector<ListedProduct> products;
  products.reserve(list.size());
  for (const GemmArguments& each : list) {
    const std::string name = "gemm_list: product " + std::to_string(products.size());
    products.push_back(within(name.c_str(), [&] { return checked(device, each, list.front().options.stream); }));
  }
  check_independence(accesses_of(products));

  std::vector<std::pair<GemmProblem, std::vector<const ListedProduct*>>> waiting;
  for (const ListedProduct& product : products) {
    const std::size_t capacity = product.problem.empty() ? 0 : capacity_for(product.problem, device);
    if (capacity == 0) {
      run(device, product.call);
      continue;
    }
    const GemmProblem layer = without_sizes(product.problem);
    auto launch = std::ranges::find(waiting, layer, &decltype(waiting)::value_type::first);
    if (launch == waiting.end()) launch = waiting.insert(launch, {layer, {}});
    launch->second.push_back(&product);
    if (launch->second.size() < capacity) continue;
    run(device, ListCall{launch->second});
    waiting.erase(launch);
  }
  for (const auto& [layer, rest] : waiting) run(device, ListCall{rest});
}

}  // namespace heddle::ops

void heddle::gemm_list(std::span<const GemmArguments> products) {
  if (!products.empty()) ops::gemm_list(runtime::current_gpu(products.front().options.stream), products);
}
