#include "backends/cuda/mailboxes.h"

#include <atomic>
#include <thread>

namespace rl::cuda {
namespace {

constexpr int64_t kCount = 512;
// A kernel may store this too. Then the wait is only longer.
constexpr int64_t kEmpty = INT64_MIN + 2;

int64_t peek(const void* word) {
  return std::atomic_ref(*static_cast<int64_t*>(const_cast<void*>(word))).load(std::memory_order_acquire);
}

}  // namespace

class Mailboxes::Lease final : public Buffer {
 public:
  Lease(Mailboxes& owner, int64_t* word) : Buffer(word, sizeof(*word), owner.context_.device), owner_(owner) {}
  ~Lease() override { owner_.give_back(reinterpret_cast<int64_t*>(data())); }

 private:
  Mailboxes& owner_;
};

Ref<Buffer> Mailboxes::take() {
  const std::lock_guard lock(mutex_);
  if (!words_) {
    const Context::Scope scope(context_);
    void* start = nullptr;
    if (driver().cuMemHostAlloc.attempt(&start, kCount * sizeof(int64_t), kPortableAndMapped) != 0) return nullptr;
    words_ = static_cast<int64_t*>(start);
    for (int64_t i = 0; i < kCount; ++i) idle_.insert(words_ + i);
  }
  if (idle_.empty()) return nullptr;
  int64_t* const word = idle_.extract(idle_.begin()).value();
  std::atomic_ref(*word).store(kEmpty, std::memory_order_release);
  return make_ref<Lease>(*this, word);
}

bool Mailboxes::holds(const std::byte* address) const {
  return words_ && address_of(address) - address_of(words_) < kCount * sizeof(int64_t);
}

int64_t Mailboxes::wait_for(const std::byte* address, Handle stream) {
  // Asking the driver takes far longer than a look, but only it knows of a fault.
  constexpr int kLooksPerQuestion = 1 << 14;
  for (int looks = 1; peek(address) == kEmpty; ++looks) {
    if (looks < kLooksPerQuestion) continue;
    looks = 0;
    const int status = driver().cuStreamQuery.attempt(stream);
    if (status == 0) break;
    if (status != kNotReady) fail_in_library(driver().cuStreamQuery.name, status);
    std::this_thread::yield();
  }
  return peek(address);
}

void Mailboxes::give_back(int64_t* word) noexcept {
  // After an error, a kernel may have yet to store it.
  if (peek(word) == kEmpty) context_.drain();
  const std::lock_guard lock(mutex_);
  idle_.insert(word);
}

}  // namespace rl::cuda
