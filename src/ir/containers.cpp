#include "ir/containers.h"

#include <bit>

#include "graph/recorder.h"
#include "ir/function.h"
#include "ir/protocol.h"

namespace rl {

void Mutable::begin_change() {
  Recorder::current().before_effect();
  modified = true;
}

const Dict::Entry* Dict::find_entry(const Value& key, size_t hash) const {
  for (auto [place, end] = places_.equal_range(hash); place != end; ++place) {
    const Entry& entry = entries_[place->second];
    if (entry.first.is(key) || (!key.is_tensor() && equal(entry.first, key))) return &entry;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key) const {
  const Entry* entry = find_entry(key, hash_of(key));
  return entry ? &entry->second : nullptr;
}

void Dict::set(Value key, Value value) {
  begin_change();
  ++version_;
  const size_t hash = hash_of(key);
  if (const Entry* entry = find_entry(key, hash)) {
    entries_[entry - entries_.data()].second = std::move(value);
    return;
  }
  places_.emplace(hash, entries_.size());
  entries_.emplace_back(std::move(key), std::move(value));
}

bool Dict::erase(const Value& key) {
  const Entry* entry = find_entry(key, hash_of(key));
  if (!entry) return false;
  begin_change();
  ++version_;
  const auto gone = static_cast<size_t>(entry - entries_.data());
  std::erase_if(places_, [&](const auto& place) { return place.second == gone; });
  for (auto& [hash, place] : places_) place -= place > gone;
  entries_.erase(entries_.begin() + static_cast<ptrdiff_t>(gone));
  return true;
}

void Dict::clear() {
  begin_change();
  ++version_;
  places_.clear();
  entries_.clear();
}

const DictView* DictView::of(const Value& value) {
  const auto* view = value.is_list() ? dynamic_cast<const DictView*>(&value.as_list()) : nullptr;
  return view && view->follows_ ? view : nullptr;
}

Value DictView::part_of(const Dict::Entry& entry) const {
  return part == Part::Keys     ? entry.first
         : part == Part::Values ? entry.second
                                : Value::tuple({entry.first, entry.second});
}

void DictView::catch_up() const {
  if (std::exchange(version_, dict.as_dict().version()) == dict.as_dict().version()) return;
  items_.clear();
  for (const Dict::Entry& entry : dict.as_dict().entries()) items_.push_back(part_of(entry));
}

// Python leaves the order open, but programs come to rely on it for small ints, which it keeps in a table by their
// low bits. A set that came from Python and has not changed is in Python's order already.
std::vector<Value> members_of(const Dict& set) {
  std::vector<Value> members;
  members.reserve(set.entries().size());
  for (const Dict::Entry& entry : set.entries()) members.push_back(entry.first);
  if (!set.modified || !std::ranges::all_of(members, &Value::is_integral)) return members;
  size_t slots = 8;
  for (size_t count = 1; count <= members.size(); ++count) {
    if (5 * count >= 3 * (slots - 1)) slots = std::bit_ceil(4 * count + 1);
  }
  std::ranges::stable_sort(members, {}, [&](const Value& member) {
    return static_cast<size_t>(member.as_int() == -1 ? -2 : member.as_int()) % slots;
  });
  return members;
}

std::optional<Value> TupleType::find_attribute(Symbol name) {
  if (name != "_fields") return std::nullopt;
  std::vector<Value> names;
  for (const Symbol& field : fields) names.emplace_back(field.text());
  return Value::tuple(std::move(names));
}

Value TupleType::call(Arguments arguments) {
  std::vector<Parameter> parameters;
  for (size_t i = 0; i < fields.size(); ++i) {
    parameters.push_back({.name = fields[i], .has_default = i + defaults_.size() >= fields.size()});
  }
  std::vector<Value> items(fields.size());
  bind_arguments(Symbol(name_), parameters, defaults_, arguments, items);
  return Value::tuple(std::move(items), Ref<Object>(this));
}

std::optional<bool> TupleType::has_instance(const Value& value) {
  return value.is_tuple() && value.as_tuple().type.get() == this;
}

uint64_t Range::size() const {
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const auto distance = static_cast<uint64_t>(std::max(start, stop)) - static_cast<uint64_t>(std::min(start, stop));
  return (distance - 1) / (step > 0 ? static_cast<uint64_t>(step) : -static_cast<uint64_t>(step)) + 1;
}

}  // namespace rl
