#include "vm/reach.h"

#include "vm/flow.h"

namespace rl {
namespace {

constexpr std::string_view kImplicitMethods[] = {
    "call", "len",   "iter", "next", "reversed", "getitem", "setitem", "delitem", "contains", "bool",
    "int",  "float", "hash", "str",  "repr",     "format",  "enter",   "exit",    "eq",       "ne",
    "lt",   "le",    "gt",   "ge",   "neg",      "pos",     "abs",     "invert",  "index",    "round",
};
constexpr std::string_view kBinaryMethods[] = {
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift",
};

const Reach::Use& entry_of(const std::unordered_map<const RefCounted*, Reach::Use>& uses, const Value& value) {
  static const Reach::Use& nothing = *new Reach::Use;
  const auto entry = uses.find(value.identity());
  return entry == uses.end() ? nothing : entry->second;
}

}  // namespace

Introspection*& Introspection::current() {
  static Introspection plain;
  static Introspection* introspection = &plain;
  return introspection;
}

std::span<const Symbol> implicit_methods() {
  static const std::vector<Symbol>& names = *[] {
    auto* all = new std::vector<Symbol>;
    for (const std::string_view name : kImplicitMethods) all->emplace_back(format("__{}__", name));
    for (const std::string_view name : kBinaryMethods) {
      for (const char* form : {"", "r", "i"}) all->emplace_back(format("__{}{}__", form, name));
    }
    return all;
  }();
  return names;
}

bool is_parameter(const Tensor& tensor) {
  return tensor.impl()->is_parameter || Introspection::current()->is_parameter(tensor);
}

void mark_parameter(const Tensor& tensor) { tensor.impl()->is_parameter = true; }

bool is_namespace(const Value& value) {
  return value.is_object() && (type_name(value) == "globals" || type_name(value) == "module");
}

bool describes_process(const Dict& dict) {
  const Value* builtins = dict.find("builtins");
  return (builtins && is_namespace(*builtins)) || dict.find("__builtins__") != nullptr;
}

const Reach::Member* Reach::Use::find(Symbol name) const {
  const auto place = places.find(name);
  return place == places.end() ? nullptr : &members[place->second];
}

const Reach::Use& Reach::use_of(const Value& value) const { return entry_of(uses, value); }

const Reach::Use& Reach::use_of_instances(const Value& type) const { return entry_of(instance_uses, type); }

std::string Reach::key_of(const Function& function) {
  const Site& site = *function.site;
  const std::string_view text = site.source->text;
  return format("{}:{}:{}:{}", site.source->name, site.source->first_line, site.span.begin,
                std::hash<std::string_view>()(text.substr(0, site.span.end).substr(site.span.begin)));
}

bool is_enum_member(const Value& object) {
  bool is_member = false;
  failure_of([&] {
    const Value type = object.object_as<Callable>() ? Value() : object.as_object().type();
    is_member = type.is_object() && type.as_object().find_attribute(Symbol("_member_map_"));
  });
  return is_member;
}

}  // namespace rl
