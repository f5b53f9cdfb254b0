#include "export/translator/escape_analysis.h"

#include <algorithm>

namespace rl::translation {
namespace {

constexpr int kDeepestType = 16;

bool& modified_flag(const Value& container) {
  return container.is_list() ? container.as_list().modified : container.as_dict().modified;
}

int depth_of(const Type& type) {
  int depth = 0;
  for (const Type& item : type.items) depth = std::max(depth, depth_of(item));
  return depth + 1;
}

}  // namespace

AllocationSite EscapeAnalysis::site_of(const Value& container) const {
  const auto entry = sites_.find(container.identity());
  return entry == sites_.end() ? AllocationSite() : entry->second.site;
}

void EscapeAnalysis::track_existing(const Value& container, const AllocationSite& site) {
  modified_flag(container) = false;
  sites_[container.identity()] = {container, site};
}

AllocationSite EscapeAnalysis::track_new(const Value& container) {
  AllocationSite site{context_.point.next_allocation_key(), context_.builder.region()};
  track_existing(container, site);
  return site;
}

std::optional<Type> EscapeAnalysis::run_time_type(const Value& container, const AllocationSite& site) {
  const auto learned = context_.model.containers.find(site.key);
  if (learned == context_.model.containers.end()) return std::nullopt;
  learned->second = widen(learned->second, script_type_of(container));
  return learned->second;
}

void EscapeAnalysis::check_change(const Value& value) {
  if (!is_container(value) || !std::exchange(modified_flag(value), false)) return;
  const AllocationSite site = site_of(value);
  if (site.key == 0 || !context_.builder.is_current(site.region)) materialize(value);
}

void EscapeAnalysis::note_escape(const Value& container) {
  if (!is_tracked(container)) return;
  if (site_of(container).key != 0) materialize(container);
  copied_.push_back(container);
}

void EscapeAnalysis::materialize(const Value& container) {
  Model& model = context_.model;
  const AllocationSite site = site_of(container);
  const Type type = script_type_of(container);
  model.types.declare(type);
  if (site.key != 0) {
    if (!model.containers.try_emplace(site.key, type).second) obstruct("a container is shared");
    throw Retry();
  }
  if (site.owner && is_expressible(site.owner->attributes[site.attribute].type)) {
    site.owner->attributes[site.attribute].is_fixed = false;
    throw Retry{.everything = true};
  }
  for (const auto& [held, holder] : holders_) {
    if (held.is(container) && model.add_stateful(holder)) throw Retry{.everything = true};
  }
  obstruct("it changes a container that is no attribute of a module");
}

void EscapeAnalysis::widen_sites(const std::vector<AllocationSite>& sites, const Type& type) {
  bool has_widened = false;
  bool has_widened_attribute = false;
  for (const AllocationSite& site : sites) {
    Type& known = site.owner ? site.owner->attributes[site.attribute].type : context_.model.containers[site.key];
    for (const Type& option : options_of(known)) {
      const std::optional<Type> wanted = option.items.empty() ? std::nullopt : option_like(type, option);
      if (!wanted || widen(known, *wanted) == known) continue;
      known = widen(known, *wanted);
      // A container that holds its own kind would grow by a level at each try.
      if (depth_of(known) > kDeepestType) obstruct("TorchScript has no type for a container that holds its own kind");
      has_widened = true;
      has_widened_attribute |= site.owner != nullptr;
    }
  }
  if (has_widened) throw Retry{.everything = has_widened_attribute};
}

void EscapeAnalysis::check_view(const Residual& value) const {
  const auto* dict = value.viewed.object_as<Residual>();
  if (!dict) return;
  for (const Value& written : std::span(writes_).subspan(value.writes_before)) {
    const auto* other = written.object_as<Residual>();
    if (!other || other->type != dict->type) continue;
    // A dict that the saved code has made is neither a parameter nor another one that it has made.
    const bool is_distinct = other->is_fresh && (dict->parameter >= 0 || (dict->is_fresh && other != dict));
    if (!is_distinct) obstruct("TorchScript's keys, values and items do not follow their dict");
  }
}

void EscapeAnalysis::check_copies() {
  for (const Value& written : writes_) {
    const auto* target = written.object_as<Residual>();
    if (!target || target->is_fresh) continue;
    for (const Value& copied : copied_) {
      if (widen(target->type, script_type_of(copied)) == target->type) materialize(copied);
    }
  }
}

}  // namespace rl::translation
