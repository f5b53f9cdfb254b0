#include "base/os/settings.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace rl {
namespace {

constexpr size_t kLongestFileName = 200;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

bool strict_mode() {
  const std::string value = environment("RUSHLIGHT_STRICT");
  return !value.empty() && value != "0";
}

std::string cache_directory() {
  if (std::string chosen = environment("RUSHLIGHT_CACHE_DIR"); !chosen.empty()) return chosen;
  // The XDG specification says to ignore a relative path.
  if (const std::string caches = environment("XDG_CACHE_HOME"); caches.starts_with('/')) return caches + "/rushlight";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/rushlight";
}

bool allows_winograd() { return environment("RUSHLIGHT_WINOGRAD") != "0"; }

std::string target_name() { return environment("RUSHLIGHT_TARGET"); }

bool has_stated_thread_count() { return std::getenv("OMP_NUM_THREADS") != nullptr; }

bool dumping() { return !environment("RUSHLIGHT_DUMP").empty(); }

void dump(std::string_view file_name, std::string_view text) {
  std::string name(file_name.substr(file_name.size() - std::min(file_name.size(), kLongestFileName)));
  for (char& letter : name) {
    if (!std::isalnum(static_cast<unsigned char>(letter)) && letter != '.' && letter != '-') letter = '_';
  }
  const std::filesystem::path folder = environment("RUSHLIGHT_DUMP");
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  std::ofstream file(folder / name);
  if (!(file << text)) fail("RUSHLIGHT_DUMP: cannot write {}", (folder / name).string());
}

}  // namespace rl
