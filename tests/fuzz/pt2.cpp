// An input is the JSON of an exported program, and then its tables of weights and of constants, a line each. It is
// zipped anew with storages for it, so no checksum is in the way.

#include <algorithm>

#include "archive/sinks.h"
#include "archive/zip_writer.h"
#include "support.h"

namespace rl::fuzz {
namespace {

constexpr const char* kRecords[] = {"models/model.json", "data/weights/model_weights_config.json",
                                    "data/constants/model_constants_config.json"};
constexpr int kStorages = 6;
constexpr size_t kStorageBytes = 1024;

std::string package_around(std::string_view input) {
  MemorySink sink;
  ZipWriter zip(sink, "package");
  zip.add("archive_format", "pt2");
  zip.add("archive_version", "0");
  for (int key = 0; key < kStorages; ++key) {
    zip.add(format("data/weights/weight_{}", key), std::string(kStorageBytes, '\1'));
    zip.add(format("data/constants/tensor_{}", key), std::string(kStorageBytes, '\1'));
  }
  for (const char* record : kRecords) {
    const std::string_view line = input.substr(0, input.find('\n'));
    zip.add(record, line);
    input.remove_prefix(std::min(line.size() + 1, input.size()));
  }
  zip.finish();
  return std::move(sink.bytes);
}

}  // namespace
}  // namespace rl::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rl::fuzz::use_archive(rl::fuzz::package_around(rl::fuzz::text_at(data, size)));
  return 0;
}
