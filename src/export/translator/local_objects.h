#pragma once

#include "export/translator/branches.h"

namespace rl::translation {

// Scalar replacement for the objects and closure cells that the program makes. The saved code has no such objects.
//
// A field is just a value inside the translator, until it is stored to outside the region that made it. Then the model
// records its type, and on the next try it is a variable of the saved code:
//
//   counter = Counter()       _0 = annotate(Optional[int], None)
//   if flag:                  if flag:
//       counter.n = 1           _0 = unchecked_cast(Optional[int], 1)
class LocalObjects {
 public:
  LocalObjects(Context& context, Lifter& lifter, Branches& branches, StandInHandler& handler)
      : context_(context), lifter_(lifter), branches_(branches), handler_(handler) {}
  LocalObjects(const LocalObjects&) = delete;
  LocalObjects& operator=(const LocalObjects&) = delete;
  ~LocalObjects();

  // `original` is a bare instance of the real class, or None for a cell.
  Ref<ObjectStandIn> make(Value original);
  Value load(ObjectStandIn& object, Symbol name);
  void store(ObjectStandIn& object, Symbol name, const Value& value);
  // Whether the field has been stored to on every path that leads here.
  bool is_surely_set(const ObjectStandIn::Field& field) const;

 private:
  Context& context_;
  Lifter& lifter_;
  Branches& branches_;
  StandInHandler& handler_;
  std::vector<Ref<ObjectStandIn>> objects_;
};

}  // namespace rl::translation
