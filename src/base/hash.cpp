#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

namespace rl {

Digest digest_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

Digest digest_of(std::span<const int64_t> words) {
  return digest_of(std::string_view(reinterpret_cast<const char*>(words.data()), words.size_bytes()));
}

std::string to_text(const Digest& digest) { return format("{:016x}{:016x}", digest.high, digest.low); }

}  // namespace rl
