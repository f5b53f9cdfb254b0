#include "archive/sinks.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include "base/error.h"

namespace rl {
namespace {

constexpr int kMostLinks = 40;

// `write` takes the bytes and how many came before them.
template <class Write>
bool write_all(std::string_view bytes, const Write& write) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = write(bytes.substr(done), done);
    if (count < 0 && errno != EINTR) return false;
    done += count < 0 ? 0 : count;
  }
  return true;
}

std::filesystem::path without_links(std::filesystem::path path) {
  std::error_code error;
  for (int links = 0; links < kMostLinks && std::filesystem::is_symlink(path, error); ++links) {
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
  }
  return path;
}

}  // namespace

bool MemorySink::write_at(uint64_t position, std::string_view more) {
  try {
    bytes.replace(position, more.size(), more);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void MemorySink::blame() { fail_as(kMemoryError, "out of memory while saving"); }

FileSink::FileSink(std::string path) : path_(std::move(path)) {
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    file_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (!exists || access(path_.c_str(), W_OK) == 0) {
    const std::filesystem::path target = without_links(path_);
    target_ = target;
    temporary_ = target.parent_path() / format(".rushlight-{:08x}{:08x}.tmp", std::random_device()(), getpid());
    file_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
    if (file_ >= 0 && exists) fchmod(file_, old.st_mode & 0777);
  }
  error_ = errno;
  if (file_ < 0) FileSink::blame();
}

FileSink::~FileSink() {
  if (file_ >= 0) close(file_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

bool FileSink::write_at(uint64_t position, std::string_view bytes) {
  const auto write = [&](std::string_view rest, size_t done) {
    return pwrite(file_, rest.data(), rest.size(), static_cast<off_t>(position + done));
  };
  const bool written = temporary_.empty() ? held_.write_at(position, bytes) : write_all(bytes, write);
  if (!written) error_ = errno;
  return written;
}

void FileSink::blame() { fail("cannot save to '{}': {}", path_, std::generic_category().message(error_)); }

void FileSink::commit() {
  const auto stream = [&](std::string_view rest, size_t /*done*/) { return write(file_, rest.data(), rest.size()); };
  const bool done = temporary_.empty() ? write_all(held_.bytes, stream)
                                       : fsync(file_) == 0 && rename(temporary_.c_str(), target_.c_str()) == 0;
  error_ = errno;
  if (!done) blame();
  temporary_.clear();
}

}  // namespace rl
