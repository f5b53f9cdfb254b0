#include <set>

#include "api/numpy_files.h"
#include "archive/save.h"
#include "base/os/file_sink.h"
#include "runtime/host.h"

namespace rushlight {
namespace {

using namespace detail;
using rl::fail_as;
using rl::kValueError;

// A model chooses the keys of its result, and people unzip these files.
void check_array_name(const std::string& name) {
  if (name.find('\0') != std::string::npos) fail_as(kValueError, "the name of an array has a null byte in it");
  std::string path = name;
  std::ranges::replace(path, '\\', '/');
  if (path.starts_with('/') || ("/" + path).find("/../") != std::string::npos) {
    fail_as(kValueError, "the name of an array is a path that leaves its folder: {}", name);
  }
}

}  // namespace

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

void save_npz(const std::string& path, const NamedTensors& arrays, bool compress) {
  detail::guarded([&] {
    rl::FileSink file(path);
    rl::ZipWriter zip(file, "");
    std::set<std::string> names;
    for (const auto& array : arrays) {
      const std::string& name = array.first;
      const std::string header = within("cannot write '" + path + "'", [&] {
        check_array_name(name);
        if (!names.insert(name).second) fail_as(kValueError, "two arrays would be named {}", name);
        return header_for(array.second);
      });
      const Tensor dense = array.second.to(Device::cpu()).contiguous();
      const std::string_view parts[] = {header, bytes_of(dense)};
      zip.add_parts(name + ".npy", parts, compress);
    }
    zip.finish();
    file.commit();
  });
}

}  // namespace rushlight
