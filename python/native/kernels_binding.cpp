#include "kernels_binding.h"

#include "api/engine.h"
#include "api/full/building.h"

namespace rl {
namespace {

std::string path_in(const nb::bytes& path) { return {path.c_str(), path.size()}; }

void build(const nb::bytes& path, nb::handle examples, const nb::list& targets, const nb::list& threads,
           const nb::str& symbol, nb::handle progress) {
  rushlight::BuildOptions options{.symbol = python_text(symbol)};
  for (const nb::handle target : targets) options.targets.push_back(python_text(target));
  for (const nb::handle count : threads) options.threads.push_back(nb::cast<int>(count));
  options.progress = [&](const std::string& target, size_t done, size_t total) {
    progress(to_python_str(target), done, total);
  };
  rl::build_kernels(path_in(path), [&] { examples(); }, options);
}

}  // namespace

void bind_kernels(nb::module_& module) {
  module.def("build_kernels", build);
  module.def("load_kernels", [](const nb::bytes& path) { load_kernels(path_in(path)); });
}

}  // namespace rl
