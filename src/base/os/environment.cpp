// Reads the options from the environment. A program may set a variable at any time before a call.
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "base/hash.h"
#include "base/options.h"

namespace rl {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string cache_folder() {
  if (std::string chosen = variable("RUSHLIGHT_CACHE_DIR"); !chosen.empty()) return chosen;
  // The XDG specification says to ignore a relative path.
  if (const std::string caches = variable("XDG_CACHE_HOME"); caches.starts_with('/')) return caches + "/rushlight";
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/rushlight";
}

Options read_options() {
  const auto is_on = [](const char* name) { return !variable(name).empty() && variable(name) != "0"; };
  return {.is_strict = is_on("RUSHLIGHT_STRICT"),
          .allows_winograd = variable("RUSHLIGHT_WINOGRAD") != "0",
          .uses_cuda = variable("RUSHLIGHT_CUDA") != "0",
          .states_thread_count = std::getenv("OMP_NUM_THREADS") != nullptr,
          .target = variable("RUSHLIGHT_TARGET"),
          .cache_folder = cache_folder(),
          .dump_folder = variable("RUSHLIGHT_DUMP")};
}

// Keeps one copy of each distinct set. It takes no lock, so a forked child cannot inherit one that is held.
const Options& intern(Options options) {
  struct Link {
    Options options;
    Link* next;
  };
  static std::atomic<Link*> first{nullptr};
  for (const Link* link = first; link; link = link->next) {
    if (link->options == options) return link->options;
  }
  auto* link = new Link{std::move(options), first};
  while (!first.compare_exchange_weak(link->next, link)) {
  }
  return link->options;
}

// glibc's setenv never changes or frees an entry, so the addresses of the entries stand for their text.
uint64_t environment_version() {
  uint64_t version = 0;
  for (char** entry = environ; entry && *entry; ++entry) version += mix_hash(1, reinterpret_cast<uintptr_t>(*entry));
  return version;
}

}  // namespace

const Options& Options::from_environment() {
  thread_local const Options* known = nullptr;
  thread_local uint64_t known_version = 0;
  if (const uint64_t version = environment_version(); !known || version != known_version) {
    known = &intern(read_options());
    known_version = version;
  }
  return *known;
}

}  // namespace rl
