#include "backends/cpu/kernel_stock.h"

#include <sstream>

#include "base/error.h"
#include "base/os/process.h"

namespace rl {
namespace {

constexpr const char* kMaker = "rushlight";
// A kernel's digest stands for its code and the order of its arguments only while the generators' source is the same.
constexpr const char* kVersion = RUSHLIGHT_KERNEL_VERSION;

std::vector<KernelList> read_index(const char* index) {
  std::istringstream words(index);
  words.imbue(std::locale::classic());
  std::string maker;
  std::string version;
  words >> maker >> version;
  if (maker != kMaker) fail_as(kValueError, "these are no kernels of Rushlight's");
  if (version != kVersion) {
    fail_as(kValueError, "the kernels were built by Rushlight {}, and this is {}: build them again", version, kVersion);
  }
  std::vector<KernelList> lists;
  for (std::string name; words >> name;) {
    KernelList& list = lists.emplace_back(KernelList{Processor::named(name), {}});
    size_t count = 0;
    words >> std::dec >> list.processor.cache_bytes >> list.processor.memory_streams >> count >> std::hex;
    for (Digest digest; count > 0 && words >> digest.low >> digest.high; --count) list.digests.push_back(digest);
    if (!words) fail_as(kValueError, "the kernels' index is damaged");
  }
  return lists;
}

std::string describe(const Processor& processor) {
  const bool is_usual = processor == Processor::named(processor.name);
  return is_usual ? processor.name : format("{} as tuned for one machine", processor.name);
}

const KernelList& choose(std::span<const KernelList> lists, const KernelStock* earlier) {
  const KernelList* best = nullptr;
  std::vector<std::string> names;
  std::string missing;
  for (const KernelList& list : lists) {
    names.push_back(describe(list.processor));
    if (std::string lacked = list.processor.missing_feature(); !lacked.empty()) {
      missing = std::move(lacked);
    } else if (earlier ? list.processor == earlier->processor
                       : !best || list.processor.rank() > best->processor.rank()) {
      best = &list;
    }
  }
  if (best) return *best;
  if (earlier) {
    fail_as(kValueError, "the kernels are for {}, but those in use are for {}: build all for the same targets",
            join(names), describe(earlier->processor));
  }
  fail_as(kValueError, "the kernels are for {}, but this processor lacks {}: build them with --target {}", join(names),
          missing, Processor::own().name);
}

}  // namespace

std::string index_of(std::span<const KernelList> lists) {
  std::string index = format("{} {}\n", kMaker, kVersion);
  for (const auto& [processor, digests] : lists) {
    index += format("{} {} {} {}\n", processor.name, processor.cache_bytes, processor.memory_streams, digests.size());
    for (const Digest& digest : digests) index += format("{:x} {:x}\n", digest.low, digest.high);
  }
  return index;
}

KernelStock::KernelStock(const KernelStock* earlier, const void* table)
    : target{}, generation(earlier ? earlier->generation + 1 : 1) {
  const std::vector<KernelList> lists = read_index(*static_cast<const char* const*>(table));
  const KernelList& chosen = choose(lists, earlier);
  processor = chosen.processor;
  target = processor.target();
  target.stock = this;
  if (earlier) functions_ = earlier->functions_;
  const TaskFunction* function = static_cast<const TaskFunction*>(table) + 1;
  for (const KernelList* list = lists.data(); list != &chosen; ++list) function += list->digests.size();
  for (const Digest& digest : chosen.digests) functions_.emplace(digest, *function++);
}

TaskFunction KernelStock::find(const Digest& digest) const {
  const auto found = functions_.find(digest);
  return found == functions_.end() ? nullptr : found->second;
}

}  // namespace rl
