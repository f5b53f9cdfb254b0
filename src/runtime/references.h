#pragma once

#include <memory>

#include "runtime/value.h"

namespace rl {

struct Function;

inline bool may_hold_values(const Value& value) {
  return value.is_sequence() || value.is_dict() || value.is_set() || value.is_object();
}

// The counted references that one thing holds. To leave one out can only keep garbage alive, but to add one twice, or
// one that is not owned, could free what is in use.
class References {
 public:
  struct Target {
    const void* address;
    Value value;  // None for what a shared_ptr holds, which has the next two instead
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
  // Of a map, or of a list of pairs.
  template <class Table>
  void add_entries(const Table& table) {
    for (const auto& entry : table) add(entry.second);
  }

  std::vector<Target> targets;
  int64_t seen = 0;  // how many values have been offered
};

void list_references(const Function& function, References& references);
void list_references(const References::Target& holder, References& references);

}  // namespace rl
