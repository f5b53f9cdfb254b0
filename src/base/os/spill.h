#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/buffer.h"

// Once a weight is packed, the original is seldom read again. Its pages then move to a nameless file in the cache
// folder, which is mapped at the same address. So it can still be read and written, and comes back when it is touched.
// Mapping the archive itself would save that copy, but anybody may overwrite or truncate it.
namespace rl {

// Like Buffer::allocate. Only for what came from a file, since anything else may be meant to stay off the disk.
Ref<Buffer> allocate_spillable(int64_t bytes);

// Spills these bytes if they are spillable, many enough, and not spilled before, and if a local disk has room.
// `promise` is read with std::atomic_load, and nobody writes to them while it is set. Gives the pages that have left.
std::span<std::byte> spill(std::byte* first, int64_t bytes, const std::shared_ptr<const void>& promise,
                           const std::string& folder);

// For such pages that have been read since. `earlier` is what the promise was before they were spilled.
void spill_again(std::span<std::byte> pages, const std::shared_ptr<const void>& promise,
                 const std::shared_ptr<const void>& earlier);

// Call it between withdrawing a promise and writing.
void wait_for_spills();

}  // namespace rl
