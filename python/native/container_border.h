#pragma once

#include <unordered_map>

#include "python.h"
#include "runtime/host_containers.h"

// Python's lists, dicts and sets, which compiled code reads and writes in place. A list that compiled code has made
// moves into Python when Python is to see it, and is a view of that list from then on.
//
// A lazy tensor cannot be shown to Python, so a write that holds one is deferred until Python next runs, and until then
// only this call sees it:
//
//   history.append(x.sum())   # deferred, so the sum still fuses
//   total = history[-1] + 1   # reads the deferred item
//   state["steps"] = 7        # made at once; with other threads about, after the append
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

  // The object may be of a subclass, whose overrides the view then passes by.
  Value view_of(nb::handle object, bool holds_arguments = false);
  // If not `shares`, a container of ours stays ours, and Python gets a copy.
  nb::object send_out(const Value& container, bool shares);
  // What has been stored under a key and is still deferred, or null.
  const Value* deferred(nb::handle dict, nb::handle key) const;
  bool has_deferred() const { return !waiting_.empty(); }

  // Makes the deferred writes. The tensors must have been computed.
  void publish();
  // After Python has run. Lets go of what the program no longer holds.
  void trim();
  // For a moment at which no operator is reading one. A copy keeps its tensors in use, and each of those is looked at
  // again whenever Python has run.
  void forget_stale_copies();
  // Turns the views that this call has made, and that outlive it, into containers of our own.
  void detach();
  void clear();

  // What this call knows of a container.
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
