#pragma once

#include "runtime/containers.h"

// The interfaces behind a List or a Dict that the host owns. Other threads of the host may use the container too, so
// each method must be atomic to them: `jobs.pop()` is a single call of `pop`, and never gives the same job twice.
namespace rl {

class HostContainer : public RefCounted {
 public:
  // Of the host's object.
  virtual const void* address() const = 0;

  // How many items the program has read. A replay guard that compares every item pays only if it has read many.
  size_t reads = 0;
};

// The methods are those of List.
class HostList : public HostContainer {
 public:
  virtual size_t size() = 0;
  virtual Value at(size_t index) = 0;
  virtual const std::vector<Value>& items() = 0;
  virtual void splice(size_t first, size_t count, std::span<const Value> items) = 0;
  virtual std::optional<Value> pop(int64_t index) = 0;
};

// The methods are those of Dict.
class HostDict : public HostContainer {
 public:
  virtual size_t size() = 0;
  virtual bool contains(const Value& key) = 0;
  virtual std::optional<Value> get(const Value& key) = 0;
  // A copy that is valid until the container changes. Each new copy gets a different `version`.
  virtual const Dict& whole(uint64_t* version = nullptr) = 0;
  // Starts after the first `skipped` entries.
  virtual Ref<Iterator> iterate(DictView::Part part, size_t skipped) = 0;
  virtual void set(const Value& key, const Value& value) = 0;
  virtual Value set_default(const Value& key, const Value& fallback) = 0;
  virtual std::optional<Value> take(const Value& key) = 0;
  virtual std::optional<Dict::Entry> take_end(bool last) = 0;
  virtual bool move_to_end(const Value& key, bool last) = 0;
  virtual void clear() = 0;
};

// Null unless the value is a view of a container of the host's.
HostContainer* host_container(const Value& value);

// Runs `work` between the read and the store of, say, `counts[key] += 1`. The host's other threads are kept out
// meanwhile, since an update that they made in between would be lost.
void before_storing(const Value& value, void (*work)());

}  // namespace rl
