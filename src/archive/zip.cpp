#include "archive/zip.h"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "base/error.h"

namespace rl {
namespace {

// Smaller records are copied, so that one of them does not keep the whole file alive.
constexpr uint64_t kSmallestShared = 16 << 10;

// Deflate can pack a thousand bytes into one. Code packs about twenty, and weights hardly two.
constexpr uint64_t kFreeInflation = 1 << 30;
constexpr uint64_t kInflationPerByte = 32;

class PartOfBuffer final : public Buffer {
 public:
  PartOfBuffer(Ref<Buffer> whole, std::byte* first, int64_t size) : Buffer(first, size), whole_(std::move(whole)) {}

 private:
  Ref<Buffer> whole_;
};

// Whether the data inflates to exactly the target's size.
bool inflate_into(const std::byte* packed, uint64_t packed_size, const Buffer& target) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail_as(kMemoryError, "out of memory: could not start zlib");
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(packed));
  stream.next_out = reinterpret_cast<Bytef*>(target.data());
  const auto size = static_cast<uint64_t>(target.size());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<uint64_t>(packed_size - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool whole = status == Z_STREAM_END && stream.total_out == size;
  inflateEnd(&stream);
  return whole;
}

}  // namespace

Zip::Zip(Ref<Buffer> file) : file_(std::move(file)) {
  uint64_t total = 0;
  for (ZipEntry& entry : read_zip_directory(text_of(*file_))) {
    total += entry.size;
    // Some of Windows' tools write its own separator.
    std::string path = entry.name;
    if (path.find('/') == std::string::npos) std::ranges::replace(path, '\\', '/');
    if (!path.ends_with('/')) records_[path] = std::move(entry);
  }
  if (total > kFreeInflation + kInflationPerByte * file_->size()) {
    fail(
        "the file would decompress from {} bytes to {}, which is past the limit; if you trust it, zip it again with no "
        "compression",
        file_->size(), total);
  }
}

void Zip::enter(const std::string& folder) {
  std::map<std::string, ZipEntry> inside;
  for (const auto& [name, record] : records_) {
    if (name.starts_with(folder)) inside[name.substr(folder.size())] = record;
  }
  records_ = std::move(inside);
}

std::vector<std::string> Zip::names_under(const std::string& folder) const {
  std::vector<std::string> names;
  for (auto at = records_.lower_bound(folder); at != records_.end() && at->first.starts_with(folder); ++at) {
    names.push_back(at->first);
  }
  return names;
}

std::vector<std::string> Zip::names_in_order() const {
  std::vector<std::string> names = names_under("");
  std::ranges::sort(names, {}, [&](const std::string& name) { return records_.at(name).offset; });
  return names;
}

Ref<Buffer> Zip::read(const std::string& name) const {
  const auto entry = records_.find(name);
  if (entry == records_.end()) fail("the archive lacks its record '{}'", name);
  const ZipEntry& record = entry->second;
  std::byte* packed = file_->data() + record.offset;
  const auto size = static_cast<int64_t>(record.size);
  const bool aligned = reinterpret_cast<uintptr_t>(packed) % Buffer::kAlignment == 0;
  Ref<Buffer> contents;
  if (!record.deflated && aligned && record.size >= kSmallestShared) {
    contents = make_ref<PartOfBuffer>(file_, packed, size);
  } else {
    contents = Buffer::allocate(size);
    if (!record.deflated) {
      std::memcpy(contents->data(), packed, size);
    } else if (size > 0 && !inflate_into(packed, record.packed_size, *contents)) {
      refuse_damaged(format("record '{}' does not inflate", name));
    }
  }
  if (record.checksum != 0 && record.checksum != crc32_z(0, reinterpret_cast<const Bytef*>(contents->data()), size)) {
    refuse_damaged(format("record '{}' does not match its checksum", name));
  }
  return contents;
}

}  // namespace rl
