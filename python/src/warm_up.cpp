// warm_up: compiling the kernels that some calls would need.
#include "bindings.hpp"
#include "emulation.hpp"
#include "ops/core/dispatch.hpp"

namespace heddle::python {

void bind_warm_up(nb::module_& module) {
  module.def("warm_up", [](const nb::callable& calls, bool sizes_are_fixed, const nb::callable& progress) {
    const KeepEmulators keep;
    ops::KernelCollector collector(sizes_are_fixed ? ops::Sizes::fixed : ops::Sizes::varying);
    calls();
    const nb::gil_scoped_release unlocked;
    return collector.prepare([&](std::size_t ready, std::size_t total) {
      run_signal_handlers();
      const nb::gil_scoped_acquire locked;
      progress(ready, total);
    });
  });
  module.def("start_warm_up", [](const nb::callable& calls, bool sizes_are_fixed) {
    const KeepEmulators keep;
    ops::KernelCollector collector(sizes_are_fixed ? ops::Sizes::fixed : ops::Sizes::varying);
    calls();
    const nb::gil_scoped_release unlocked;
    collector.start();
  });
}

}  // namespace heddle::python
