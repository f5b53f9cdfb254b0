#pragma once

#include <memory>

#include "ir/function.h"
#include "runtime/object.h"

namespace rl {

class FixedClasses;

// A function that the interpreter runs. It may exist before its definition, so that functions can call each other.
class ScriptFunction : public Callable {
 public:
  explicit ScriptFunction(std::string name);
  ScriptFunction(Function function, std::vector<Value> defaults, bool optimize);
  ~ScriptFunction() override;

  // `defaults` has a value for each parameter that has one.
  void define(Function function, std::vector<Value> defaults, bool optimize);
  void set_defaults(std::vector<Value> defaults) { defaults_ = std::move(defaults); }
  // Drops the IR, and with it any cycle of references through constants.
  void undefine();

  std::string name() const override { return name_; }
  Value call(Arguments arguments) override;
  const Function* definition() override { return lowered_.get(); }
  std::span<const Value> default_values() override { return defaults_; }
  void list_references(References& references) const override;
  void drop_references() override;
  bool optimizes() const { return optimize_; }
  // The IR that runs. The passes are run on first use.
  const Function& optimized();

  // Caches the result of asks_for_gradients.
  std::atomic<std::optional<bool>> differentiates;
  Ref<FixedClasses> fixed_classes;  // if it is frozen

 private:
  struct Prepared;
  Prepared& prepared();

  std::string name_;
  std::shared_ptr<const Function> lowered_;
  std::vector<Value> defaults_;
  bool optimize_ = true;
  std::atomic<Prepared*> prepared_{nullptr};
};

// Runs a function of no arguments once.
Value evaluate(const Function& function);

}  // namespace rl
