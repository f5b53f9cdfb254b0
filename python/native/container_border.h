#pragma once

#include <unordered_map>

#include "python.h"
#include "runtime/host_containers.h"

// Python's lists, dicts and sets, which compiled code reads and writes in place. A list that compiled code has made is
// moved into a Python list when it is passed to Python, and is a view of that list from then on.
//
// A lazy tensor has no data to give to Python yet, so a write that holds one is deferred until Python next runs. Until
// then, only this call sees it:
//
//   history.append(x.sum())   # deferred, so the sum still fuses
//   total = history[-1] + 1   # reads the deferred item
//   state["steps"] = 7        # immediate; if there are other threads, the append is applied first
namespace rl {

class Border;
class SharedContainer;

// Exactly a list, a dict, a set, a frozenset, an OrderedDict or a defaultdict.
bool is_plain_container(nb::handle object);

// The containers of one call.
class ContainerBorder {
 public:
  explicit ContainerBorder(Border& border);
  ~ContainerBorder();

  // The object may be of a subclass, whose overrides the view bypasses.
  Value view_of(nb::handle object, bool holds_arguments = false);
  // With `shares`, a native container becomes a view of the new Python object. Otherwise Python gets a copy.
  nb::object send_out(const Value& container, bool shares);
  // The deferred value for a key of the dict, or null.
  const Value* deferred(nb::handle dict, nb::handle key) const;
  bool has_deferred() const { return !waiting_.empty(); }

  // Makes the deferred writes. The tensors must have been computed.
  void publish();
  // Call after Python has run. Drops the state of containers that the program no longer holds.
  void trim();
  // Call only where no operator can be reading a copy (SharedContainer::copy). Copies are worth dropping because they
  // keep their tensors imported, and every imported tensor is checked again whenever Python has run.
  void forget_stale_copies();
  // Turns the views that this call has made, and that outlive it, into native containers.
  void detach();
  void clear();

  // This call's state for a container, created on first use.
  SharedContainer& state_of(nb::handle object);

 private:
  friend class SharedContainer;

  nb::object filled(const Value& container, nb::object object, bool shares);

  Border& border_;
  std::unordered_map<PyObject*, std::unique_ptr<SharedContainer>> shared_;
  std::unordered_map<const RefCounted*, nb::object> copies_;  // while one value is being sent out
  std::vector<SharedContainer*> waiting_;                     // those with deferred writes
  std::vector<Value> retired_;                                // copies that an operator may still be reading
  std::vector<PyObject*> copied_;                             // those that may have a copy
  bool are_copies_stale_ = false;
  size_t kept_ = 0;  // how many the last trim left
};

}  // namespace rl
