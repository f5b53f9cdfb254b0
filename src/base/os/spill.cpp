#include "base/os/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "base/error.h"

namespace rl {
namespace {

constexpr int64_t kSmallestSpillable = 16 << 20;
constexpr int64_t kSmallestSpill = 16 << 10;
constexpr uint64_t kDiskToLeave = 1 << 30;
constexpr int kAdviseCold = 20;  // MADV_COLD, which the headers of glibc 2.28 lack
// A file in memory would save nothing, and one on a server may vanish under its mapping.
constexpr uint32_t kLocalDisks[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
                                    OVERLAYFS_SUPER_MAGIC};

// The runs of spillable memory that have not been spilled.
class Unspilled {
 public:
  void add(uintptr_t begin, uintptr_t end) {
    const std::lock_guard lock(mutex_);
    ends_[begin] = end;
  }

  void forget_within(uintptr_t begin, uintptr_t end) {
    const std::lock_guard lock(mutex_);
    ends_.erase(ends_.lower_bound(begin), ends_.lower_bound(end));
  }

  // Whether it lay wholly in one run, which it is then cut out of.
  bool take(uintptr_t begin, uintptr_t end) {
    const std::lock_guard lock(mutex_);
    const auto next = ends_.upper_bound(begin);
    if (next == ends_.begin()) return false;
    const auto run = std::prev(next);
    if (run->second < end) return false;
    if (end < run->second) ends_[end] = run->second;
    run->second = begin;
    return true;
  }

 private:
  std::mutex mutex_;
  std::map<uintptr_t, uintptr_t> ends_;  // by beginning
};

Unspilled& unspilled() {
  static auto& instance = *new Unspilled;
  return instance;
}

// Shared by the spills under way.
std::shared_mutex& spilling() {
  static auto& instance = *new std::shared_mutex;
  return instance;
}

// A mapping of its own, since the allocator must never be given back pages of a file.
class SpillableBuffer final : public Buffer {
 public:
  SpillableBuffer(void* mapping, int64_t bytes) : Buffer(mapping, bytes) { unspilled().add(begin(), begin() + bytes); }
  ~SpillableBuffer() override {
    unspilled().forget_within(begin(), begin() + size());
    munmap(data(), size());
  }

 private:
  uintptr_t begin() const { return reinterpret_cast<uintptr_t>(data()); }
};

bool has_room(const std::string& folder, uint64_t bytes) {
  struct statfs disk{};
  rlimit limit{};
  // Passing the limit on a file's size would raise a signal.
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur && statfs(folder.c_str(), &disk) == 0 &&
         std::ranges::count(kLocalDisks, static_cast<uint32_t>(disk.f_type)) > 0 &&
         disk.f_bavail * disk.f_bsize >= bytes + kDiskToLeave;
}

// A private mapping of a nameless file that holds these bytes, or MAP_FAILED.
void* map_copy_of(const std::byte* first, size_t bytes, const std::string& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  if (!has_room(folder, bytes)) return MAP_FAILED;
  std::string name = folder + "/spill-XXXXXX";
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file < 0) return MAP_FAILED;
  bool is_good = unlink(name.c_str()) == 0;
  for (size_t done = 0; is_good && done < bytes;) {
    const ssize_t count = write(file, first + done, bytes - done);
    is_good = count > 0;
    done += count;
  }
  void* mapping = is_good ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0) : MAP_FAILED;
  close(file);
  return mapping;
}

}  // namespace

Ref<Buffer> allocate_spillable(int64_t bytes) {
  if (bytes < kSmallestSpillable) return Buffer::allocate(bytes);
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail_as(kMemoryError, "out of memory: could not allocate {} bytes", bytes);
  madvise(mapping, bytes, MADV_HUGEPAGE);
  return make_ref<SpillableBuffer>(mapping, bytes);
}

std::span<std::byte> spill(std::byte* first, int64_t bytes, const std::shared_ptr<const void>& promise,
                           const std::string& folder) {
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<uintptr_t>(first);
  const uintptr_t begin = (address + page - 1) / page * page;
  const uintptr_t end = (address + bytes) / page * page;
  if (bytes < kSmallestSpill || end <= begin || !unspilled().take(begin, end)) return {};
  std::byte* pages = first + (begin - address);
  const size_t size = end - begin;

  const std::shared_lock lock(spilling());
  void* copy = std::atomic_load(&promise) ? map_copy_of(pages, size, folder) : MAP_FAILED;
  if (copy == MAP_FAILED) return {};
  // This splits the huge pages at both ends, which would otherwise be freed only with their last part.
  madvise(pages, page, kAdviseCold);
  madvise(pages + size - page, page, kAdviseCold);
  // One step, so a thread that reads meanwhile sees the same bytes throughout.
  if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages) != MAP_FAILED) return {pages, size};
  munmap(copy, size);
  return {};
}

void spill_again(std::span<std::byte> pages, const std::shared_ptr<const void>& promise,
                 const std::shared_ptr<const void>& earlier) {
  const std::shared_lock lock(spilling());
  if (earlier && std::atomic_load(&promise) == earlier) madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

void wait_for_spills() { const std::lock_guard lock(spilling()); }

}  // namespace rl
