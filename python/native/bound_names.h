#pragma once

#include "python.h"
#include "runtime/object.h"

namespace rl {

// The name bindings that a function's compiled code assumes. `math.sqrt(x)` becomes an operator, which is right only
// while the global `math` is that module and its `sqrt` is that function. Each call checks this, and the function is
// compiled again if a name has been rebound.
class BoundNames final : public Object {
 public:
  // Marks a call of the function as under way on this thread.
  class Use {
   public:
    explicit Use(const BoundNames& names);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    friend BoundNames;
    const BoundNames& names_;
    const Use* outer_;
  };

  explicit BoundNames(nb::handle function);

  // Requires dict[name] to keep its present value. If it is absent now, it may also become `object`, since a module may
  // create its members on demand.
  void add(nb::handle dict, Symbol name, nb::handle object);
  void add_cell(size_t index, Symbol name, nb::handle object);
  // Whether the names, and the function's own code and defaults, are unchanged. This also becomes a guard of a replay.
  bool hold();
  // Raises if a name that a running function assumes has been rebound, since running code cannot be compiled again.
  // Call it after anything that may have rebound one.
  static void check_running();

  std::string type_name() const override { return "bound names"; }
  // See Namespace::guard.
  std::optional<Value> find_attribute(Symbol name) override;

 private:
  struct Entry {
    nb::object dict;
    nb::object key;
    nb::object object;
    bool may_be_absent;
  };
  struct CellEntry {
    size_t index;
    nb::object key;
    // Weak if possible: a class may refer back to the function, and Python's collector cannot see this reference.
    nb::object reference;
    bool is_weak;
  };

  // The first name that has been rebound, or null.
  nb::handle rebound_name() const;
  bool is_current() const;
  void check() const;

  nb::weakref function_;
  nb::object code_;
  nb::object defaults_;
  std::vector<Entry> entries_;
  std::vector<CellEntry> cells_;
};

}  // namespace rl
