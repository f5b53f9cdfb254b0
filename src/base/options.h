#pragma once

#include <string>
#include <string_view>

namespace rl {

// What the user has asked of the whole process. A call takes them once, as it starts, and hands them to the planner and
// the back end. So nothing reads the environment while the call runs, when another thread may be changing it.
struct Options {
  // What the environment variables say now. It is cheap while they stay the same, and the result lives for ever.
  static const Options& from_environment();
  // Those of the call that runs on this thread. Outside a call, those of the environment.
  static const Options& current();

  bool operator==(const Options&) const = default;

  bool dumps() const { return !dump_folder.empty(); }
  // Writes `text` to the dump folder. Characters that do not belong in a file name are replaced.
  void dump(std::string_view file_name, std::string_view text) const;

  bool is_strict = false;            // RUSHLIGHT_STRICT: falling back to the host is an error
  bool allows_winograd = true;       // RUSHLIGHT_WINOGRAD
  bool uses_cuda = true;             // RUSHLIGHT_CUDA: Python's CUDA tensors are ours to compute on
  bool states_thread_count = false;  // OMP_NUM_THREADS is set
  std::string target = {};           // RUSHLIGHT_TARGET; empty for the machine's own
  std::string cache_folder = {};     // RUSHLIGHT_CACHE_DIR, or the user's cache folder; empty if there is none
  std::string dump_folder = {};      // RUSHLIGHT_DUMP
};

// Makes the options current on this thread while it lives.
class OptionsScope {
 public:
  explicit OptionsScope(const Options& options);
  OptionsScope(const OptionsScope&) = delete;
  OptionsScope& operator=(const OptionsScope&) = delete;
  ~OptionsScope();

 private:
  const Options* outer_;
};

}  // namespace rl
