#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rl {

// A 128-bit content hash, wide enough to stand for the content.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const Digest&) const = default;
};

Digest digest_of(std::string_view bytes);
Digest digest_of(std::span<const int64_t> words);
std::string to_text(const Digest& digest);

constexpr uint64_t mix_hash(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 32);
}

}  // namespace rl

template <>
struct std::hash<rl::Digest> {
  size_t operator()(const rl::Digest& digest) const { return digest.low; }
};
