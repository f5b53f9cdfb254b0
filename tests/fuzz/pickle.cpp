// An input is a pickle and then the code of its classes, each after a line that names its record. It is zipped anew
// with storages for it, so no checksum is in the way.

#include <random>

#include "archive/pickle_format.h"
#include "archive/program.h"
#include "archive/sinks.h"
#include "support.h"

namespace rl::fuzz {
namespace {

constexpr std::string_view kRecordMark = "\n#record ";
constexpr int kStorages = 6;
constexpr size_t kStorageBytes = 1024;

std::string archive_around(std::string_view input) {
  MemorySink sink;
  ZipWriter zip(sink, "archive");
  zip.add("version", "3\n");
  zip.add("constants.pkl", "\x80\2).");
  for (int key = 0; key < kStorages; ++key) zip.add(format("data/{}", key), std::string(kStorageBytes, '\1'));
  size_t end = input.find(kRecordMark);
  if (end == std::string_view::npos) {
    zip.add("data.pkl", "");
    zip.add(kProgramVersionRecord, format("{}\n", kProgramVersion));
  }
  zip.add(end == std::string_view::npos ? kProgramRecord : "data.pkl", input.substr(0, end));
  while (end != std::string_view::npos) {
    input.remove_prefix(end + kRecordMark.size());
    end = input.find(kRecordMark);
    const std::string_view record = input.substr(0, end);
    const size_t name_size = std::min(record.find('\n'), record.size());
    zip.add(std::string(record.substr(0, name_size)), record.substr(name_size));
  }
  zip.finish();
  return std::move(sink.bytes);
}

// Of the opcode and its operand.
size_t size_of_step(std::string_view rest) {
  const auto byte = [&](size_t at) -> size_t { return at < rest.size() ? static_cast<uint8_t>(rest[at]) : 0; };
  switch (static_cast<Opcode>(rest[0])) {
    case Opcode::Protocol:
    case Opcode::Int1:
    case Opcode::Get1:
    case Opcode::Put1: return 2;
    case Opcode::Int2: return 3;
    case Opcode::Int4:
    case Opcode::Get4:
    case Opcode::Put4: return 5;
    case Opcode::Float: return 9;
    case Opcode::Long: return 2 + byte(1);
    case Opcode::Text: return 5 + byte(1) + 256 * byte(2);
    case Opcode::Global: return std::min(rest.find('\n', rest.find('\n') + 1), rest.size()) + 1;
    default: return 1;
  }
}

// Puts one plain value of the pickle in the place of another, which keeps it well formed.
std::string with_value_changed(std::string_view pickle, std::minstd_rand& dice) {
  constexpr std::string_view kPushes = "KMJGNXhjc)\x88\x89\x8a";
  std::vector<std::string_view> values;
  for (std::string_view rest = pickle; !rest.empty();) {
    const std::string_view step = rest.substr(0, size_of_step(rest));
    if (kPushes.find(step[0]) != std::string_view::npos) values.push_back(step);
    rest.remove_prefix(step.size());
  }
  if (values.empty()) return std::string(pickle);
  const std::string_view old = values[dice() % values.size()];
  std::string_view fresh = values[dice() % values.size()];
  for (uint32_t tries = dice() % 16; tries > 0 && fresh[0] != old[0]; --tries) fresh = values[dice() % values.size()];
  return std::string(pickle).replace(old.data() - pickle.data(), old.size(), fresh);
}

}  // namespace
}  // namespace rl::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  using namespace rl::fuzz;
  std::minstd_rand dice(seed);
  if (dice() % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  const std::string_view input = text_at(data, size);
  const size_t end = std::min(input.find(kRecordMark), size);
  const std::string changed = with_value_changed(input.substr(0, end), dice).append(input.substr(end));
  return changed.copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string archive;
  if (rl::fuzz::attempt([&] { archive = rl::fuzz::archive_around(rl::fuzz::text_at(data, size)); })) {
    rl::fuzz::use_archive(archive);
  }
  return 0;
}
