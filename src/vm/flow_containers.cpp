// The flow of values through lists, tuples, dicts, sets and iterators. Items with a constant key or index are tracked
// separately, so `pair[0]` does not reach what `pair[1]` holds. A list loses that precision once it may have changed.
#include <algorithm>

#include "runtime/protocol.h"
#include "vm/flow.h"

namespace rl {
namespace {

// In a longer container, such as a vocabulary, numbers and strings are not told apart.
constexpr size_t kMostDistinctItems = 256;

constexpr std::string_view kReorderings[] = {"Delete", "clear", "remove",  "discard", "reverse",
                                             "sort",   "mul_",  "popitem", "pop",     "move_to_end"};

void add_key(Value& keys, const Value& key) {
  if (keys.is_none()) keys = Value::set();
  keys.as_dict().set(key, {});
}

}  // namespace

// Whether the origin holds no other values and has no members to follow.
bool Flow::is_plain(Id id) const {
  const Origin& origin = origins_[id];
  if (origin.kind == Kind::Known) return origin.form == Form::None && !has_class(origin.value);
  return id <= kSlice || origin.kind == Kind::Prefix;
}

// Whether it is a constant str or int, so that as a key it equals no other exact key.
bool Flow::is_exact_key(Id id) const {
  const Value& value = origins_[id].value;
  return origins_[id].kind == Kind::Known && (value.is_str() || value.is_int()) && !value.member();
}

Flow::Id Flow::make_container(Form form, const Set& items, size_t tag) {
  const Id container = make({.kind = Kind::Container, .form = form}, tag);
  store(container, kUnknownKey, items);
  store(container, kAll, items);
  return container;
}

Flow::Id Flow::make_sequence(Form form, const Sets& items, size_t tag, const Value& type) {
  const Id sequence = make({.kind = Kind::Container, .value = type, .form = form, .length = std::ssize(items)}, tag);
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    store(sequence, known(i), items[i]);
    store(sequence, kAll, items[i]);
  }
  return sequence;
}

// Keeps `self` apart from the other arguments, where a decorator passes on *args.
Flow::Id Flow::make_rest(const Sets& first, const Set& more, size_t tag) {
  const Id rest = make({.kind = Kind::Container, .form = Form::Tuple, .placed = std::ssize(first)}, tag);
  for (int64_t i = 0; i < std::ssize(first); ++i) store(rest, known(i), first[i]);
  store(rest, kUnknownKey, more);
  store(rest, kAll, joined(Call{first}.all(), more));
  return rest;
}

void Flow::put(Id container, const Set& keys, const Set& values) {
  if (--steps_left_ <= 0) return;
  const Origin& origin = origins_[container];
  if (origin.kind == Kind::Table) return write({origin.first}, keys, values, true);
  const bool has_keys = origin.form == Form::Dict || origin.form == Form::Object;
  if (has_keys || origin.form == Form::Set) compare(has_keys ? keys : values);
  if (has_keys) store(container, kKeys, keys);
  for (const Id key : keys) {
    store(container, origin.form == Form::Dict && is_exact_key(key) ? key : kUnknownKey, values);
  }
  store(container, kAll, values);
  store(container, kChanged, {kUnknown});
}

// Takes mappings, or iterables of pairs.
void Flow::put_all(Id dict, const Set& sources) {
  for (const Id source : sources) {
    if (steps_left_ <= 0) return;
    const Form form = origins_[source].form;
    if (form == Form::Dict) {
      for (const Id key : keys_of(source)) put(dict, {key}, item_at(source, {key}));
    } else if (const std::optional<Set> keys = is_container(source) ? std::nullopt : call_special(source, "keys", {})) {
      const Set each = items_of(*keys);
      if (!each.empty()) put(dict, each, subscript({source}, each));
    } else {
      for (const Id pair : items_of({source})) {
        put(dict, item_of_each({pair}, 0), item_of_each({pair}, 1));
        if (form == Form::Object) put(dict, {pair}, {pair});
      }
    }
  }
}

// An object's __dict__ has its own data, and nothing of its class.
Flow::Set Flow::read_table(Id owner, const Set& keys) {
  const bool is_open = !std::ranges::all_of(keys, [&](Id key) { return is_exact_key(key); });
  Set values = load(owner, is_open ? kAll : kUnknownKey);
  if (is_open) add(values, load(owner, kUnknownKey));
  for (const Id key : is_open ? Set() : keys) add(values, load(owner, key));
  const Outline* outline = outline_of(owner);
  for (const Outline::Member& member : outline ? outline->members : Outline().members) {
    if (is_open || has(keys, known(member.name.text()))) add(values, read_plainly(owner, member.name, Access::Read));
  }
  return values;
}

Flow::Set Flow::item_at(Id container, const Set& keys) {
  const Origin& origin = origins_[container];
  if (origin.kind == Kind::Table) return read_table(origin.first, keys);
  const bool is_dict = origin.form == Form::Dict;
  const Value existing = origin.kind == Kind::Known ? origin.value : Value();
  if (is_dict) compare(keys);
  const bool has_moved = !is_dict && (origin.form == Form::Object || !load(container, kChanged).empty());
  if (has_moved || !std::ranges::all_of(keys, [&](Id key) { return is_exact_key(key); })) return values_of(container);
  if (origin.placed > 0) {
    const Value& key = origins_[keys.size() == 1 ? keys[0] : kNone].value;
    if (!key.is_int() || key.as_int() < 0) return values_of(container);
    return load(container, key.as_int() < origin.placed ? keys[0] : kUnknownKey);
  }
  Set items = load(container, kUnknownKey);
  const int64_t length = existing.is_sequence() ? std::ssize(existing.items()) : origin.length;
  for (const Id id : keys) {
    const Value key = origins_[id].value;
    if (is_dict) {
      add(items, load(container, id));
      const Value* found = existing.is_dict() ? existing.as_dict().find(key) : nullptr;
      if (!found) continue;
      add(items, {known(Value(*found))});
      add_key(use_of(existing).keys, key);
    } else if (key.is_int()) {
      const int64_t index = key.as_int() < 0 ? key.as_int() + length : key.as_int();
      if (index < 0 || index >= length) continue;
      add(items, load(container, known(index)));
      if (existing.is_sequence()) add(items, {known(existing.items()[index])});
    }
  }
  return items;
}

Flow::Set Flow::subscript(const Set& containers, const Set& keys) {
  Set items;
  Set indices = keys;
  std::erase(indices, kSlice);
  for (const Id container : containers) {
    const Origin& origin = origins_[container];
    if (!is_container(container)) {
      const std::optional<Set> own = call_special(container, "__getitem__", {{keys}});
      if (!own) call_specials(contents_of(keys), {"__index__"});
      add(items, own ? *own : Set{container == kSetting ? kSetting : kUnknown});
      continue;
    }
    if (has(keys, kSlice)) add(items, {make_container(origin.form, values_of(container))});
    if (indices.empty()) continue;
    if (origin.form == Form::Dict) {
      Set factories = load(container, kSpecial);
      if (origin.kind == Kind::Known) add(factories, {known(origin.value.as_dict().factory)});
      if (const Set made = call(factories, {}); !made.empty()) put(container, indices, made);
    } else {
      call_specials(indices, {"__index__"});
    }
    add(items, item_at(container, indices));
  }
  return items;
}

Flow::Set Flow::keys_of(Id dict) {
  const Origin& origin = origins_[dict];
  if (origin.kind == Kind::Table) {
    const Outline* outline = outline_of(origin.first);
    Set names = load(origin.first, kKeys);
    // A module that the program makes starts with attributes that it has not stored.
    const bool is_open = !outline && member_of(origin.first, Symbol("_modules")).data;
    if (is_open || !load(origin.first, kUnknownKey).empty()) add(names, {kUnknown});
    for (const Outline::Member& member : outline ? outline->members : Outline().members) {
      add(names, {known(member.name.text())});
    }
    return names;
  }
  Set keys = load(dict, kKeys);
  if (origin.kind != Kind::Known || origin.form != Form::Dict) return keys;
  if (describes_process(origin.value.as_dict())) return call_host(kWholeProcess);
  const auto [entry, is_new] = known_values_.try_emplace(-dict);
  if (is_new) {
    const std::vector<Dict::Entry> entries = origin.value.as_dict().entries();
    std::set<Id> distinct;
    for (const auto& [key, item] : entries) {
      distinct.insert(entries.size() > kMostDistinctItems && !has_class(key) && !key.is_tuple() ? kUnknown
                                                                                                : known(key));
    }
    known_values_[-dict].assign(distinct.begin(), distinct.end());
  }
  add(keys, known_values_[-dict]);
  return keys;
}

Flow::Set Flow::values_of(Id container) {
  const Origin& origin = origins_[container];
  if (origin.kind == Kind::Table) return read_table(origin.first, {kUnknown});
  if (origin.kind != Kind::Known) return load(container, kAll);
  const Value& existing = origin.value;
  if (existing.is_dict() && describes_process(existing.as_dict())) return call_host(kWholeProcess);
  if (!known_values_.contains(container)) {
    std::vector<Value> items = existing.is_dict() ? std::vector<Value>() : collect(existing);
    if (existing.is_dict()) {
      use_of(existing).is_whole = true;
      for (const auto& [key, item] : existing.as_dict().entries()) items.push_back(item);
    }
    std::set<Id> distinct;
    for (const Value& item : items) {
      const bool is_scalar = (item.is_str() || item.is_number()) && !item.member();
      distinct.insert(items.size() > kMostDistinctItems && is_scalar ? kUnknown : known(item));
    }
    known_values_[container].assign(distinct.begin(), distinct.end());
  }
  // Copying a dict or a set hashes its keys.
  if (existing.is_set()) compare(Set(known_values_[container]));
  if (existing.is_dict()) compare(keys_of(container));
  return joined(known_values_[container], load(container, kAll));
}

Flow::Set Flow::items_of(const Set& iterables) {
  const RecursionGuard guard;
  Set items;
  for (const Id iterable : iterables) {
    if (is_container(iterable)) {
      add(items, origins_[iterable].form == Form::Dict ? keys_of(iterable) : values_of(iterable));
    } else if (const std::optional<Set> iterators = call_special(iterable, "__iter__", {})) {
      for (const Id iterator : *iterators) {
        const bool is_object = has_members(iterator) && !is_container(iterator);
        add(items, is_object ? call_special(iterator, "__next__", {}).value_or(Set{kUnknown}) : items_of({iterator}));
      }
    } else if (iterable != kNone) {
      add(items, subscript({iterable}, {kUnknown}));
    }
  }
  return items;
}

Flow::Set Flow::item_of_each(const Set& iterables, int64_t index) {
  Set items;
  for (const Id iterable : iterables) {
    const Form form = origins_[iterable].form;
    add(items, form == Form::List || form == Form::Tuple ? item_at(iterable, {known(index)}) : items_of({iterable}));
  }
  return items;
}

Flow::Set Flow::contents_of(const Set& values) {
  Set all = values;
  for (Set pending = values; !pending.empty() && steps_left_ > 0;) {
    const Id id = pending.back();
    pending.pop_back();
    if (const Id builtin = builtin_in(id); add(all, {builtin})) pending.push_back(builtin);
    if (!is_container(id)) continue;
    const Origin& origin = origins_[id];
    // For a known dict or set, values_of() calls compare(), which would recurse into this function. Use the cache.
    const bool is_hashed = origin.kind == Kind::Known && (origin.form == Form::Dict || origin.form == Form::Set);
    const bool is_cached = is_hashed && known_values_.contains(id);
    const Set inner = joined(is_cached ? joined(known_values_[id], load(id, kAll)) : values_of(id), keys_of(id));
    Set fresh;
    std::ranges::set_difference(inner, all, std::back_inserter(fresh));
    add(all, fresh);
    std::ranges::copy_if(fresh, std::back_inserter(pending), [&](Id each) { return !is_plain(each); });
    steps_left_ -= 1 + std::ssize(inner) / kOriginsPerStep;
  }
  return all;
}

// `arguments` excludes the container. Returns nothing for an operator that has no rule here.
std::optional<Flow::Set> Flow::apply_to_container(std::string_view name, Id container, const Call& arguments) {
  const Origin& origin = origins_[container];
  const bool is_dict = origin.form == Form::Dict;
  const bool may_be_dict = is_dict || origin.form == Form::Object;
  const Set first = arguments.at(0);
  if (std::ranges::count(kReorderings, name) > 0) store(container, kChanged, {kUnknown});
  if (name == "len" || name == "numel" || name == "clear" || name == "reverse" || name == "close") return Set{kUnknown};
  if (name == "_set_item") {
    put(container, first, has(first, kSlice) ? joined(items_of(arguments.at(1)), arguments.at(1)) : arguments.at(1));
  } else if (name == "append" || name == "insert" || (name == "add" && origin.form == Form::Set)) {
    put(container, {kUnknown}, name == "insert" ? arguments.at(1) : first);
    return Set{container};  // as in archives
  } else if (name == "update" || name == "extend" || name == "add_" || name == "__ior__") {
    if (origin.form == Form::Tuple) return std::nullopt;
    const Set sources = Call{arguments.positional, {}, arguments.more}.all();
    if (may_be_dict) put_all(container, sources);
    if (!is_dict) put(container, {kUnknown}, items_of(sources));
    for (const Call::Named& entry : arguments.named) put(container, {known(entry.name.text())}, entry.values);
    if (!arguments.more_named.empty()) put(container, {kUnknown}, arguments.more_named);
    return Set{container};
  } else if (is_dict && (name == "__contains__" || name == "Delete" || name == "move_to_end")) {
    compare(first);
    if (origin.kind != Kind::Known || !describes_process(origin.value.as_dict())) return Set{kUnknown};
    if (!std::ranges::all_of(first, [&](Id key) { return is_exact_key(key); })) return call_host(kWholeProcess);
    for (const Id key : first) add_key(use_of(origin.value).tested_keys, origins_[key].value);
    return Set{kUnknown};
  } else if (name == "get" || name == "setdefault" || (name == "pop" && is_dict)) {
    const Set fallback = joined(arguments.at(1, "default"), arguments.positional.size() < 2 ? Set{kNone} : Set());
    if (name == "setdefault") put(container, first, fallback);
    return joined(item_at(container, first), fallback);
  } else if (name == "pop") {
    return joined(values_of(container), arguments.at(1));
  } else if (name == "keys" || name == "values") {
    return Set{make_container(Form::List, name == "keys" ? keys_of(container) : values_of(container))};
  } else if (name == "items" || name == "popitem") {
    const Sets pair{keys_of(container), values_of(container)};
    const Set pairs = pair[1].empty() ? Set() : Set{make_sequence(Form::Tuple, pair)};
    return name == "items" ? Set{make_container(Form::List, pairs)} : pairs;
  } else if (name == "copy" && is_dict) {
    const Id copy = make_container(Form::Dict, {});
    put_all(copy, {container});
    store(copy, kSpecial,
          origin.kind == Kind::Known ? Set{known(origin.value.as_dict().factory)} : load(container, kSpecial));
    return Set{copy};
  } else if (name == "_replace") {
    for (const Call::Named& entry : arguments.named) put(container, {kUnknown}, entry.values);
    put(container, {kUnknown}, arguments.more_named);
    return Set{container};
  } else if (name == "send" || name == "throw") {
    store(name == "send" ? container : kRaised, name == "send" ? kSpecial : kAll, first);
    return values_of(container);
  } else {
    return std::nullopt;
  }
  return Set{kNone};
}

}  // namespace rl
