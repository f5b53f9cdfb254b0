#pragma once

#include <array>

#include "origin.h"
#include "vm/inner_replays.h"
#include "vm/instance.h"

namespace rl {

// Any instance of a Python class. Its attributes stay in Python, and its methods are compiled when they are first
// called. An instance that compiled code has made is "fresh": its attributes are kept here until it is passed to
// Python, so that the tensors in it stay lazy.
class HostInstance final : public Object, public Origin, public Watcher::Asker, public OwnReader, public Exposable {
 public:
  explicit HostInstance(nb::handle object);

  static Ref<HostInstance> of(nb::handle object);
  // Wraps an object that compiled code has just allocated. Frozen code passes the `fixed` members of its class.
  static Value fresh(nb::handle object, Ref<Class> fixed = nullptr);
  // Moves a fresh instance's attributes into the Python object.
  void hand_over();
  void expose() override;
  // A fresh instance's attributes, in two dicts, and its items. Each may be None.
  std::span<const Value> kept() const { return kept_; }

  std::string type_name() const override { return python_text(object.type().attr("__name__")); }
  std::string repr() const override;
  Value type() override;
  Value as_builtin() override;
  std::optional<Value> find_attribute(Symbol name) override;
  void set_attribute(Symbol name, Value value) override;
  void store_attribute(Symbol name, Value value) override;
  void delete_attribute(Symbol name) override;
  Ref<Callable> find_method(Symbol name) override;
  bool reads_own_way() const override { return reads_own_way_ && !is_module_; }
  std::optional<Value> find_plain_attribute(Symbol name) override;
  Ref<Callable> find_plain_method(Symbol name) override;
  Ref<Callable> find_getter(Symbol name) override;
  Ref<Callable> find_setter(Symbol name) override;
  std::optional<Outline> outline() override;
  void list_references(References& references) const override;
  // The members of a fixed class are read with no guard, so a record must hold such an object.
  const void* address() const override { return fixed_members() ? nullptr : object.ptr(); }
  bool is_fresh() const override { return fresh_; }
  Ref<Object> mould() const override;
  std::span<Value> state() override { return kept_; }

 private:
  Value self();
  std::optional<Value> pending_attribute(Symbol name);
  static std::optional<Value> plain_attribute(const Value& owner, Symbol name);
  std::optional<Value> watched_attribute(Watcher& watcher, Symbol name);
  std::optional<Value> watched_fixed_attribute(Symbol name);
  bool lacks(nb::handle key) const;
  bool store_watched(Watcher& watcher, Symbol name, const Value& value);
  nb::object own_dict() const;
  template <class Visit>
  auto search_tables(const Visit& visit) const;
  nb::handle own_attribute(nb::handle key) const;
  std::optional<Value> attribute_dict();
  nb::object table_for(nb::handle key, const Value& value) const;
  nb::handle own_setter() const;
  bool has_plain_call() const;
  const Class* fixed_members() const;

  Ref<Class> fixed_;
  bool is_module_ = false;
  bool reads_own_way_ = false;  // its class has a __getattribute__
  bool fresh_ = false;          // until it is handed over
  std::array<Value, 3> kept_;   // its __dict__, its slots, and what it is as a dict or a list
};

}  // namespace rl
