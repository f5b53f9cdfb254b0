// NumPy's files: a .npy holds one array, and a .npz is a zip of those.

#include "api/numpy_files.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <span>

#include "archive/identify.h"
#include "archive/npy_header.h"
#include "base/os/file_sink.h"

namespace rushlight {
namespace {

using detail::within;
using rl::fail_as;
using rl::kValueError;

// Knows how much is left, so that no size in the file is trusted for an allocation.
class Reader {
 public:
  // `next` fills its target with the bytes that come next.
  Reader(uint64_t size, std::function<void(char* target, uint64_t count)> next) : next_(std::move(next)), left_(size) {}

  uint64_t left() const { return left_; }

  void require(uint64_t count) const {
    if (count > left_) fail_as(kValueError, "the file is truncated");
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

 private:
  std::function<void(char*, uint64_t)> next_;
  uint64_t left_;
};

Tensor read_array(Reader& file) {
  if (file.left() < rl::kNpyMagic.size() || file.text(rl::kNpyMagic.size()) != rl::kNpyMagic) {
    fail_as(kValueError, "it is not a .npy file");
  }
  rl::NpyHeader header = rl::read_npy_header([&](uint64_t count) { return file.text(count); });
  const auto dtype = static_cast<DType>(header.dtype);
  uint64_t bytes = size_of(dtype);
  for (const int64_t size : header.shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      fail_as(kValueError, "its header has an impossible shape");
    }
  }
  file.require(bytes);

  // Fortran order is row-major order with the axes reversed.
  if (header.is_fortran_order) std::ranges::reverse(header.shape);
  Tensor stored = Tensor::zeros(dtype, header.shape);
  char* data = static_cast<char*>(stored.data());
  file.read(data, bytes);
  const size_t part = rl::size_of(part_type(header.dtype));
  for (size_t at = 0; header.is_swapped && at < bytes; at += part) std::reverse(data + at, data + at + part);
  if (dtype == DType::Bool) {
    for (char& byte : std::span(data, bytes)) byte = static_cast<char>(byte != 0);
  }
  if (!header.is_fortran_order) return stored;
  Shape strides = stored.strides();
  std::ranges::reverse(header.shape);
  std::ranges::reverse(strides);
  return Tensor::from_memory(data, dtype, header.shape, strides, std::make_shared<Tensor>(stored));
}

void require_regular(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail_as(kValueError, "the path has a null byte in it");
  std::error_code problem;
  if (std::filesystem::is_regular_file(path, problem)) return;
  fail_as(kValueError, "{}", problem ? problem.message() : "it is not a regular file");
}

// The arrays of a .npz file, each read when it is asked for.
class NpzFile {
 public:
  explicit NpzFile(const std::string& path) : zip_(open(path)) {
    for (const std::string& record : zip_.names_in_order()) {
      if (record.starts_with("__MACOSX/")) continue;
      records_.push_back(record);
      names_.push_back(without_extension(record));
    }
  }

  const std::vector<std::string>& names() const { return names_; }

  Tensor read(size_t index) const {
    return within("its record '" + records_[index] + "'", [&] {
      const rl::Ref<rl::Buffer> record = zip_.read(records_[index]);
      std::string_view rest = rl::text_of(*record);
      Reader reader(rest.size(), [&](char* target, uint64_t count) { rest.remove_prefix(rest.copy(target, count)); });
      return read_array(reader);
    });
  }

 private:
  static rl::Zip open(const std::string& path) {
    require_regular(path);
    const rl::Ref<rl::Buffer> file = rl::read_file(path);
    if (!rl::text_of(*file).starts_with("PK")) fail_as(kValueError, "it is not a .npz file");
    return rl::Zip(file);
  }

  static std::string without_extension(const std::string& record) {
    const size_t dot = std::min(record.rfind('.'), record.size());
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    const bool has_one = std::ranges::equal(record.substr(dot), std::string_view(".npy"), {}, lower);
    return has_one ? record.substr(0, dot) : record;
  }

  rl::Zip zip_;
  std::vector<std::string> records_;
  std::vector<std::string> names_;
};

}  // namespace

std::string detail::header_for(const Tensor& tensor) {
  return rl::npy_header_for(static_cast<rl::DType>(tensor.dtype()), tensor.shape());
}

std::string_view detail::bytes_of(const Tensor& dense) {
  return {static_cast<const char*>(dense.data()), dense.numel() * size_of(dense.dtype())};
}

Tensor load_npy(const std::string& path) {
  return within("cannot read '" + path + "'", [&] {
    require_regular(path);
    std::ifstream stream(path, std::ios::binary | std::ios::ate);
    if (!stream) rl::fail("{}", std::generic_category().message(errno));
    Reader file(stream.tellg(), [&](char* target, uint64_t count) {
      if (!stream.read(target, static_cast<std::streamsize>(count))) rl::fail("the file could not be read to its end");
    });
    stream.seekg(0);
    return read_array(file);
  });
}

NamedTensors load_npz(const std::string& path) {
  return within("cannot read '" + path + "'", [&] {
    const NpzFile file(path);
    NamedTensors arrays;
    for (const std::string& name : file.names()) arrays.emplace_back(name, file.read(arrays.size()));
    return arrays;
  });
}

Tensor load_npz(const std::string& path, const std::string& name) {
  return within("cannot read '" + path + "'", [&] {
    const NpzFile file(path);
    const std::vector<std::string>& names = file.names();
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) fail_as(rl::kKeyError, "it has no array '{}', but only [{}]", name, rl::join(names));
    return file.read(found - names.begin());
  });
}

void save_npy(const std::string& path, const Tensor& tensor) {
  const std::string header = within("cannot write '" + path + "'", [&] { return detail::header_for(tensor); });
  const Tensor dense = tensor.to(Device::cpu()).contiguous();
  detail::guarded([&] {
    rl::FileSink file(path);
    file.append(header);
    file.append(detail::bytes_of(dense));
    file.commit();
  });
}

}  // namespace rushlight
