#include <mutex>
#include <set>

#include "api/c_border.h"
#include "base/os/process.h"

void rushlight::load_plugin(const std::string& path) {
  // A plugin may load another.
  static std::recursive_mutex mutex;
  static auto& started = *new std::set<void*>;
  const std::lock_guard lock(mutex);
  // With no slash, the system would search its own folders.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  const rl::SharedLibrary library({file.c_str()}, nullptr);
  if (!library.failure.empty()) throw Error("OSError", "cannot load the plugin: " + library.failure);
  void* const start = library.find("rushlight_plugin_init");
  if (!start) throw Error("OSError", "'" + path + "' is no plugin, since it does not export rushlight_plugin_init");
  if (!started.insert(start).second) return;
  try {
    c::call_back(reinterpret_cast<rushlight_status (*)()>(start));
  } catch (...) {
    started.erase(start);
    throw;
  }
}
