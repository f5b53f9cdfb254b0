#include "api/access.h"
#include "archive/load.h"
#include "archive/report.h"
#include "archive/save.h"
#include "base/os/file_sink.h"
#include "runtime/host.h"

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

void Module::save(const std::string& path, const ExtraFiles& extra_files) const {
  run_on_engine([&] {
    const rl::SavedArchive archive(Access::unwrap(*this), nullptr);
    rl::FileSink file(path);
    archive.write(file, extra_files);
    file.commit();
    rl::Host& host = *rl::Context::current().host;
    if (archive.obstacle) {
      host.warn(rl::format("only Rushlight can load '{}', and not torch.jit: {}", path, describe(*archive.obstacle)));
    }
    if (archive.left_out) host.warn(rl::format("a branch of '{}' will raise: {}", path, describe(*archive.left_out)));
    return rl::Value();
  });
}

}  // namespace rushlight
