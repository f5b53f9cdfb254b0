#include "laziness.h"

#include "border.h"
#include "host_instance.h"
#include "host_objects.h"
#include "runtime/complex_number.h"
#include "runtime/host_containers.h"
#include "shared_weights.h"
#include "vm/closure.h"

namespace rl {
namespace {

// Anything deeper or larger counts as lazy, which is always safe. That also ends the walk of a cycle.
constexpr int kDeepest = 8;
constexpr int kMostParts = 1 << 16;

struct Walk {
  bool is_lazy(const Value& value, int depth) {
    if (!value.identity() || value.is_str() || host_container(value) || tensor_behind(value)) return false;
    if (depth > kDeepest || --budget < 0) return true;
    const auto any_lazy = [&](const auto&... parts) { return (is_lazy(parts, depth + 1) || ...); };
    if (value.is_tensor()) {
      const nb::handle origin = border.tensors().origin_of(value.as_stored_tensor());
      return !origin || !is_torch_tensor(origin);
    }
    if (const DictView* view = DictView::of(value)) return any_lazy(view->dict);
    if (value.is_sequence()) return std::ranges::any_of(value.items(), any_lazy);
    if (value.is_dict() || value.is_set()) {
      const auto has_lazy = [&](const Dict::Entry& entry) { return any_lazy(entry.first, entry.second); };
      return any_lazy(value.as_dict().factory) || std::ranges::any_of(value.as_dict().entries(), has_lazy);
    }
    if (value.kind() == Value::Kind::Slice) {
      return any_lazy(value.as_slice().start, value.as_slice().stop, value.as_slice().step);
    }
    if (!value.is_object() || is_complex_number(value)) return false;
    if (const auto* instance = value.object_as<HostInstance>()) return std::ranges::any_of(instance->kept(), any_lazy);
    if (const auto* bound = value.object_as<BoundMethod>()) return any_lazy(bound->receiver, Value(bound->method));
    if (const auto* closure = value.object_as<Closure>()) return !closure->cells().empty();
    return !origin_of(value.as_object()) && !value.object_as<Callable>();
  }

  Border& border;
  int budget = kMostParts;
};

}  // namespace

bool is_lazy(Border& border, const Value& value) { return Walk{border}.is_lazy(value, 0); }

}  // namespace rl
