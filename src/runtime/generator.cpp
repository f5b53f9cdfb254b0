#include "runtime/generator.h"

#include "base/os/process.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl {

Generator& Generator::of(const Value& value) {
  static auto& of_process = *new Generator(std::nullopt);
  Generator* generator = value.is_none() ? &of_process : value.object_as<Generator>();
  if (!generator) fail_as(kTypeError, "a generator must be a torch.Generator, not {}", rl::type_name(value));
  return *generator;
}

Ref<Callable> Generator::find_method(Symbol name) {
  return name == "manual_seed" ? find_operator("aten::manual_seed").as_callable() : nullptr;
}

void Generator::restart(int64_t seed) {
  const std::lock_guard lock(mutex_);
  seed_ = seed;
  bits_.seed(static_cast<uint32_t>(seed));
}

int64_t Generator::draw() {
  constexpr int kSeedBits = 62;
  if (const std::lock_guard lock(mutex_); seed_) {
    const uint64_t high = bits_();
    return static_cast<int64_t>((high << 32 | bits_()) % (uint64_t{1} << kSeedBits));
  }
  const std::optional<int64_t> bits = system_random_bits();
  if (!bits) fail("the system has no random numbers to give");
  return *bits;
}

}  // namespace rl
