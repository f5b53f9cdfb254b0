#include "vm/module_table.h"

#include <algorithm>

#include "runtime/exceptions.h"
#include "runtime/protocol.h"
#include "runtime/references.h"

namespace rl {
namespace {

constexpr std::string_view kReadsOne[] = {"__contains__", "__getitem__", "get"};
constexpr std::string_view kReadsAll[] = {"__iter__", "__len__", "keys", "values", "items", "copy"};

class ModuleTable final : public Object {
 public:
  explicit ModuleTable(Ref<Instance> module) : module_(std::move(module)) {}

  std::string type_name() const override { return "dict"; }
  Ref<Callable> find_method(Symbol name) override;
  void list_references(References& references) const override { references.add(module_); }

  Value as_builtin() override {
    Value table = Value::dict();
    for (const auto& [name, value] : module_->attributes()) {
      if (!is_kept_apart(name)) table.as_dict().set(name.text(), value);
    }
    return table;
  }

  Value apply(Symbol method, Arguments arguments) {
    std::vector<Value> values(arguments.values.begin(), arguments.values.end());
    if (std::ranges::count(kReadsAll, method.text()) > 0) {
      values[0] = as_builtin();
      if (method == "__len__") return static_cast<int64_t>(values[0].as_dict().size());
      if (method == "__iter__") return iterate(values[0]);
      return call_method(method, {values, arguments.keywords});
    }
    const bool has_name = arguments.positional_count() >= 2 && values[1].is_str();
    const Symbol name = has_name ? Symbol(values[1].as_str()) : Symbol();
    if (has_name && method == "__setitem__" && values.size() == 3 && !is_kept_apart(name)) {
      module_->store(name, values[2]);
      return {};
    }
    if (!has_name || std::ranges::count(kReadsOne, method.text()) == 0) {
      fail_as(kUnsupported, "the __dict__ of a frozen or saved module does not support this use of {}", method);
    }
    const bool is_there = !is_kept_apart(name) && module_->held(name).kind() != Value::Kind::Unbound;
    if (method == "__contains__") return is_there;
    if (is_there) return get_attribute(module_, name);
    if (method != "get") fail_as(kKeyError, "{}", rl::repr(values[1]));
    return values.size() > 2 ? values[2] : Value();
  }

 private:
  bool is_kept_apart(Symbol name) const {
    using Role = Outline::Role;
    const Outline::Member* member = module_->own_class().declared.find(name);
    return member &&
           (member->role == Role::Parameter || member->role == Role::Buffer || member->role == Role::Submodule);
  }

  Ref<Instance> module_;
};

class TableMethod final : public Callable {
 public:
  explicit TableMethod(Symbol name) : name_(name) {}

  std::string name() const override { return name_.text(); }

  Value call(Arguments arguments) override {
    auto* table = arguments.values.empty() ? nullptr : arguments.values[0].object_as<ModuleTable>();
    if (!table) fail_as(kTypeError, "{} takes the __dict__ of a module", name_);
    return table->apply(name_, arguments);
  }

 private:
  Symbol name_;
};

Ref<Callable> ModuleTable::find_method(Symbol name) {
  const bool is_known = !name.text().starts_with("__") || name == "__setitem__" || name == "__delitem__" ||
                        std::ranges::count(kReadsOne, name.text()) + std::ranges::count(kReadsAll, name.text()) > 0;
  return is_known ? make_ref<TableMethod>(name) : nullptr;
}

}  // namespace

Value module_table(Ref<Instance> module) { return make_ref<ModuleTable>(std::move(module)); }

}  // namespace rl
