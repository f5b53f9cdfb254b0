#include "npy.h"

#include <minizip/zip.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>

#include "literal.h"
#include "text.h"

namespace rushlight::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
// That of the largest array that we can hold has under 1,500 bytes.
constexpr uint64_t kLargestHeader = 1 << 16;
constexpr char kOwnOrder = std::endian::native == std::endian::little ? '<' : '>';

constexpr std::pair<std::string_view, DType> kTypeCodes[] = {
    {"b1", DType::Bool},    {"u1", DType::UInt8},     {"i1", DType::Int8},        {"i2", DType::Int16},
    {"i4", DType::Int32},   {"i8", DType::Int64},     {"f2", DType::Float16},     {"f4", DType::Float32},
    {"f8", DType::Float64}, {"c8", DType::Complex64}, {"c16", DType::Complex128},
};

struct Header {
  DType dtype = DType::Float32;
  bool swapped = false;
  bool fortran_order = false;
  Shape shape;
};

[[noreturn]] void refuse(const std::string& cause) { throw std::runtime_error(cause); }

std::string system_error() { return std::generic_category().message(errno); }

// Knows how much is left, so that no size in the file is trusted for an allocation.
class Reader {
 public:
  explicit Reader(const std::string& path) : stream_(path, std::ios::binary) {
    if (!stream_) refuse(system_error());
    if (!std::filesystem::is_regular_file(path)) refuse("it is not a regular file");
    left_ = std::filesystem::file_size(path);
  }

  uint64_t left() const { return left_; }

  void require(uint64_t count) const {
    if (count > left_) refuse("the file is truncated");
  }

  void read(char* target, uint64_t count) {
    require(count);
    if (!stream_.read(target, static_cast<std::streamsize>(count))) refuse("the file could not be read to its end");
    left_ -= count;
  }

  std::string text(uint64_t count) {
    require(count);
    std::string text(count, '\0');
    read(text.data(), count);
    return text;
  }

  uint64_t number(size_t width) {
    uint64_t number = 0;
    for (size_t i = 0; i < width; ++i) number |= uint64_t{static_cast<uint8_t>(text(1)[0])} << (8 * i);
    return number;
  }

 private:
  std::ifstream stream_;
  uint64_t left_ = 0;
};

Value required(const Value& dict, const std::string& name) {
  Value value = field(dict, name);
  if (value.kind() == Value::Kind::None) refuse("it lacks '" + name + "'");
  return value;
}

Header read_header(Reader& file) {
  if (file.left() < kMagic.size() || file.text(kMagic.size()) != kMagic) refuse("it is not a .npy file");
  const uint64_t major = file.number(1);
  file.number(1);
  if (major < 1 || major > 3) refuse("its format version, " + std::to_string(major) + ", is not supported");
  const uint64_t header_size = file.number(major == 1 ? 2 : 4);
  if (header_size > kLargestHeader) refuse("its header is longer than " + std::to_string(kLargestHeader) + " bytes");
  const std::string text = file.text(header_size);

  Header header;
  Value description;
  try {
    const Value dict = parse_literal(text);
    description = required(dict, "descr");
    header.fortran_order = required(dict, "fortran_order").to_bool();
    for (const Value& size : required(dict, "shape").items()) header.shape.push_back(size.to_int());
  } catch (const std::exception& error) {
    refuse(std::string("its header is damaged: ") + error.what());
  }
  const std::string code = description.kind() == Value::Kind::String ? description.to_string() : "";
  for (const auto& [known, dtype] : kTypeCodes) {
    if (code.find_first_of("<>|=") != 0 || code.substr(1) != known) continue;
    header.dtype = dtype;
    header.swapped = (code[0] == '<' || code[0] == '>') && code[0] != kOwnOrder;
    return header;
  }
  refuse("its dtype " + description.repr() + " is not supported; use bool, uint8, a signed int, a float or a complex");
}

Tensor read_array(Reader& file) {
  Header header = read_header(file);
  const size_t width = size_of(header.dtype);
  uint64_t bytes = width;
  for (const int64_t size : header.shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) refuse("its header has an impossible shape");
  }
  file.require(bytes);

  // Fortran order is row-major order with the axes reversed.
  if (header.fortran_order) std::ranges::reverse(header.shape);
  Tensor stored = Tensor::zeros(header.dtype, header.shape);
  char* data = static_cast<char*>(stored.data());
  file.read(data, bytes);
  const size_t part = header.dtype == DType::Complex64 || header.dtype == DType::Complex128 ? width / 2 : width;
  for (size_t at = 0; header.swapped && at < bytes; at += part) std::reverse(data + at, data + at + part);
  if (header.dtype == DType::Bool) {
    for (char& byte : std::span(data, bytes)) byte = static_cast<char>(byte != 0);
  }
  if (!header.fortran_order) return stored;
  Shape strides = stored.strides();
  std::ranges::reverse(header.shape);
  std::ranges::reverse(strides);
  return Tensor::from_memory(data, header.dtype, header.shape, strides, std::make_shared<Tensor>(stored));
}

// In version 1, whose 16-bit length is enough for any rank that a tensor can have.
std::string header_for(const Tensor& tensor) {
  const auto* entry = std::ranges::find(kTypeCodes, tensor.dtype(), &std::pair<std::string_view, DType>::second);
  if (entry == std::end(kTypeCodes)) refuse("NumPy has no dtype " + to_string(tensor.dtype()));
  std::string dict = "{'descr': '";
  dict += size_of(tensor.dtype()) == 1 ? '|' : kOwnOrder;
  dict += std::string(entry->first) + "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : tensor.shape()) dict += std::to_string(size) + ",";
  dict += ")}";
  std::string header(kMagic);
  const size_t unpadded = header.size() + 4 + dict.size() + 1;
  dict += std::string(-unpadded % kHeaderAlignment, ' ') + '\n';
  header += {1, 0, static_cast<char>(dict.size() & 0xFF), static_cast<char>(dict.size() >> 8)};
  return header + dict;
}

std::string_view bytes_of(const Tensor& dense) {
  return {static_cast<const char*>(dense.data()), dense.numel() * size_of(dense.dtype())};
}

// A model chooses the keys of its result, and people unzip these files.
bool leaves_its_folder(std::string name) {
  std::ranges::replace(name, '\\', '/');
  return name.starts_with('/') || ("/" + name).find("/../") != std::string::npos;
}

void add_to_zip(zipFile zip, const std::string& name, const Tensor& tensor) {
  constexpr size_t kLargestWrite = 1 << 30;
  const auto check = [](int status) { status == ZIP_OK ? void() : refuse(system_error()); };
  const std::string header = header_for(tensor);
  const Tensor dense = tensor.contiguous();
  zip_fileinfo about{};
  about.tmz_date.tm_mday = 1;
  constexpr uLong kNameIsUtf8 = 1 << 11;
  check(zipOpenNewFileInZip4_64(zip, (name + ".npy").c_str(), &about, nullptr, 0, nullptr, 0, nullptr, /*method=*/0,
                                /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr, 0, 0, kNameIsUtf8,
                                /*zip64=*/bytes_of(dense).size() >= kLargestWrite));
  for (const std::string_view bytes : {std::string_view(header), bytes_of(dense)}) {
    for (size_t at = 0; at < bytes.size(); at += kLargestWrite) {
      check(zipWriteInFileInZip(zip, bytes.data() + at, std::min(kLargestWrite, bytes.size() - at)));
    }
  }
  check(zipCloseFileInZip(zip));
}

}  // namespace

Tensor read_npy(const std::string& path) {
  try {
    Reader file(path);
    return read_array(file);
  } catch (const std::exception& error) {
    refuse("cannot read '" + path + "': " + error.what());
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  try {
    const std::string header = header_for(tensor);
    const Tensor dense = tensor.contiguous();
    std::ofstream file(path, std::ios::binary);
    if (!file) refuse(system_error());
    file << header << bytes_of(dense);
    file.close();
    if (!file) refuse(system_error());
  } catch (const std::exception& error) {
    refuse("cannot write '" + path + "': " + error.what());
  }
}

void write_npz(const std::string& path, const NamedArrays& arrays) {
  try {
    // What can be known beforehand must not cost the old file.
    std::set<std::string> names;
    for (const auto& [name, tensor] : arrays) {
      header_for(tensor);
      if (name.find('\0') != std::string::npos) refuse("the name of an array has a null byte in it");
      if (leaves_its_folder(name)) refuse("the name of an array is a path that leaves its folder: " + name);
      if (!names.insert(name).second) refuse("two arrays would be named " + name);
    }
    const auto close = [](zipFile open) { return zipClose(open, nullptr); };
    std::unique_ptr<void, decltype(close)> zip(zipOpen64(path.c_str(), APPEND_STATUS_CREATE), close);
    if (!zip) refuse(system_error());
    for (const auto& [name, tensor] : arrays) add_to_zip(zip.get(), name, tensor);
    if (close(zip.release()) != ZIP_OK) refuse(system_error());
  } catch (const std::exception& error) {
    refuse("cannot write '" + path + "': " + error.what());
  }
}

}  // namespace rushlight::cli
