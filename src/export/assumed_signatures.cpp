#include "export/assumed_signatures.h"

#include <algorithm>

#include "export/script_types.h"
#include "runtime/operator.h"
#include "runtime/schema.h"
#include "runtime/script_versions.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// Our own schemas for these are looser than TorchScript is, and do not say what is written.
constexpr std::string_view kTypedForms[] = {
    "append(t[](!) items, t item) -> t[]",
    "insert(t[](!) items, int place, t item) -> ()",
    "extend(t[](!) items, t[] more) -> ()",
    "add_(t[](!) items, t[] more) -> t[]",
    "pop(t[](!) items) -> t",
    "pop(t[](!) items, int place) -> t",
    "_set_item(t[](!) items, int place, t item) -> t[]",
    "__getitem__(t[] items, int place) -> t",
    "slice(t[] items, int? first=None, int? end=None, int step=1) -> t[]",
    "len(t[] items) -> int",
    "list(t[] items) -> t[]",
    "list(str text) -> str[]",
    "all(bool[] flags) -> bool",
    "any(bool[] flags) -> bool",
    "sum(int[] numbers) -> int",
    "copy(t[] items) -> t[]",
    "add(t[] items, t[] more) -> t[]",
    "mul(t[] items, int times) -> t[]",
    "eq(int[] a, int[] b) -> bool",
    "ne(int[] a, int[] b) -> bool",
    "__contains__(int[] items, int item) -> bool",
    "__contains__(str[] items, str item) -> bool",
    "_set_item(dict(!) table, tKey key, t item) -> ()",
    "__getitem__(dict table, tKey key) -> t",
    "__contains__(dict table, tKey key) -> bool",
    "len(dict table) -> int",
    "keys(dict table) -> tKey[]",
    "values(dict table) -> t[]",
    "items(dict table) -> (tKey, t)[]",
    "Bool(int number) -> bool",
    "eq(int a, int b) -> bool",
    "ne(int a, int b) -> bool",
    "eq(Device a, Device b) -> bool",
    "ne(Device a, Device b) -> bool",
    "prim::abs(Tensor x) -> Tensor",
    "prod(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    "split(Tensor self, int length, int dim=0) -> Tensor[]",
    "split(Tensor self, int[] lengths, int dim=0) -> Tensor[]",
    "linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False) -> Tensor",
    "result_type(Operand first, Operand second) -> ScalarType",
    "promote_types(ScalarType first, ScalarType second) -> ScalarType",
};

bool is_untyped_container(const Type& type) {
  if (type.kind != Kind::List) return type.kind == Kind::Dict;
  return type.items[0].kind == Kind::Any || type.items[0].kind == Kind::Class;
}

// If our schema takes any type, TorchScript's may refuse the value. That is no risk for a device, a layout or pinning.
bool is_loose(const Signature::Argument& argument) {
  return argument.type.kind == Kind::Any && argument.name != "device" && argument.name != "layout" &&
         argument.name != "pin_memory";
}

void add_tensor_form(const std::string& op, Signature signature, std::vector<Signature>& found) {
  if (std::ranges::any_of(signature.arguments, is_loose)) return;
  // Ours may take by position what PyTorch takes only by name.
  for (Signature::Argument& argument : signature.arguments) argument.goes_by_name = argument.has_default;
  if (std::exchange(signature.variadic, false)) {
    if (op.find("upsample") == std::string::npos) return;
    // Its factors come as one list, or one by one.
    Signature& listed = found.emplace_back(signature);
    listed.arguments.push_back({Symbol("scale_factors"), Type::optional({Kind::List, {Kind::Float}})});
    signature.arguments.resize(signature.arguments.size() + 3,
                               {.name = Symbol("scale"), .type = Type::optional(Kind::Float), .has_default = true});
  }
  found.push_back(std::move(signature));
}

}  // namespace

std::vector<Signature> assumed_signatures(const std::string& op) {
  std::vector<Signature> found;
  for (const std::string_view schema : kTypedForms) {
    if (schema_name(schema) == op) found.emplace_back(schema);
  }
  const bool has_typed_form = !found.empty();
  const std::string plain = out_of_place_name(op);
  for (const std::string& name : plain.empty() ? std::vector{op} : std::vector{op, plain}) {
    for (const std::string_view schema : find_operator(name, {.archive_version = kOwnScriptVersion}).schemas()) {
      Signature signature(schema);
      const Type first = signature.arguments.empty() ? Type(Kind::None) : signature.arguments[0].type;
      if (mentions(first, Kind::Tensor)) {
        signature.arguments[0].is_written = !plain.empty();
        add_tensor_form(op, std::move(signature), found);
      } else if (plain.empty() && !is_untyped_container(first) && !(has_typed_form && first.kind == Kind::Any)) {
        found.push_back(std::move(signature));
      }
    }
  }
  return found;
}

}  // namespace rl
