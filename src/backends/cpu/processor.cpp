#include "backends/cpu/processor.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "base/error.h"
#include "base/os/process.h"

namespace rl {
namespace {

struct Family {
  std::string_view name;
  std::string_view base;      // the family that it adds to
  std::string_view features;  // that it adds, as LLVM names them
};

// From the slowest to the fastest of each architecture.
constexpr Family kFamilies[] = {
    {"x86-64-v2", "", "sse2 sse4.2 popcnt"},
    {"x86-64-v3", "x86-64-v2", "avx avx2 fma f16c bmi bmi2"},
    {"x86-64-v3+vnni", "x86-64-v3", "avxvnni"},
    {"x86-64-v4", "x86-64-v3", "avx512f avx512bw avx512cd avx512dq avx512vl"},
    {"x86-64-v4+vnni", "x86-64-v4", "avx512vnni"},
    {"x86-64-v4+vnni+bf16", "x86-64-v4+vnni", "avx512bf16"},
    {"aarch64", "", "neon"},
    {"aarch64+dotprod", "aarch64", "dotprod"},
};

const Family* family_named(std::string_view name) { return std::ranges::find(kFamilies, name, &Family::name); }

std::vector<std::string> features_of(std::string_view name) {
  const Family& family = *family_named(name);
  std::vector<std::string> features = family.base.empty() ? std::vector<std::string>() : features_of(family.base);
  for (const auto word : std::views::split(family.features, ' ')) features.emplace_back(word.begin(), word.end());
  return features;
}

}  // namespace

Processor Processor::named(const std::string& name) {
  if (family_named(name) == std::end(kFamilies)) {
    std::vector<std::string> known;
    for (const Family& family : kFamilies) known.emplace_back(family.name);
    fail_as(kValueError, "there is no target '{}': there are native, {}", name, join(known));
  }
  const CostModel costs = target_of(Processor{name}.machine()).costs;
  return {name, costs.cache_bytes, costs.memory_streams};
}

Processor Processor::own(const Target* tuned) {
  // With no better one, the first still describes the vectors.
  Processor best = named(std::string(kFamilies[0].name));
  for (const Family& family : kFamilies) {
    Processor each = named(std::string(family.name));
    const bool is_slower = each.target().has_bfloat16_dots && !(tuned && tuned->has_bfloat16_dots);
    if (each.missing_feature().empty() && !is_slower) best = std::move(each);
  }
  return tuned ? Processor{best.name, tuned->costs.cache_bytes, tuned->costs.memory_streams} : best;
}

Machine Processor::machine() const {
  const std::string features = "+" + join(features_of(name), ",+");
  if (architecture() == "aarch64") return {"aarch64-unknown-linux-gnu", "generic", features};
  return {"x86_64-unknown-linux-gnu", name.substr(0, name.find('+')), features + (rank() == 0 ? ",-f16c" : "")};
}

Target Processor::target() const {
  const Machine described = machine();
  Target target = target_of(described);
  target.has_bfloat16_dots = described.has_feature("avx512bf16");
  target.is_ahead_of_time = true;
  target.costs.cache_bytes = cache_bytes;
  target.costs.memory_streams = static_cast<uint8_t>(memory_streams);
  return target;
}

std::string Processor::missing_feature() const {
  if (architecture() != own_architecture()) return architecture();
  const std::vector<std::string> features = features_of(name);
  const auto missing = std::ranges::find_if_not(features, processor_has);
  return missing == features.end() ? "" : *missing;
}

int Processor::rank() const { return static_cast<int>(family_named(name) - kFamilies); }

}  // namespace rl
