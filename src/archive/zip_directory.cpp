#include "archive/zip_directory.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace rl {
namespace {

constexpr std::string_view kLocalMark = "PK\3\4";
constexpr std::string_view kEntryMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr std::string_view kWideEndMark = "PK\6\6";
constexpr std::string_view kLocatorMark = "PK\6\7";
constexpr size_t kEndSize = 22;
constexpr size_t kLocatorSize = 20;
constexpr uint64_t kWideFieldsId = 1;
constexpr uint64_t kEncryptedFlag = 1;
constexpr uint64_t kBestDeflateRatio = 1032;

// Reads on from a place, and never past the end.
struct Reader {
  std::string_view take(uint64_t count) {
    if (position > bytes.size() || count > bytes.size() - position) {
      refuse_damaged("the zip's headers point past its end");
    }
    position += count;
    return bytes.substr(position - count, count);
  }

  uint64_t number(size_t width) {
    uint64_t value = 0;
    for (size_t i = 0; i < width; ++i) value |= uint64_t{static_cast<uint8_t>(take(1)[0])} << (8 * i);
    return value;
  }

  void expect(std::string_view mark) {
    if (take(mark.size()) != mark) refuse_damaged("the zip's directory cannot be read");
  }

  bool is_done() const { return position == bytes.size(); }

  std::string_view bytes;
  uint64_t position = 0;
};

struct Directory {
  uint64_t count;
  std::string_view bytes;
};

Directory find_directory(std::string_view file) {
  // Only a comment follows the last record.
  const size_t end = file.size() < kEndSize ? std::string_view::npos : file.rfind(kEndMark, file.size() - kEndSize);
  if (end == std::string_view::npos || file.size() - end > kEndSize + UINT16_MAX) {
    fail("the file is truncated or damaged: the directory at the end of the zip is lost; fetch it again");
  }
  const bool is_wide = end >= kLocatorSize && file.substr(end - kLocatorSize).starts_with(kLocatorMark);
  Reader reader{file, is_wide ? Reader{file, end - kLocatorSize + 8}.number(8) : end};
  reader.expect(is_wide ? kWideEndMark : kEndMark);
  reader.take(is_wide ? 28 : 6);  // versions and disks
  const uint64_t count = reader.number(is_wide ? 8 : 2);
  const uint64_t size = reader.number(is_wide ? 8 : 4);
  return {count, Reader{file, reader.number(is_wide ? 8 : 4)}.take(size)};
}

// A number that does not fit its place is in an extra field.
void widen(std::string_view extra_fields, std::initializer_list<uint64_t*> numbers) {
  if (std::ranges::none_of(numbers, [](const uint64_t* number) { return *number == UINT32_MAX; })) return;
  for (Reader fields{extra_fields}; !fields.is_done();) {
    const uint64_t id = fields.number(2);
    Reader field{fields.take(fields.number(2))};
    if (id != kWideFieldsId) continue;
    for (uint64_t* number : numbers) *number = *number == UINT32_MAX ? field.number(8) : *number;
    return;
  }
}

// Its offset is that of its local header, so far.
ZipEntry read_entry(Reader& directory) {
  ZipEntry entry;
  directory.expect(kEntryMark);
  directory.take(4);  // versions
  const uint64_t flags = directory.number(2);
  const uint64_t method = directory.number(2);
  directory.take(4);  // the time
  entry.checksum = directory.number(4);
  entry.packed_size = directory.number(4);
  entry.size = directory.number(4);
  const uint64_t name_size = directory.number(2);
  const uint64_t extra_size = directory.number(2);
  const uint64_t comment_size = directory.number(2);
  directory.take(8);  // the disk and the permissions
  entry.offset = directory.number(4);
  entry.name = directory.take(name_size);
  widen(directory.take(extra_size), {&entry.size, &entry.packed_size, &entry.offset});
  directory.take(comment_size);

  entry.deflated = method == Z_DEFLATED;
  if ((flags & kEncryptedFlag) != 0 || (!entry.deflated && method != 0)) {
    fail("record '{}' is encrypted, or compressed by a method other than deflate; zip it again plainly", entry.name);
  }
  if (entry.deflated ? entry.size / kBestDeflateRatio > entry.packed_size : entry.size != entry.packed_size) {
    refuse_damaged(format("record '{}' cannot hold the {} bytes that it claims", entry.name, entry.size));
  }
  return entry;
}

uint64_t find_data(std::string_view file, const ZipEntry& entry) {
  Reader header{file, entry.offset};
  header.expect(kLocalMark);
  header.take(22);  // what the directory knows better
  const uint64_t name_size = header.number(2);
  const uint64_t extra_size = header.number(2);
  // No checksum covers a name, but each is written twice.
  if (header.take(name_size) != entry.name) refuse_damaged(format("record '{}' has two names", entry.name));
  header.take(extra_size);
  if (entry.packed_size > file.size() - header.position) {
    refuse_damaged(format("record '{}' lies beyond its end", entry.name));
  }
  return header.position;
}

}  // namespace

void refuse_damaged(std::string_view what) { fail("the file is damaged: {}; fetch it again", what); }

std::vector<ZipEntry> read_zip_directory(std::string_view file) {
  const Directory directory = find_directory(file);
  std::vector<ZipEntry> entries;
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (Reader reader{directory.bytes}; !reader.is_done();) {
    ZipEntry& entry = entries.emplace_back(read_entry(reader));
    const uint64_t start = std::exchange(entry.offset, find_data(file, entry));
    extents.emplace_back(start, entry.offset + entry.packed_size);
  }
  // Some writers let a count of 16 bits wrap around, and others hold it at the most.
  if (directory.count != UINT16_MAX && static_cast<uint16_t>(entries.size() - directory.count) != 0) {
    refuse_damaged("the zip's directory has lost records");
  }
  std::ranges::sort(extents);
  for (size_t i = 1; i < extents.size(); ++i) {
    if (extents[i].first < extents[i - 1].second) refuse_damaged("its records overlap");
  }
  return entries;
}

}  // namespace rl
