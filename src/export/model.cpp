#include "export/model.h"

#include <algorithm>

#include "export/assumed_signatures.h"
#include "export/translator.h"
#include "ir/passes.h"
#include "runtime/host.h"

namespace rl {
namespace {

using Kind = Type::Kind;
using Role = Outline::Role;

constexpr std::string_view kGradSwitch = R"(class GradSwitch:
  enabled : bool
  previous : bool
  def __enter__(self: __torch__.rushlight.GradSwitch) -> NoneType:
    self.previous = torch.is_grad_enabled()
    torch.set_grad_enabled(self.enabled)
    return None
  def __exit__(self: __torch__.rushlight.GradSwitch, kind: Any, error: Any, trace: Any) -> NoneType:
    torch.set_grad_enabled(self.previous)
    return None
)";

Type type_of_attribute(const Outline::Member& member, const Value& value) {
  const Type& declared = member.declared;
  const Type actual = script_type_of(value);
  const bool is_weight = member.role == Role::Parameter || member.role == Role::Buffer;
  const bool declared_fits =
      is_expressible(declared) && !mentions(declared, Kind::Any) && widen(declared, actual) == declared;
  return declared_fits && !(is_weight && value.is_tensor()) && member.role != Role::Constant ? declared : actual;
}

}  // namespace

Model::Model(const Value& root, const SchemaSource& schemas, bool fixes_settings)
    : fixes_settings(fixes_settings), schemas_(schemas) {
  std::vector<const Part*> path;
  add_part(root, *root.as_object().outline(), path);
}

Part& Model::add_part(const Value& object, Outline outline, std::vector<const Part*>& path) {
  const RecursionGuard guard;
  // The attributes themselves are saved, so a loader must not look for a state of another form.
  std::erase_if(outline.methods, [](Symbol name) { return name == "__getstate__" || name == "__setstate__"; });
  Part& part = parts_.emplace_back(object, std::move(outline));
  parts_by_object_[object.identity()] = &part;
  path.push_back(&part);
  for (const Outline::Member& member : part.outline.members) {
    if (member.role == Role::Internal) continue;
    Part::Attribute attribute;
    try {
      attribute.value = get_attribute(object, member.name);
      attribute.type = type_of_attribute(member, attribute.value);
    } catch (const Error& error) {
      // A setting that cannot be read matters only to the code that reads it.
      if (error.is_external() || (member.role != Role::Attribute && member.role != Role::Constant)) throw;
      continue;
    }
    const Value& value = attribute.value;
    if (any_part(value, is_foreign_tensor)) refuse_foreign_tensor();
    if (value.is_tensor() || value.is_list() || value.is_dict()) {
      holders_.try_emplace(value.identity(), &part, member.name);
    }
    if (member.role == Role::Submodule && value.is_object()) {
      attribute.child = part_of(value);
      std::optional<Outline> inner = attribute.child ? std::nullopt : value.as_object().outline();
      if (inner) attribute.child = &add_part(value, std::move(*inner), path);
      if (std::ranges::count(path, attribute.child) > 0) attribute.child = nullptr;
    }
    const bool is_setting = member.role == Role::Constant || member.dropped || mentions(attribute.type, Kind::DType) ||
                            (fixes_settings && member.name != "training");
    attribute.is_fixed = !value.is_tensor() && (is_setting || !is_expressible(attribute.type));
    part.attributes.emplace(member.name, std::move(attribute));
  }
  path.pop_back();
  return part;
}

Part* Model::part_of(const Value& object) const {
  const auto entry = parts_by_object_.find(object.identity());
  return entry == parts_by_object_.end() ? nullptr : entry->second;
}

bool Model::add_stateful(const Value& object) {
  std::optional<Outline> outline = object.as_object().outline();
  if (!outline || outline->is_module || part_of(object)) return false;
  std::vector<Part::Attribute*> holders;
  for (Part& part : parts_) {
    for (auto& [name, attribute] : part.attributes) {
      if (attribute.value.is(object)) holders.push_back(&attribute);
    }
  }
  if (holders.empty()) return false;
  std::vector<const Part*> path;
  Part& part = add_part(object, std::move(*outline), path);
  for (Part::Attribute* holder : holders) holder->child = &part;
  return true;
}

std::optional<std::pair<Part*, Symbol>> Model::holder_of(const Value& value) const {
  const auto entry = holders_.find(value.identity());
  return entry == holders_.end() ? std::nullopt : std::optional(entry->second);
}

const Method& Model::method(Part& part, Symbol name) {
  const auto [entry, is_new] = part.methods.try_emplace(name);
  Method& method = entry->second;
  if (!is_new) return method;
  method.obstacle = Obstacle{format("{} calls itself", name), CallFrame::user_site()};
  while (true) {
    try {
      return method = Translator(*this, part).translate(name);
    } catch (const Retry& retry) {
      if (retry.everything) throw;
    } catch (const Obstacle& obstacle) {
      method.obstacle = obstacle;
      return method;
    }
  }
}

// Each type that is learned means another try, and each branch on a type doubles what follows it.
bool Model::may_translate_call() {
  constexpr size_t kCalls = 200'000;
  constexpr size_t kCallsPerPart = 1'000;
  return ++calls_ <= kCalls + kCallsPerPart * parts_.size();
}

void Model::forget_methods() {
  constants.clear();
  for (Part& part : parts_) {
    part.methods.clear();
    for (auto& [name, attribute] : part.attributes) attribute.is_folded = false;
  }
}

std::string Model::constant(const Value& value) {
  const auto index =
      std::ranges::find_if(constants, [&](const Value& known) { return known.is(value); }) - constants.begin();
  if (index == std::ssize(constants)) constants.push_back(value);
  return format("CONSTANTS.c{}", index);
}

std::string Model::spell(const Type& type) {
  if (!is_expressible(type)) obstruct(format("TorchScript has no type for a value of type {}", to_annotation(type)));
  std::vector<std::string> items;
  for (const Type& item : settled(type).items) items.push_back(spell(item));
  switch (type.kind) {
    case Kind::Any: return "Tensor";
    case Kind::DType: return "int";
    case Kind::List:
    case Kind::Sequence: return format("List[{}]", items[0]);
    case Kind::Dict: return format("Dict[{}]", join(items));
    case Kind::Union:
      return items.size() == 2 && type.items[1].kind == Kind::None ? format("Optional[{}]", items[0])
                                                                   : format("Union[{}]", join(items));
    case Kind::Tuple: break;
    default: return to_annotation(type);
  }
  if (type.fields.empty()) return format("Tuple[{}]", items.empty() ? "()" : join(items));
  std::string name = type.name.substr(type.name.rfind('.') + 1);
  if (!is_identifier(name)) name = "Result";
  std::string fields;
  for (size_t i = 0; i < items.size(); ++i) fields += format("  {} : {}\n", type.fields[i], items[i]);
  const auto [entry, is_new] = tuple_classes_.try_emplace(name + fields, name);
  if (is_new) {
    if (support.find(format("class {}(", name)) != std::string::npos) {
      entry->second += format("_{}", tuple_classes_.size());
    }
    support += format("class {}(NamedTuple):\n{}", entry->second, fields);
  }
  return format("{}.{}", kSupportPackage, entry->second);
}

std::string Model::grad_switch() {
  if (support.find(kGradSwitch) == std::string::npos) support += kGradSwitch;
  return format("{}.GradSwitch", kSupportPackage);
}

std::span<const Signature> Model::signatures(const std::string& op) {
  const auto [entry, is_new] = signatures_.try_emplace(op);
  if (!is_new) return entry->second;
  if (schemas_) {
    for (const std::string& schema : schemas_(op)) entry->second.emplace_back(schema);
  } else {
    entry->second = assumed_signatures(op);
  }
  return entry->second;
}

const Function& Model::trimmed(const Function& function, const Value& owner) {
  const auto [entry, is_new] = trimmed_.try_emplace(&function);
  if (is_new) {
    entry->second = {function, owner};
    remove_dead_code(entry->second.first);
  }
  return entry->second.first;
}

}  // namespace rl
