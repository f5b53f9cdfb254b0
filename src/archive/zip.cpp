#include "archive/zip.h"

#include <minizip/unzip.h>
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace rl {
namespace {

constexpr uint64_t kBestDeflateRatio = 1032;
// Smaller records are copied, so that one of them does not keep the whole file alive.
constexpr uint64_t kSmallestShared = 64 << 10;
constexpr unsigned kEncryptedFlag = 1;

class PartOfBuffer final : public Buffer {
 public:
  PartOfBuffer(Ref<Buffer> whole, std::byte* first, int64_t size) : Buffer(first, size), whole_(std::move(whole)) {}

 private:
  Ref<Buffer> whole_;
};

struct Cursor {
  std::string_view bytes;
  uint64_t position = 0;
};

zlib_filefunc64_def memory_functions(Cursor& cursor) {
  zlib_filefunc64_def functions{};
  functions.opaque = &cursor;
  functions.zopen64_file = [](void* opaque, const void*, int) { return opaque; };
  functions.zclose_file = [](void*, void*) { return 0; };
  functions.zerror_file = [](void*, void*) { return 0; };
  functions.ztell64_file = [](void*, void* stream) -> ZPOS64_T { return static_cast<Cursor*>(stream)->position; };
  functions.zread_file = [](void*, void* stream, void* target, uLong count) -> uLong {
    auto& [bytes, position] = *static_cast<Cursor*>(stream);
    const size_t copied = bytes.copy(static_cast<char*>(target), count, position);
    position += copied;
    return copied;
  };
  functions.zseek64_file = [](void*, void* stream, ZPOS64_T offset, int origin) -> long {
    auto& [bytes, position] = *static_cast<Cursor*>(stream);
    if (origin != ZLIB_FILEFUNC_SEEK_SET) offset += origin == ZLIB_FILEFUNC_SEEK_CUR ? position : bytes.size();
    if (offset > bytes.size()) return -1;
    position = offset;
    return 0;
  };
  return functions;
}

[[noreturn]] void damaged(std::string_view what) { fail("the file is damaged: {}; fetch it again", what); }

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
  const std::string_view bytes = text_of(*file_);
  Cursor cursor{bytes};
  zlib_filefunc64_def functions = memory_functions(cursor);
  const std::unique_ptr<void, int (*)(unzFile)> owner(unzOpen2_64("", &functions), unzClose);
  unzFile zip = owner.get();
  if (!zip) fail("the file is truncated or damaged: the directory at the end of the zip is lost; fetch it again");

  std::vector<std::pair<uint64_t, uint64_t>> extents;
  std::vector<char> name_buffer(UINT16_MAX + 1);
  for (int status = unzGoToFirstFile(zip); status != UNZ_END_OF_LIST_OF_FILE; status = unzGoToNextFile(zip)) {
    unz_file_info64 info{};
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(zip, &info, name_buffer.data(), name_buffer.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
      damaged("the zip's directory cannot be read");
    }
    const std::string name(name_buffer.data(), info.size_filename);
    const bool deflated = info.compression_method == Z_DEFLATED;
    if ((info.flag & kEncryptedFlag) != 0 || (!deflated && info.compression_method != 0)) {
      fail("record '{}' is encrypted, or compressed by a method other than deflate; zip it again plainly", name);
    }
    if (unzOpenCurrentFile2(zip, nullptr, nullptr, /*raw=*/1) != UNZ_OK) {
      damaged(format("the header of record '{}' does not match the directory", name));
    }
    const uint64_t offset = unzGetCurrentFileZStreamPos64(zip);
    const uint64_t name_offset = offset - unzGetLocalExtrafield(zip, nullptr, 0) - name.size();
    unzCloseCurrentFile(zip);
    if (offset > bytes.size() || name_offset > offset || info.compressed_size > bytes.size() - offset) {
      damaged(format("record '{}' lies beyond its end", name));
    }
    // No checksum covers a name, but each is written twice.
    if (bytes.substr(name_offset, name.size()) != name) damaged(format("record '{}' has two names", name));
    if (deflated ? info.uncompressed_size / kBestDeflateRatio > info.compressed_size
                 : info.uncompressed_size != info.compressed_size) {
      damaged(format("record '{}' cannot hold the {} bytes that it claims", name, info.uncompressed_size));
    }
    extents.emplace_back(name_offset, offset + info.compressed_size);
    if (name.ends_with('/')) continue;
    records_[name] = {offset, info.compressed_size, info.uncompressed_size, static_cast<uint32_t>(info.crc), deflated};
  }
  std::ranges::sort(extents);
  for (size_t i = 1; i < extents.size(); ++i) {
    if (extents[i].first < extents[i - 1].second) damaged("its records overlap");
  }
}

void Zip::enter(const std::string& folder) {
  std::map<std::string, Record> inside;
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

Ref<Buffer> Zip::read(const std::string& name) const {
  const auto entry = records_.find(name);
  if (entry == records_.end()) fail("the archive lacks its record '{}'", name);
  const Record& record = entry->second;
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
      damaged(format("record '{}' does not inflate", name));
    }
  }
  if (record.checksum != 0 && record.checksum != crc32_z(0, reinterpret_cast<const Bytef*>(contents->data()), size)) {
    damaged(format("record '{}' does not match its checksum", name));
  }
  return contents;
}

}  // namespace rl
