// The operators that give the containers of an archive's code their types. See archive/type_marks.h.
#include "ops/python/python.h"
#include "runtime/container_types.h"
#include "runtime/type_test.h"

namespace rl {
namespace {

using Kind = Type::Kind;

Type list_of(Type item) { return {Kind::List, {std::move(item)}}; }

// The type of the list that an operator has made of its arguments.
Type list_type(std::string_view op, const Value& list, std::span<const Value> arguments) {
  const Value first = arguments.empty() ? Value() : arguments[op == "aten::mul" && arguments[0].is_int() ? 1 : 0];
  const Type* source = op == "prim::ListConstruct" ? nullptr : script_type_in(first);
  if (source && source->kind == Kind::Dict) {
    return list_of(op == "aten::items" ? Type(Kind::Tuple, source->items) : source->items[op == "aten::values"]);
  }
  if (source && (op == "aten::slice" || op == "aten::add" || op == "aten::mul" || op == "aten::copy" ||
                 op == "aten::list" || op == "aten::sorted")) {
    return *source;
  }
  if (!list.items().empty()) return list_of(carried_type(list.items()[0]));
  if (first.is_str()) return list_of(Kind::Str);
  const bool gives_ints = op == "aten::size" || op == "aten::stride" || op == "prim::shape" || first.is_int();
  return gives_ints ? list_of(Kind::Int) : source ? *source : list_of(Kind::Tensor);
}

Type dict_type(std::string_view op, std::span<const Value> arguments) {
  if (arguments.empty()) return {Kind::Dict, {Kind::Str, Kind::Tensor}};
  if (op == "prim::DictConstruct" && arguments.size() > 1) {
    return {Kind::Dict, {carried_type(arguments[0]), carried_type(arguments[1])}};
  }
  Type source = carried_type(arguments[0]);
  const bool has_pairs = source.kind == Kind::List && source.items[0].items.size() == 2;
  return has_pairs ? Type(Kind::Dict, source.items[0].items) : source;
}

// Their results are not used. They are not declared total, which keeps them in the program.
const PythonOperators operators{
    {"prim::MarkDeclared(Any value, Any type) -> bool",
     +[](const Value& value, const Value& type) {
       if (const auto* test = type.object_as<TypeTest>()) declare_type(value, test->tested);
       return true;
     }},
    {"prim::MarkAttribute(Any value, str name, Any owner) -> bool",
     +[](const Value& value, const std::string& name, const Value& owner) {
       if ((!value.is_sequence() && !value.is_dict()) || script_type_in(value) || !owner.is_object()) return true;
       const std::optional<Outline> outline = owner.as_object().outline();
       if (const Outline::Member* member = outline ? outline->find(Symbol(name)) : nullptr) {
         declare_type(value, member->declared);
       }
       return true;
     }},
    {"prim::MarkResult(Any value, str op, ...) -> bool",
     +[](const Value& value, const std::string& op, Rest arguments) {
       if (script_type_in(value)) return true;
       if (value.is_list()) declare_type(value, list_type(op, value, arguments));
       if (value.is_dict()) declare_type(value, dict_type(op, arguments));
       return true;
     }},
};

}  // namespace
}  // namespace rl
