#pragma once

#include "export/translator/local_objects.h"
#include "export/translator/stand_ins.h"

namespace rl::translation {

// Reads and writes of an object's attributes. What they become depends on the object:
//
//   one that the program made    a field (local_objects.h)
//   a part of the model          `_0 = self.layer.weight`, or the present value if the attribute is fixed
//   any other                    the present value; a write makes the object a part, and throws a Retry
class Attributes {
 public:
  // In a flat call, a store to an attribute that the call has read. It is harmless only if it changes nothing.
  struct Overwrite {
    Ref<ObjectStandIn> object;
    Symbol name;
    Value before;
    Ref<const Site> site;
  };

  Attributes(Context& context, EscapeAnalysis& escapes, Lifter& lifter, StandIns& stand_ins, LocalObjects& locals)
      : context_(context), escapes_(escapes), lifter_(lifter), stand_ins_(stand_ins), locals_(locals) {}

  std::optional<Value> read(ObjectStandIn& object, Symbol name);
  void write(ObjectStandIn& object, Symbol name, const Value& value);
  const std::vector<Overwrite>& overwrites() const { return overwrites_; }

 private:
  Value read_from_part(Part& part, Symbol name);
  void write_to_part(const Value& object, Symbol name, const Value& value);
  void write_for_this_call(ObjectStandIn& object, Symbol name, const Value& value);

  Context& context_;
  EscapeAnalysis& escapes_;
  Lifter& lifter_;
  StandIns& stand_ins_;
  LocalObjects& locals_;
  std::vector<Overwrite> overwrites_;
};

// The reason for refusing a flat call whose store to this attribute would affect the next call.
std::string keeps_state(Symbol name);

}  // namespace rl::translation
