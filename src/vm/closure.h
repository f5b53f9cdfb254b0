#pragma once

#include "runtime/containers.h"
#include "vm/interpreter.h"

namespace rl {

// A nested function, with the variables that it shares.
class Closure final : public Callable {
 public:
  // `captures` are its cells, then its defaults.
  Closure(std::shared_ptr<const Code> code, std::span<const Value> captures)
      : code_(std::move(code)), captures_(captures.begin(), captures.end()) {}

  std::string name() const override { return code_->function().name.text(); }
  Value call(Arguments arguments) override;
  void list_references(References& references) const override;
  std::span<const Value> cells() const { return std::span(captures_).first(code_->function().capture_count); }

 private:
  std::shared_ptr<const Code> code_;
  std::vector<Value> captures_;
};

// A recursive nested function makes a cycle: it captures the cell that holds it. Clears each of `cells` that is
// referenced only by this list and by the closures in those cells. The list must have no duplicates.
void break_cycles(std::span<const Value> cells);

}  // namespace rl
