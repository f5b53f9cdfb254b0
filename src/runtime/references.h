#pragma once

#include <memory>

#include "runtime/value.h"

namespace rl {

struct Function;

inline bool may_hold_values(const Value& value) {
  return value.is_sequence() || value.is_dict() || value.is_set() || value.is_object();
}

// Collects the counted references that one object holds, for the CycleCollector. Omitting one can only leak, but adding
// one twice, or adding one that is not owned, could free a value that is in use.
class References {
 public:
  struct Target {
    const void* address;
    Value value;  // None for a target that is not a Value, such as IR; `count` and `list` then describe it
    int64_t count = 0;
    void (*list)(const void* address, References& references) = nullptr;
  };

  void add(const Value& value);
  template <class T>
  void add(const std::shared_ptr<const T>& shared) {
    const auto list = [](const void* held, References& all) { list_references(*static_cast<const T*>(held), all); };
    if (shared) targets.push_back({shared.get(), {}, shared.use_count(), list});
  }
  void add_all(std::span<const Value> values) {
    for (const Value& value : values) add(value);
  }
  // Adds the values of a map, or of a list of pairs.
  template <class Table>
  void add_entries(const Table& table) {
    for (const auto& entry : table) add(entry.second);
  }

  std::vector<Target> targets;
  int64_t seen = 0;  // how many values were passed to add(), as a measure of cost
};

void list_references(const Function& function, References& references);
void list_references(const References::Target& holder, References& references);

}  // namespace rl
