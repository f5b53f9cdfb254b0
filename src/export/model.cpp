#include "export/model.h"

#include <algorithm>

#include "export/assumed_signatures.h"
#include "export/symbolic.h"
#include "ir/passes.h"
#include "runtime/custom_operators.h"
#include "runtime/host.h"
#include "runtime/packed_weights.h"

namespace rl {
namespace {

using Kind = Type::Kind;
using Role = Outline::Role;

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
  // The attributes are saved one by one. With these methods in the file, a loader would expect their state instead.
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
    if (value.is_tensor() || is_packed(value) || value.is_list() || value.is_dict()) {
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
    attribute.is_fixed = !value.is_tensor() && !is_packed(value) && (is_setting || !is_expressible(attribute.type));
    part.attributes.emplace(member.name, std::move(attribute));
  }
  path.pop_back();
  return part;
}

Part* Model::part_of(const Value& object) const {
  const auto entry = parts_by_object_.find(object.identity());
  return entry == parts_by_object_.end() ? nullptr : entry->second;
}

bool Model::is_module(const Value& object) const {
  const Part* part = part_of(object);
  return part && part->outline.is_module;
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

// The work needs a bound, since each learned type means another try and each branch on a type doubles what follows.
bool Model::may_translate_call() {
  constexpr size_t kCalls = 200'000;
  constexpr size_t kCallsPerPart = 1'000;
  return ++calls_ <= kCalls + kCallsPerPart * parts_.size();
}

bool Model::leave_out_host_call(const Site& site) {
  if (!site.source->library && !leaves_out_host_calls) return false;
  meets_host = true;
  return true;
}

void Model::forget_methods() {
  constants.clear();
  for (Part& part : parts_) {
    part.methods.clear();
    for (auto& [name, attribute] : part.attributes) attribute.is_folded = false;
  }
}

typed::Expr Model::constant(const Value& value) {
  const auto index =
      std::ranges::find_if(constants, [&](const Value& known) { return known.is(value); }) - constants.begin();
  if (index == std::ssize(constants)) constants.push_back(value);
  return {.kind = typed::Expr::Kind::Constant, .value = static_cast<int64_t>(index)};
}

std::span<const Signature> Model::signatures(const std::string& op) {
  const auto [entry, is_new] = signatures_.try_emplace(op);
  if (!is_new) return entry->second;
  if (schemas_) {
    for (const std::string& schema : schemas_(op)) entry->second.emplace_back(schema);
  } else {
    entry->second = assumed_signatures(op);
  }
  for (const CustomOverload* overload : custom_overloads(op)) entry->second.emplace_back(overload->text);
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
