#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The headers of a zip. We read them ourselves, since the minizip of Debian 12 misreads sizes and offsets of 64 bits.
namespace rl {

struct ZipEntry {
  std::string name;
  uint64_t offset = 0;  // of its data
  uint64_t packed_size = 0;
  uint64_t size = 0;
  uint32_t checksum = 0;  // 0 if unknown
  bool deflated = false;
};

// Each entry lies inside the file and apart from the others. Raises if the directory is missing or damaged.
std::vector<ZipEntry> read_zip_directory(std::string_view file);

[[noreturn]] void refuse_damaged(std::string_view what);

}  // namespace rl
