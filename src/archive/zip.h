#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "archive/zip_directory.h"
#include "base/buffer.h"

namespace rl {

inline std::string_view text_of(const Buffer& buffer) {
  return {reinterpret_cast<const char*>(buffer.data()), static_cast<size_t>(buffer.size())};
}

// The records of a zip file in memory.
class Zip {
 public:
  // Raises if the directory is missing or damaged, or if the records are far larger than the file.
  explicit Zip(Ref<Buffer> file);

  // Keeps only what is under `folder`, which is empty or ends with a slash, and names records from there.
  void enter(const std::string& folder);
  bool contains(const std::string& name) const { return records_.contains(name); }
  std::vector<std::string> names_under(const std::string& folder) const;
  // As they lie in the file.
  std::vector<std::string> names_in_order() const;
  uint64_t size_of(const std::string& name) const { return records_.at(name).size; }
  // Aligned memory, with its checksum verified. It may be a part of the file's, so change only what is read once.
  Ref<Buffer> read(const std::string& name) const;
  std::string read_text(const std::string& name) const { return std::string(text_of(*read(name))); }

 private:
  Ref<Buffer> file_;
  std::map<std::string, ZipEntry> records_;
};

}  // namespace rl
