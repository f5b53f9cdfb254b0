#pragma once

#include "base/hash.h"
#include "export/prelude.h"
#include "export/translator/attribute_paths.h"
#include "export/translator/builder.h"
#include "export/translator/exactness.h"
#include "graph/recorder.h"

namespace rl::translation {

// Where the translator is in the program that it reads.
struct ProgramPoint {
  bool in_prelude() const { return is_prelude(*site); }
  // Names an allocation in a way that is the same on every try, and is never 0.
  size_t next_allocation_key() { return mix_hash(call_path, allocation++) | 1; }

  const Site* site = nullptr;
  size_t call_path = 0;   // a hash of the calls, unrolled rounds and split cases that lead here
  size_t allocation = 0;  // a hash of the instruction, plus the number of its allocations so far
};

// What every part of the translator shares during one try.
struct Context {
  Context(Model& model, const Part& self, ProgramPoint start, typed::Block& body)
      : model(model), self(self), point(start), paths(self), builder(model.types, body) {}

  // Whether a step that only the host can take may be saved as code that raises. That is allowed in branches, since
  // library code is full of branches that never run.
  bool leave_out_host_call() { return !builder.is_unconditional() && model.leave_out_host_call(*point.site); }

  Model& model;
  const Part& self;
  ProgramPoint point;
  std::optional<Autocast> autocast;  // where a block of the program's own has set it
  AttributePaths paths;
  Builder builder;
  Exactness exactness{point, builder};
};

}  // namespace rl::translation
