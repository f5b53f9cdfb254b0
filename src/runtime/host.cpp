#include "runtime/host.h"

#include <cstdio>

#include "base/cancellation.h"
#include "runtime/containers.h"
#include "runtime/cycles.h"
#include "runtime/generator.h"
#include "runtime/host_autograd.h"
#include "runtime/watcher.h"

namespace rl {

void Host::print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void Host::warn(std::string_view message) { std::fputs(format("warning: {}\n", message).c_str(), stderr); }

CycleCollector& Host::collector() {
  static auto& instance = *new CycleCollector;
  return instance;
}

Value Host::make_generator(Device /*device*/) { return make_ref<Generator>(Generator::kFirstSeed); }

void Host::seed_generator(const Value& generator, int64_t seed) { Generator::of(generator).restart(seed); }

int64_t Host::draw_seed(const Value& generator, Device /*device*/) { return Generator::of(generator).draw(); }

std::optional<Value> Host::call_operator(const Operator& /*op*/, Arguments /*arguments*/,
                                         const std::string& /*reason*/) {
  return std::nullopt;
}

const ForeignTensor* find_foreign(std::span<const Value> values, int depth) {
  for (const Value& value : values) {
    const ForeignTensor* found = value.object_as<ForeignTensor>();
    if (value.is_sequence() && depth > 0) found = find_foreign(value.items(), depth - 1);
    if (value.kind() == Value::Kind::Slice) {
      const Slice& slice = value.as_slice();
      for (const Value* bound : {&slice.start, &slice.stop, &slice.step}) {
        if (is_foreign_tensor(*bound)) found = bound->object_as<ForeignTensor>();
      }
    }
    if (found) return found;
  }
  return nullptr;
}

HostAutograd& Host::autograd() {
  static HostAutograd none;
  return none;
}

Context& Context::current() {
  static Host no_host;
  thread_local Context context{&no_host};
  return context;
}

Tensor draw_seed(Device device, const Value& generator) {
  // A replay draws from the default one.
  if (!generator.is_none()) Watcher::spoil_current();
  const int64_t bits = (Watcher::Pause(), Context::current().host->draw_seed(generator, device));
  Tensor seed = Tensor::allocate(DType::Int64, {});
  Scalar(bits).store(seed.storage().buffer->data(), DType::Int64);
  if (Watcher* watcher = Watcher::current()) watcher->on_seed(seed.storage(), device);
  return seed;
}

void checkpoint() {
  stop_if_cancelled();
  Host& host = *Context::current().host;
  host.poll();
  host.collector().collect_during_call();
}

}  // namespace rl
