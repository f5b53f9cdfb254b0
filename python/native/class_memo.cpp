#include "class_memo.h"

#include "base/hash.h"

namespace rl {
namespace {

// No two classes have the same version, and a class loses its own when it or a base changes.
struct Key {
  bool operator==(const Key&) const = default;

  unsigned version;
  Symbol name;
  const void* detail;
};

struct KeyHash {
  size_t operator()(const Key& key) const {
    return mix_hash(mix_hash(key.version, key.name.hash()), reinterpret_cast<uintptr_t>(key.detail));
  }
};

using Memos = std::unordered_map<Key, Value, KeyHash>;

Memos& memos() {
  thread_local Memos all;
  return all;
}

// These hold nothing of Python's.
Memos& lasting_memos() {
  thread_local Memos all;
  return all;
}

}  // namespace

Value memo_of_class(nb::handle type, Symbol name, const void* detail, const std::function<Value()>& work) {
  constexpr size_t kMostMemos = 4096;
  static const nb::handle any_name = python_name(Symbol("__init__"));
  auto* const raw = reinterpret_cast<PyTypeObject*>(type.ptr());
  _PyType_Lookup(raw, any_name.ptr());
  const Key key{raw->tp_version_tag, name, detail};
  if (key.version == 0) return work();
  for (const Memos* table : {&lasting_memos(), &memos()}) {
    if (const auto known = table->find(key); known != table->end()) return known->second;
  }
  Value found = work();
  Memos& table = found.is_none() || found.is_bool() ? lasting_memos() : memos();
  if (table.size() >= kMostMemos) std::exchange(table, {}).clear();
  table.emplace(key, found);
  return found;
}

// Releasing a value may run Python's code, which may call again.
void clear_class_memos() {
  if (!memos().empty()) std::exchange(memos(), {}).clear();
}

}  // namespace rl
