#include "archive/identify.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/os/spill.h"
#include "runtime/script_versions.h"

namespace rl {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kHowToSave =
    "build the model in Python, give it these weights, then script or trace it and save that with torch.jit.save";

bool looks_like_html(std::string_view bytes) {
  std::string start(bytes.substr(0, 1024));
  for (char& c : start) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return start.find("<!doctype html") != std::string::npos || start.find("<html") != std::string::npos;
}

// A protobuf message that starts with a small version number, and goes on with another field of a model.
bool looks_like_onnx(std::string_view bytes) {
  return bytes.size() > 2 && bytes[0] == '\x08' && bytes[1] > 0 && bytes[1] < 32 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(bytes[2]) != std::string_view::npos;
}

void refuse_unless_zip(std::string_view bytes) {
  const auto has_at = [&](size_t offset, std::string_view mark) {
    return bytes.size() >= offset && bytes.substr(offset).starts_with(mark);
  };
  if (bytes.empty()) fail("the file is empty; fetch or save it again");
  if (has_at(0, "PK")) return;
  if (has_at(0, "version https://git-lfs")) fail("the file is a Git LFS pointer; run `git lfs pull` to get the model");
  if (has_at(0, "\x80") && bytes.substr(0, 32).find("\x8a\x0a\x6c\xfc\x9c\x46") != std::string_view::npos) {
    fail("the file is an old torch.save checkpoint, which holds no code; {}", kHowToSave);
  }
  if (has_at(4, "\0\0\0\0{"sv)) fail("the file is in the safetensors format, which holds no code; {}", kHowToSave);
  if (has_at(4, "PTMF")) fail("the file is a mobile flatbuffer; save the model with torch.jit.save instead");
  if (looks_like_onnx(bytes)) {
    fail("the file is an ONNX model; use ONNX Runtime, or save the model with torch.jit.save");
  }
  if (looks_like_html(bytes)) fail("the file is an HTML page; download the model from the link to the raw file");
  if (has_at(0, "\x1f\x8b")) fail("the file is compressed with gzip; unpack it first");
  fail("the file is not a TorchScript archive, which is a zip file that torch.jit.save writes");
}

// The outermost folder that holds a record of this name.
std::optional<std::string> folder_of(const std::vector<std::string>& names, const std::string& record) {
  std::optional<std::string> best;
  for (const std::string& name : names) {
    if (name != record && !name.ends_with("/" + record)) continue;
    std::string folder = name.substr(0, name.size() - record.size());
    if (!best || folder.size() < best->size()) best = std::move(folder);
  }
  return best;
}

}  // namespace

Ref<Buffer> read_file(const std::string& path) {
  std::error_code problem;
  const std::filesystem::file_status status = std::filesystem::status(path, problem);
  if (status.type() == std::filesystem::file_type::not_found || path.find('\0') != std::string::npos) {
    fail_as(kValueError, "the file does not exist");
  }
  if (problem) fail("{}", problem.message());
  if (is_directory(status)) fail_as(kValueError, "it is a folder; name the archive file itself, still zipped");
  if (!is_regular_file(status)) fail_as(kValueError, "it is not a regular file; copy the archive to one first");
  const uintmax_t size = std::filesystem::file_size(path, problem);
  if (problem) fail("{}", problem.message());
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail("{}", std::generic_category().message(errno));
  Ref<Buffer> contents = allocate_spillable(static_cast<int64_t>(size));
  if (std::fread(contents->data(), 1, size, file.get()) != size) fail("the file could not be read to its end");
  return contents;
}

Zip open_archive(Ref<Buffer> file) {
  refuse_unless_zip(text_of(*file));
  Zip zip(std::move(file));
  const std::vector<std::string> names = zip.names_under("");
  const std::optional<std::string> top = folder_of(names, "data.pkl");
  if (top && zip.contains(*top + "constants.pkl")) {
    zip.enter(*top);
    return zip;
  }
  for (const char* record : {kPackageRecord, kOlderPackageRecord}) {
    if (const std::optional<std::string> package = folder_of(names, record)) {
      zip.enter(*package);
      return zip;
    }
  }
  if (top && !zip.names_under(*top + "code/").empty()) fail("the archive lacks its record 'constants.pkl'");
  if (top) fail("the file is a torch.save checkpoint, which holds no code; {}", kHowToSave);
  if (folder_of(names, "model.json")) {
    fail("the file is a legacy archive with a model.json; load it in PyTorch 1.13 or older and save it again");
  }
  fail("the file is a zip but not a TorchScript archive, since it has no data.pkl; if the model is inside, unzip it");
}

bool is_package(const Zip& archive) { return !archive.contains("data.pkl") || !archive.contains("constants.pkl"); }

int archive_version(const Zip& archive) {
  const std::string text = archive.read_text(archive.contains(".data/version") ? ".data/version" : "version");
  int version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version < 1) fail("the archive's version record holds no version");
  if (version > kNewestArchiveVersion) {
    fail_as(kUnsupported,
            "the archive has format version {}, which is newer than the {} that we read; update Rushlight", version,
            kNewestArchiveVersion);
  }
  return version;
}

}  // namespace rl
