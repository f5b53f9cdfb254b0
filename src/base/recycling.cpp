#include "base/recycling.h"

#include <array>
#include <new>
#include <utility>

namespace rl {
namespace {

constexpr size_t kGrain = 32;
#if defined(__SANITIZE_ADDRESS__)
constexpr size_t kClasses = 0;  // a block that is used again would hide a use after its release
#else
constexpr size_t kClasses = 128;
#endif
constexpr size_t kMostKeptBytes = 8 << 20;

struct Block {
  Block* next;
};

// It has no destructor, so it can be used at any time while its thread ends.
struct Lists {
  std::array<Block*, kClasses> first;
  size_t room;  // in bytes; none before the thread has a Keeper, or after
  bool has_had_keeper;
};
constinit thread_local Lists lists{};

struct Keeper {
  Keeper() { lists.room = kMostKeptBytes; }
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper() {
    lists.room = 0;
    for (Block*& first : lists.first) {
      while (first) ::operator delete(std::exchange(first, first->next));
    }
  }
};

size_t class_of(size_t bytes) { return (bytes - 1) / kGrain; }
size_t bytes_of(size_t size_class) { return (size_class + 1) * kGrain; }

}  // namespace

void* take_recycled(size_t bytes) {
  const size_t size_class = class_of(bytes);
  if (size_class >= kClasses) return ::operator new(bytes);
  Lists& own = lists;
  if (Block* block = own.first[size_class]) {
    own.first[size_class] = block->next;
    own.room += bytes_of(size_class);
    return block;
  }
  if (!std::exchange(own.has_had_keeper, true)) thread_local const Keeper keeper;
  return ::operator new(bytes_of(size_class));
}

void recycle(void* block, size_t bytes) noexcept {
  const size_t size_class = class_of(bytes);
  Lists& own = lists;
  if (size_class >= kClasses || own.room < bytes_of(size_class)) return ::operator delete(block);
  own.room -= bytes_of(size_class);
  own.first[size_class] = new (block) Block{own.first[size_class]};
}

}  // namespace rl
