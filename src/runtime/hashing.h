#pragma once

#include <string>

// Lets hash_of (protocol.h) give the same hashes as the Python process that embeds us.
namespace rl {

struct HostHashes {
  // Python salts it anew in each process.
  size_t (*of_text)(const std::string& text) = [](const std::string& text) { return std::hash<std::string>()(text); };
  size_t of_none = 0;
};

// To be set once, before any dict is made.
extern HostHashes host_hashes;

}  // namespace rl
