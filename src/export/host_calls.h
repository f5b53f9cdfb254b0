#pragma once

#include "export/script_types.h"
#include "ir/refusal.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {

// Stands in a snapshot for what only the host has.
class HostRefusal final : public Refusal {
 public:
  explicit HostRefusal(std::string cause) : Refusal(cause + ", so it was not saved"), cause(std::move(cause)) {}

  std::string cause;
};

struct SnapshotParts {
  std::span<const Ref<ScriptFunction>> functions;
  std::span<const Ref<Instance>> instances;
  std::span<const Class* const> classes;
};

// A call in the user's own code that only the host could make.
std::optional<Obstacle> find_host_call(const SnapshotParts& parts);

}  // namespace rl
