// Trial deletion, as in Python's collector, but only over the objects that a few roots reach. An object whose reference
// count exceeds the references found in the walk is held from elsewhere, and so is all that it reaches.

#include "reachability.h"

#include <unordered_map>
#include <vector>

namespace rl {
namespace {

// Limits on the walk. Anything larger is probably the program's data, which stays alive anyway.
constexpr size_t kMostObjects = 1 << 20;
constexpr Py_ssize_t kLongestContainer = 1 << 16;

struct Visit {
  Py_ssize_t references = 0;
  bool is_entered = false;
  bool is_fixed = false;  // the caller has said whether it lasts
  bool lasts = false;
};

bool is_worth_entering(PyObject* object) {
  if (!PyObject_IS_GC(object) || PyType_Check(object) || PyModule_Check(object)) return false;
  if (PyDict_Check(object)) return PyDict_GET_SIZE(object) <= kLongestContainer;
  return !(PyList_Check(object) || PyTuple_Check(object)) || Py_SIZE(object) <= kLongestContainer;
}

std::vector<PyObject*> referents_of(PyObject* object) {
  std::vector<PyObject*> referents;
  const visitproc add = [](PyObject* referent, void* list) {
    static_cast<std::vector<PyObject*>*>(list)->push_back(referent);
    return 0;
  };
  Py_TYPE(object)->tp_traverse(object, add, &referents);
  if (PyFunction_Check(object)) std::erase(referents, PyFunction_GET_GLOBALS(object));
  return referents;
}

}  // namespace

nb::list would_outlive(const nb::list& candidates, const nb::tuple& holders, const nb::tuple& lasting) {
  std::unordered_map<PyObject*, Visit> visits;
  std::vector<PyObject*> queue{candidates.ptr()};
  for (const nb::handle candidate : candidates) visits[candidate.ptr()];
  for (const nb::handle object : lasting) visits[object.ptr()] = {.is_fixed = true, .lasts = true};
  for (const nb::handle holder : holders) queue.push_back(holder.ptr());
  for (PyObject* const holder : queue) visits[holder] = {.is_fixed = true};

  for (size_t next = 0; next < queue.size() && next < kMostObjects; ++next) {
    if (!is_worth_entering(queue[next])) continue;
    visits[queue[next]].is_entered = true;
    for (PyObject* const referent : referents_of(queue[next])) {
      if (!PyObject_IS_GC(referent) && !visits.contains(referent)) continue;
      Visit& visit = visits[referent];
      if (visit.references++ == 0 && !visit.is_fixed) queue.push_back(referent);
    }
  }

  queue.clear();
  for (auto& [object, visit] : visits) {
    if (visit.is_fixed || visit.references >= Py_REFCNT(object)) continue;
    visit.lasts = true;
    queue.push_back(object);
  }
  for (size_t next = 0; next < queue.size(); ++next) {
    if (!visits[queue[next]].is_entered) continue;
    for (PyObject* const referent : referents_of(queue[next])) {
      const auto found = visits.find(referent);
      if (found == visits.end() || found->second.is_fixed || std::exchange(found->second.lasts, true)) continue;
      queue.push_back(referent);
    }
  }

  nb::list answers;
  for (const nb::handle candidate : candidates) answers.append(visits[candidate.ptr()].lasts);
  return answers;
}

}  // namespace rl
