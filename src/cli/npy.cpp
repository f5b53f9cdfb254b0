#include "npy.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>

#include "archive/identify.h"
#include "archive/zip_writer.h"
#include "base/os/file_sink.h"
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

// Knows how much is left, so that no size in the file is trusted for an allocation.
class Reader {
 public:
  // `next` fills its target with the bytes that come next.
  Reader(uint64_t size, std::function<void(char* target, uint64_t count)> next) : next_(std::move(next)), left_(size) {}

  uint64_t left() const { return left_; }

  void require(uint64_t count) const {
    if (count > left_) refuse("the file is truncated");
  }

  void read(char* target, uint64_t count) {
    require(count);
    next_(target, count);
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
  std::function<void(char*, uint64_t)> next_;
  uint64_t left_;
};

Value required(const Value& dict, const std::string& name) {
  Value value = field(dict, name);
  if (value.kind() == Value::Kind::None) refuse("it lacks '" + name + "'");
  return value;
}

// Python 2 wrote a long int as 2L, and a unicode string as u'<f4'.
Value python_2_word(const std::string& word) {
  const auto refuse_word = [&](const std::string& /*part*/) -> Value { refuse(word + " is no literal"); };
  if (word.starts_with("u'")) return parse_literal(word.substr(1), refuse_word);
  return word.ends_with('L') ? parse_literal(word.substr(0, word.size() - 1), refuse_word) : refuse_word(word);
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
    const Value dict = parse_literal(text, python_2_word);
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

Tensor read_record(const rl::Zip& zip, const std::string& name) {
  try {
    const rl::Ref<rl::Buffer> record = zip.read(name);
    std::string_view rest = rl::text_of(*record);
    Reader reader(rest.size(), [&](char* target, uint64_t count) { rest.remove_prefix(rest.copy(target, count)); });
    return read_array(reader);
  } catch (const std::exception& error) {
    refuse("its record '" + name + "': " + error.what());
  }
}

void require_regular(const std::string& path) {
  std::error_code problem;
  if (std::filesystem::is_regular_file(path, problem)) return;
  refuse(problem ? problem.message() : "it is not a regular file");
}

// Names the file in whatever `work` throws.
template <class Work>
auto on_file(const char* verb, const std::string& path, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    refuse(std::string("cannot ") + verb + " '" + path + "': " + error.what());
  }
}

}  // namespace

Tensor read_npy(const std::string& path) {
  return on_file("read", path, [&] {
    require_regular(path);
    std::ifstream stream(path, std::ios::binary);
    if (!stream) refuse(std::generic_category().message(errno));
    Reader file(std::filesystem::file_size(path), [&](char* target, uint64_t count) {
      if (!stream.read(target, static_cast<std::streamsize>(count))) refuse("the file could not be read to its end");
    });
    return read_array(file);
  });
}

NamedArrays read_npz(const std::string& path, const std::optional<std::string>& only) {
  return on_file("read", path, [&] {
    require_regular(path);
    const rl::Ref<rl::Buffer> file = rl::read_file(path);
    if (!rl::text_of(*file).starts_with("PK")) refuse("it is not a .npz file");
    const rl::Zip zip(file);
    NamedArrays arrays;
    std::string names;
    for (const std::string& record : zip.names_in_order()) {
      if (record.starts_with("__MACOSX/")) continue;
      const std::string name = has_extension(record, ".npy") ? record.substr(0, record.size() - 4) : record;
      names += (names.empty() ? "" : ", ") + name;
      if (!only || name == *only) arrays.emplace_back(name, read_record(zip, record));
    }
    if (only && arrays.empty()) refuse("it has no array '" + *only + "', but only [" + names + "]");
    return arrays;
  });
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const std::string header = on_file("write", path, [&] { return header_for(tensor); });
  const Tensor dense = tensor.contiguous();
  rl::FileSink file(path);
  file.append(header);
  file.append(bytes_of(dense));
  file.commit();
}

void write_npz(const std::string& path, const NamedArrays& arrays, bool compress) {
  rl::FileSink file(path);
  rl::ZipWriter zip(file, "");
  std::set<std::string> names;
  for (const auto& array : arrays) {
    const std::string& name = array.first;
    const std::string header = on_file("write", path, [&] {
      if (name.find('\0') != std::string::npos) refuse("the name of an array has a null byte in it");
      if (leaves_its_folder(name)) refuse("the name of an array is a path that leaves its folder: " + name);
      if (!names.insert(name).second) refuse("two arrays would be named " + name);
      return header_for(array.second);
    });
    const Tensor dense = array.second.contiguous();
    const std::string_view parts[] = {header, bytes_of(dense)};
    zip.add_parts(name + ".npy", parts, compress);
  }
  zip.finish();
  file.commit();
}

}  // namespace rushlight::cli
