#pragma once

#include "rushlight/rushlight.h"

// Archives that a test writes out itself, so that it needs neither PyTorch nor a library that can save.
namespace rushlight {

using namespace std::string_literals;

inline std::string little_endian(size_t number, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
  return bytes;
}

// Stored, and with no checksums.
inline std::string zip_of(const std::vector<std::pair<std::string, std::string>>& records) {
  std::string body;
  std::string directory;
  for (const auto& [name, data] : records) {
    const std::string size = little_endian(data.size(), 4);
    const std::string shared = std::string(14, '\0').append(size).append(size) + little_endian(name.size(), 4);
    directory.append("PK\1\2\0\0"s).append(shared).append(10, '\0').append(little_endian(body.size(), 4)).append(name);
    body.append("PK\3\4").append(shared).append(name).append(data);
  }
  const std::string count = little_endian(records.size(), 2);
  return body + directory + "PK\5\6\0\0\0\0"s + count + count + little_endian(directory.size(), 4) +
         little_endian(body.size(), 6);
}

// `root` is the pickle of the module, without its last dot.
inline Module load_handmade(const std::string& source, const std::string& root) {
  const std::string bytes = zip_of(
      {{"m/version", "3"}, {"m/code/__torch__.py", source}, {"m/constants.pkl", ")."}, {"m/data.pkl", root + "."}});
  return load_from_memory(bytes.data(), bytes.size());
}

}  // namespace rushlight
