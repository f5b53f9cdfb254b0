#include "archive/zip_writer.h"

#include <minizip/zip.h>

#include <algorithm>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"

namespace rl {
namespace {

constexpr uint64_t kLocalHeaderSize = 30;
constexpr uint64_t kFieldHeaderSize = 4;
constexpr uint64_t kZip64FieldSize = 20;
constexpr size_t kLargestWrite = 1 << 30;
constexpr uLong kUtf8NameFlag = 1 << 11;

}  // namespace

ZipWriter::ZipWriter(Sink& sink, std::string folder) : sink_(sink), folder_(std::move(folder)) {
  zlib_filefunc64_def functions{};
  functions.opaque = this;
  functions.zopen64_file = [](void* opaque, const void*, int) { return opaque; };
  functions.zclose_file = [](void*, void*) { return 0; };
  functions.zerror_file = [](void*, void*) { return 0; };
  functions.ztell64_file = [](void*, void* stream) -> ZPOS64_T { return static_cast<ZipWriter*>(stream)->position_; };
  functions.zwrite_file = [](void*, void* stream, const void* bytes, uLong count) -> uLong {
    ZipWriter& writer = *static_cast<ZipWriter*>(stream);
    if (!writer.sink_.write_at(writer.position_, {static_cast<const char*>(bytes), count})) return 0;
    writer.position_ += count;
    writer.size_ = std::max(writer.size_, writer.position_);
    return count;
  };
  functions.zseek64_file = [](void*, void* stream, ZPOS64_T offset, int origin) -> long {
    ZipWriter& writer = *static_cast<ZipWriter*>(stream);
    if (origin != ZLIB_FILEFUNC_SEEK_SET) offset += origin == ZLIB_FILEFUNC_SEEK_CUR ? writer.position_ : writer.size_;
    writer.position_ = offset;
    return 0;
  };
  zip_ = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  if (!zip_) fail_as(kMemoryError, "out of memory: could not start a zip");
}

ZipWriter::~ZipWriter() {
  if (zip_) zipClose(zip_, nullptr);
}

void ZipWriter::add(const std::string& name, std::string_view contents, bool deflated) {
  add_parts(name, {&contents, 1}, deflated);
}

void ZipWriter::add_parts(const std::string& name, std::span<const std::string_view> parts, bool deflated) {
  const std::string path = folder_.empty() ? name : folder_ + "/" + name;
  if (path.size() > UINT16_MAX || path.find('\0') != std::string::npos) {
    fail_as(kValueError, "a zip cannot hold the name '{}'", name);
  }
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  const bool is_large = size >= UINT32_MAX - kLargestWrite;
  const uint64_t unpadded =
      position_ + kLocalHeaderSize + path.size() + kFieldHeaderSize + (is_large ? kZip64FieldSize : 0);
  const uint64_t padding = -unpadded % Buffer::kAlignment;
  const std::string field = std::string{'F', 'B', static_cast<char>(padding), 0} + std::string(padding, 'Z');
  // A fixed date makes saving repeatable.
  const zip_fileinfo info{.tmz_date = {0, 0, 0, 1, 0, 1980}, .dosDate = 0, .internal_fa = 0, .external_fa = 0};
  int status =
      zipOpenNewFileInZip4_64(zip_, path.c_str(), &info, field.data(), deflated ? 0 : field.size(), nullptr, 0, nullptr,
                              deflated ? Z_DEFLATED : 0, deflated ? Z_DEFAULT_COMPRESSION : 0, 0, -MAX_WBITS,
                              DEF_MEM_LEVEL, Z_DEFAULT_STRATEGY, nullptr, 0, 0, kUtf8NameFlag, is_large);
  for (const std::string_view part : parts) {
    for (size_t at = 0; status == ZIP_OK && at < part.size(); at += kLargestWrite) {
      status = zipWriteInFileInZip(zip_, part.data() + at, std::min(kLargestWrite, part.size() - at));
    }
  }
  if (status != ZIP_OK || zipCloseFileInZip(zip_) != ZIP_OK) sink_.blame();
}

void ZipWriter::finish() {
  if (zipClose(std::exchange(zip_, nullptr), nullptr) != ZIP_OK) sink_.blame();
}

}  // namespace rl
