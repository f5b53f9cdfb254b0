#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "archive/sinks.h"
#include "rushlight/rushlight.h"

namespace rushlight {
namespace {

using namespace std::string_literals;

std::string zip_of(const std::vector<std::pair<std::string, std::string>>& records) {
  rl::MemorySink sink;
  rl::ZipWriter zip(sink, "m");
  for (const auto& [name, contents] : records) zip.add(name, contents);
  zip.finish();
  return std::move(sink.bytes);
}

std::string refusal_of(const std::function<void()>& work) {
  try {
    work();
    return "accepted";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Archive, WrongFilesAreRefusedByTheirCause) {
  const auto of_version = [](const char* version) {
    return zip_of({{"version", version}, {"constants.pkl", ")."}, {"data.pkl", "N."}});
  };
  const std::pair<std::string, std::string> cases[] = {
      {"", "is empty; fetch"},
      {of_version("3").substr(0, 100), "truncated"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"<html></html>", "HTML page; download"},
      {zip_of({{"data.pkl", "}."}}), "torch.save checkpoint, which holds no code; build"},
      {"\2\0\0\0\0\0\0\0{}"s, "safetensors format, which holds no code; build"},
      {"\x08\x08\x12\x07pytorch", "ONNX model; use"},
      {zip_of({{"archive_format", "pt2"}, {"archive_version", "0"}}), ".pt2 file holds 0 programs"},
      {zip_of({{"model.json", "{}"}}), "model.json; load"},
      {of_version("11"), "update Rushlight"},
  };
  const std::string path = testing::TempDir() + "rushlight_wrong_" + std::to_string(getpid());
  for (const auto& entry : cases) {
    const std::string& bytes = entry.first;
    std::ofstream(path, std::ios::binary) << bytes;
    for (const std::string& message : {refusal_of([&] { load(path); }), refusal_of([&] { inspect(path); }),
                                       refusal_of([&] { load_from_memory(bytes.data(), bytes.size()); })}) {
      EXPECT_NE(message.find(entry.second), std::string::npos) << message;
    }
  }
  std::remove(path.c_str());
  EXPECT_NE(refusal_of([] { load(testing::TempDir()); }).find("it is a folder; name"), std::string::npos);
}

}  // namespace
}  // namespace rushlight
