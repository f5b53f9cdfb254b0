#include "api/access.h"
#include "archive/load.h"
#include "archive/report.h"

namespace rushlight {
namespace {

using detail::Access;
using detail::run_on_engine;

Module open(const std::function<rl::Archive()>& read, ExtraFiles& extra_files) {
  return Access::wrap<Module>(run_on_engine([&] {
    rl::Archive archive = read();
    extra_files = std::move(archive.extra_files);
    return archive.root;
  }));
}

}  // namespace

Module load(const std::string& path, Device device) {
  ExtraFiles unwanted;
  return load(path, unwanted, device);
}

Module load(const std::string& path, ExtraFiles& extra_files, Device device) {
  return open([&] { return rl::load_archive(path, {.device = detail::own_device(device)}); }, extra_files);
}

Module load_from_memory(const void* data, size_t size, Device device) {
  ExtraFiles unwanted;
  return load_from_memory(data, size, unwanted, device);
}

Module load_from_memory(const void* data, size_t size, ExtraFiles& extra_files, Device device) {
  if (!data && size > 0) throw Error("ValueError", "the memory of an archive is null");
  const std::string_view bytes(static_cast<const char*>(data), size);
  return open([&] { return rl::load_archive(bytes, "<memory>", {.device = detail::own_device(device)}); }, extra_files);
}

Value inspect(const std::string& path) {
  return Access::wrap<Value>(run_on_engine([&] { return rl::summarize(rl::survey_archive(path)); }));
}

}  // namespace rushlight
