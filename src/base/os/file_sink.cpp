#include "base/os/file_sink.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <random>
#include <system_error>

#include "base/error.h"

namespace rl {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;
constexpr uint64_t kCopyBlock = 1 << 20;
constexpr size_t kLongestStem = 200;

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

std::string temporary_name(const fs::path& target) {
  const std::string stem = target.filename().string().substr(0, kLongestStem);
  return folder_of(target) / format("{}.{:08x}.partial", stem, std::random_device()());
}

bool is_same_file(const struct stat& a, const struct stat& b) { return a.st_dev == b.st_dev && a.st_ino == b.st_ino; }

bool write_all(int file, uint64_t position, std::string_view bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(file, bytes.data() + done, bytes.size() - done, static_cast<off_t>(position + done));
    if (count < 0 && errno != EINTR) return false;
    done += count < 0 ? 0 : count;
  }
  return true;
}

// Gives `take` the position and the bytes of each block in a range of a file, until it returns false.
template <class Take>
bool for_each_block(int file, uint64_t begin, uint64_t end, const Take& take) {
  std::string block(std::min(kCopyBlock, end - begin), '\0');
  while (begin < end) {
    const ssize_t count = pread(file, block.data(), std::min(kCopyBlock, end - begin), static_cast<off_t>(begin));
    if (count <= 0 || !take(begin, std::string_view(block.data(), count))) return false;
    begin += count;
  }
  return true;
}

bool is_open_in(pid_t process, const struct stat& file) {
  std::error_code error;
  for (fs::directory_iterator entry(format("/proc/{}/fd", process), error), end; entry != end; entry.increment(error)) {
    struct stat opened{};
    struct stat link{};
    // The mode of the link is that of the descriptor.
    if (stat(entry->path().c_str(), &opened) == 0 && is_same_file(opened, file) &&
        lstat(entry->path().c_str(), &link) == 0 && (link.st_mode & S_IWUSR) != 0) {
      return true;
    }
  }
  return false;
}

// The kernel refuses a read lease on a file that any process has open for writing. Where it grants no leases, as on
// NFS, we can still look at this process and at the one that started it.
bool has_writer(int file, const struct stat& status) {
  // A broken lease sends SIGIO, which would end the process. This signal is ignored by default.
  fcntl(file, F_SETSIG, SIGURG);
  if (fcntl(file, F_SETLEASE, F_RDLCK) == 0) return fcntl(file, F_SETLEASE, F_UNLCK), false;
  struct statfs system{};
  const bool is_refused = errno == EAGAIN && fstatfs(file, &system) == 0 && system.f_type != NFS_SUPER_MAGIC;
  return is_refused || is_open_in(getpid(), status) || is_open_in(getppid(), status);
}

// Access control lists are among them.
std::map<std::string, std::string> extended_attributes(int file) {
  std::map<std::string, std::string> attributes;
  std::string names(XATTR_LIST_MAX, '\0');
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t length = flistxattr(file, names.data(), names.size());
  for (ssize_t at = 0; at < length;) {
    const std::string name(names.c_str() + at);
    const ssize_t size = fgetxattr(file, name.c_str(), value.data(), value.size());
    attributes[name] = value.substr(0, std::max<ssize_t>(size, 0));
    at += std::ssize(name) + 1;
  }
  return attributes;
}

bool copy_metadata(int from, const struct stat& status, int to) {
  struct stat own{};
  if (fstat(to, &own) != 0) return false;
  const bool has_owner = own.st_uid == status.st_uid && own.st_gid == status.st_gid;
  if (!has_owner && fchown(to, status.st_uid, status.st_gid) != 0) return false;
  const std::map<std::string, std::string> wanted = extended_attributes(from);
  std::map<std::string, std::string> inherited = extended_attributes(to);
  for (const auto& [name, value] : wanted) {
    const auto present = inherited.extract(name);
    if (present && present.mapped() == value) continue;
    if (fsetxattr(to, name.c_str(), value.data(), value.size(), 0) != 0) return false;
  }
  for (const auto& [name, value] : inherited) {
    if (fremovexattr(to, name.c_str()) != 0) return false;
  }
  return fchmod(to, status.st_mode & ALLPERMS) == 0;
}

}  // namespace

FileSink::Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

FileSink::FileSink(std::string path) : path_(std::move(path)), target_(path_) {
  if (path_.find('\0') != std::string::npos) fail_as(kValueError, "the path has a null byte in it");
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  require(exists || (errno == ENOENT && !path_.empty()));
  errno = EISDIR;
  require(!S_ISDIR(old.st_mode));
  follow_links();
  if (!names_descriptor_ && (!exists || S_ISREG(old.st_mode))) {
    require(!exists || faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) == 0);
    stage_beside_target(!exists);
    require(exists || is_beside_target_);
  }
  if (!is_beside_target_) staged_ = memfd_create("rushlight", MFD_CLOEXEC);
  require(staged_.is_open());
}

FileSink::~FileSink() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void FileSink::require(bool succeeded) {
  if (succeeded) return;
  error_ = errno;
  FileSink::blame();
}

void FileSink::blame() { fail("cannot write '{}': {}", path_, std::generic_category().message(error_)); }

// A link in /proc stands for an open file, whatever name it shows.
void FileSink::follow_links() {
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(target_, error); ++links) {
    struct statfs system{};
    names_descriptor_ = statfs(folder_of(target_).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
    if (names_descriptor_) return;
    target_ = target_.parent_path() / fs::read_symlink(target_, error);
  }
}

void FileSink::stage_beside_target(bool is_new) {
  const mode_t mode = is_new ? 0666 : 0600;
  // Only through /proc can such a file be given a name later.
  if (access("/proc/self/fd", X_OK) == 0) {
    staged_ = open(folder_of(target_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  }
  if (!staged_.is_open()) {
    std::string name = temporary_name(target_);
    staged_ = open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    if (staged_.is_open()) temporary_ = std::move(name);
  }
  is_beside_target_ = staged_.is_open();
}

bool FileSink::write_at(uint64_t position, std::string_view bytes) {
  if (!write_all(staged_, position, bytes)) return error_ = errno, false;
  size_ = std::max(size_, position + bytes.size());
  return true;
}

void FileSink::append(std::string_view bytes) {
  if (!write_at(size_, bytes)) blame();
}

bool FileSink::rename_over_target() {
  const Descriptor old = open(target_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  struct stat status{};
  if (!old.is_open() && errno != ENOENT) return false;
  if (old.is_open() && (fstat(old, &status) != 0 || status.st_nlink != 1 || has_writer(old, status) ||
                        !copy_metadata(old, status, staged_))) {
    return false;
  }
  require(fsync(staged_) == 0);
  if (temporary_.empty()) {
    const std::string nameless = format("/proc/self/fd/{}", static_cast<int>(staged_));
    const auto link_as = [&](const std::string& name) {
      return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (!old.is_open() && link_as(target_)) return true;
    // A link cannot replace a file.
    std::string name = temporary_name(target_);
    if (!link_as(name)) return false;
    temporary_ = std::move(name);
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) return false;
  temporary_.clear();
  return true;
}

// What lies past the old end goes first. If there is no room for it, the old bytes are still untouched.
void FileSink::overwrite(int file) {
  struct stat old{};
  require(fstat(file, &old) == 0);
  const uint64_t overlap = std::min<uint64_t>(old.st_size, size_);
  const auto copy = [&](uint64_t position, std::string_view block) { return write_all(file, position, block); };
  if (!for_each_block(staged_, overlap, size_, copy)) {
    error_ = errno;
    std::ignore = ftruncate(file, old.st_size);
    blame();
  }
  require(for_each_block(staged_, 0, overlap, copy) && ftruncate(file, static_cast<off_t>(size_)) == 0 &&
          fsync(file) == 0);
}

void FileSink::stream(int file, const std::function<void()>& on_signal) {
  require(for_each_block(staged_, 0, size_, [&](uint64_t /*position*/, std::string_view rest) {
    while (!rest.empty()) {
      const ssize_t count = write(file, rest.data(), rest.size());
      if (count < 0 && errno != EINTR) return false;
      rest.remove_prefix(std::max<ssize_t>(count, 0));
      if (!rest.empty()) on_signal();
    }
    return true;
  }));
}

void FileSink::commit(const std::function<void()>& on_signal) {
  if (is_beside_target_ && rename_over_target()) return;
  struct stat status{};
  if (names_descriptor_) {
    // Opening it again would empty a file that the shell has opened with >>, and is not allowed for a socket.
    const auto number = static_cast<int>(std::strtol(target_.filename().c_str(), nullptr, 10));
    struct stat own{};
    if (stat(path_.c_str(), &status) == 0 && fstat(number, &own) == 0 && is_same_file(status, own) &&
        (S_ISSOCK(own.st_mode) || (fcntl(number, F_GETFL) & O_APPEND) != 0)) {
      return stream(number, on_signal);
    }
  }
  int opened = -1;
  while ((opened = open(path_.c_str(), O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666)) < 0 && errno == EINTR) {
    on_signal();
  }
  const Descriptor file = opened;
  require(file.is_open() && fstat(file, &status) == 0);
  S_ISREG(status.st_mode) ? overwrite(file) : stream(file, on_signal);
}

}  // namespace rl
