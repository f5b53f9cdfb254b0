// Neither collector alone can see a cycle that passes through both heaps:
//
//   box.read = lambda: box.x     # Python's box holds a handle, whose closure holds the box
//
// So before a full collection we find the islands: the groups of values that only handles keep alive. During the
// collection, each handle points to an IslandView, whose tp_traverse reports the Python objects that the island holds.
#include "collection.h"

#include <unordered_set>

#include "base/safepoint.h"
#include "container_views.h"
#include "immutables.h"
#include "ir/lifetimes.h"
#include "origin.h"
#include "runtime/cycles.h"

namespace rl {
namespace {

std::unordered_set<PyObject*>& watched() {
  static auto& handles = *new std::unordered_set<PyObject*>;
  return handles;
}

struct RefcountSnapshot {
  std::vector<std::pair<Value, int>> members;  // with their counts of references
};

std::vector<std::shared_ptr<const RefcountSnapshot>>& snapshots() {
  static auto& all = *new std::vector<std::shared_ptr<const RefcountSnapshot>>;
  return all;
}

struct IslandView {
  std::weak_ptr<const RefcountSnapshot> snapshot;
};

nb::handle object_held_by(const Value& value) {
  const auto* origin = value.is_object() ? dynamic_cast<const Origin*>(&value.as_object()) : nullptr;
  return origin ? nb::handle(origin->object) : viewed_by(value);
}

int traverse_island(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const std::shared_ptr<const RefcountSnapshot> snapshot =
      nb::inst_ready(self) ? nb::inst_ptr<IslandView>(self)->snapshot.lock() : nullptr;
  // If a reference count has changed, a finalizer or another thread has used the island. Report nothing, so that its
  // objects count as held from outside.
  const auto is_unchanged = [](const auto& member) { return member.first.identity()->use_count() == member.second; };
  if (!snapshot || !std::ranges::all_of(snapshot->members, is_unchanged)) return 0;
  for (const auto& [value, count] : snapshot->members) Py_VISIT(object_held_by(value).ptr());
  return 0;
}

void before_collection() {
  Replayer::forget_all();
  std::vector<nb::object> handles;
  std::vector<const Value*> roots;
  for (PyObject* const handle : watched()) {
    handles.push_back(nb::borrow(handle));
    roots.push_back(&nb::inst_ptr<Handle>(handle)->value);
  }
  for (Island& island : find_islands(roots)) {
    if (std::ranges::none_of(island.members, [](const Value& value) { return object_held_by(value).is_valid(); })) {
      continue;
    }
    RefcountSnapshot snapshot;
    for (Value& member : island.members) {
      const int count = member.identity()->use_count();
      snapshot.members.emplace_back(std::move(member), count);
    }
    const nb::object view =
        nb::cast(IslandView{snapshots().emplace_back(std::make_shared<RefcountSnapshot>(std::move(snapshot)))});
    for (const size_t root : island.roots) handles[root].attr("_island") = view;
  }
}

void after_collection() {
  const auto collect = [] {
    std::exchange(snapshots(), {}).clear();
    forget_unused_copies();
    python_collector().collect();
  };
  // The first round closes the generators that are garbage, and the second frees what they held.
  if (live_generators > 0 && !MutatorScope::is_held()) as_running_code(collect);
  collect();
}

}  // namespace

nb::object watched_handle(Handle handle) {
  nb::object object = nb::cast(std::move(handle));
  // A weak reference would not work, since Python clears it even if a finalizer then resurrects the handle.
  const auto forget = [](void* key) noexcept { watched().erase(static_cast<PyObject*>(key)); };
  object.attr("_watch") = nb::capsule(object.ptr(), forget);
  watched().insert(object.ptr());
  return object;
}

bool is_watched(nb::handle handle) { return watched().contains(handle.ptr()); }

void as_running_code(const std::function<void()>& work) {
  const Handle entry;
  Border::call(entry.optimize, [&](Border& border) {
    border.entry = &entry;
    const CallFrame frame;
    work();
    return Value();
  });
}

void bind_collection(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_island)}, {0, nullptr}};
  const nb::class_<IslandView> island(module, "Island", nb::type_slots(slots));
  module.def("before_collection", before_collection);
  module.def("after_collection", after_collection);
}

}  // namespace rl
