#pragma once

#include "export/translator/context.h"

namespace rl::translation {

// Decides which containers must exist at run time, and with what type.
//
// A container starts out virtual: a real list or dict inside the translator, of which the saved code knows nothing.
// That no longer works once it escapes into a variable, or changes outside the region that made it:
//
//   items = []              # virtual on the first try; `_0 = annotate(List[Tensor], [])` on the second
//   if x.sum() > 0:
//       items.append(x)     # records the allocation site in the model, and throws a Retry
class EscapeAnalysis {
 public:
  explicit EscapeAnalysis(Context& context) : context_(context) {}

  bool is_tracked(const Value& container) const { return sites_.contains(container.identity()); }
  // For the translator's copy of a container that was there before the call.
  void track_existing(const Value& container, const AllocationSite& site);
  // For a container that the program has just made.
  AllocationSite track_new(const Value& container);
  // The plain object that an existing container is an attribute of.
  void note_holder(const Value& container, const Value& holder) { holders_.emplace_back(container, holder); }
  // The type that a new container has at run time, if an earlier try found that it must exist there.
  std::optional<Type> run_time_type(const Value& container, const AllocationSite& site);

  // Call it after an operator has run on a value that may be a virtual container.
  void check_change(const Value& value);
  // The saved code is about to store a copy of a virtual container.
  void note_escape(const Value& container);
  // Records that the container must exist at run time, and throws a Retry. It is an obstacle if it cannot.
  [[noreturn]] void materialize(const Value& container);
  // Makes the containers from these sites hold the items of `type` too. Throws a Retry if that is news.
  void widen_sites(const std::vector<AllocationSite>& sites, const Type& type);

  // The saved code writes to one of its containers.
  void note_write(const Value& container) { writes_.push_back(container); }
  size_t write_count() const { return writes_.size(); }
  // Python's keys(), values() and items() follow their dict, and TorchScript's are copies. So it is an obstacle to use
  // one after a write that may have changed the dict.
  void check_view(const Residual& value) const;
  // Call it at the end. A copy can replace an existing container only if no write may have been to that copy.
  void check_copies();

 private:
  struct Tracked {
    Value container;  // held, so that its address is not reused
    AllocationSite site;
  };

  AllocationSite site_of(const Value& container) const;

  Context& context_;
  std::unordered_map<const RefCounted*, Tracked> sites_;
  std::vector<std::pair<Value, Value>> holders_;
  Values copied_;
  Values writes_;
};

}  // namespace rl::translation
