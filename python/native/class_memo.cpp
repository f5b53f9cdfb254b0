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

std::unordered_map<Key, Value, KeyHash>& memos() {
  thread_local std::unordered_map<Key, Value, KeyHash> all;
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
  if (const auto known = memos().find(key); known != memos().end()) return known->second;
  Value found = work();
  if (memos().size() >= kMostMemos) clear_class_memos();
  memos().emplace(key, found);
  return found;
}

// Releasing a value may run Python's code, which may call again.
void clear_class_memos() {
  if (!memos().empty()) std::exchange(memos(), {}).clear();
}

}  // namespace rl
