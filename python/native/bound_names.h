#pragma once

#include "python.h"
#include "runtime/object.h"

namespace rl {

// What a function's compiled code takes for granted. `math.sqrt(x)` becomes an operator, which is right only while the
// global `math` is that module and its `sqrt` is that function. Each call checks, and compiles anew after a patch.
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

  // The name must keep this object in the dict, or stay as it is there now: a module may make its members on demand.
  void add(nb::handle dict, Symbol name, nb::handle object);
  void add_cell(size_t index, Symbol name, nb::handle object);
  // Whether the names, and the function's own code and defaults, are as they were. A replay asks again.
  bool hold();
  // For use after anything that may have patched. Code that is under way cannot be compiled anew, so this raises.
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
    // Weak where that can be, since a class may lead back to the function and Python's collector cannot see through us.
    nb::object reference;
    bool is_weak;
  };

  // Null if there is none.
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
