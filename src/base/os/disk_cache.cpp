#include "base/os/disk_cache.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"

namespace rl {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kCacheBytes = 256 << 20;
constexpr off_t kMostEntryBytes = 16 << 20;
constexpr int kWritesPerTrim = 512;

// Empty if there is no folder that we can trust with machine code.
fs::path private_folder(const std::string& root) {
  if (root.empty()) return {};
  const fs::path folder = fs::path(root) / format("kernels-{}", geteuid());
  std::error_code ignored;
  fs::create_directories(root, ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  const bool trusted = lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
                       (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return trusted ? folder : fs::path();
}

std::string seal_of(const Digest& name, std::string_view object) { return to_text(name) + to_text(digest_of(object)); }

// Empty for anything but a plain file of a likely size, since reading a pipe could wait for ever.
std::string read_entry(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return {};
  const std::unique_ptr<const int, void (*)(const int*)> closer(&file, [](const int* opened) { close(*opened); });
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > kMostEntryBytes) return {};
  std::string content(status.st_size, '\0');
  return read(file, content.data(), content.size()) == status.st_size ? content : std::string();
}

// Passing `ulimit -f` raises a signal that ends the process.
bool may_write(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

// Removes the files that were written longest ago.
void trim(const fs::path& folder) {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  std::error_code failed;
  for (fs::directory_iterator file(folder, failed), end; !failed && file != end; file.increment(failed)) {
    std::error_code gone;
    const uintmax_t size = file->file_size(gone);
    if (!gone) files.emplace_back(file->last_write_time(gone), size, file->path());
  }
  std::ranges::sort(files, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, size, path] : files) {
    if (total + size > kCacheBytes) {
      fs::remove(path, failed);
    } else {
      total += size;
    }
  }
}

}  // namespace

std::optional<std::string> read_cached_object(const std::string& cache_folder, const Digest& name) {
  const fs::path folder = private_folder(cache_folder);
  if (folder.empty()) return std::nullopt;
  const std::string content = read_entry(folder / to_text(name));
  const size_t seal_size = seal_of(name, "").size();
  if (content.size() <= seal_size) return std::nullopt;
  std::string object = content.substr(seal_size);
  return content.starts_with(seal_of(name, object)) ? std::optional(std::move(object)) : std::nullopt;
}

void write_cached_object(const std::string& cache_folder, const Digest& name, const std::string& object) {
  const fs::path folder = private_folder(cache_folder);
  if (folder.empty() || !may_write(object.size() + seal_of(name, "").size())) return;
  static std::atomic<int> writes{0};
  if (writes++ % kWritesPerTrim == 0) trim(folder);
  // Renaming publishes the whole file or none of it.
  std::string draft = (folder / "draft-XXXXXX").string();
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  const std::string content = seal_of(name, object) + object;
  const bool written = write(file, content.data(), content.size()) == std::ssize(content);
  if (close(file) != 0 || !written || rename(draft.c_str(), (folder / to_text(name)).c_str()) != 0) {
    unlink(draft.c_str());
  }
}

}  // namespace rl
