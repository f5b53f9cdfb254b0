#pragma once

#include <string>

// What hash_of (protocol.h) needs of a Python process to give that process's own hashes.
namespace rl {

struct HostHashes {
  // Python salts it anew in each process.
  size_t (*of_text)(const std::string& text) = [](const std::string& text) { return std::hash<std::string>()(text); };
  size_t of_none = 0;
};

// To be set once, before any dict is made.
extern HostHashes host_hashes;

}  // namespace rl
