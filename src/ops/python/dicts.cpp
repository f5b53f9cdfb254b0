// Dicts, and sets, which are dicts whose values are None.
#include "ops/python/python.h"
#include "runtime/exceptions.h"

namespace rl {
namespace {

using Entries = std::vector<Dict::Entry>;

[[noreturn]] void missing(const Value& key) { raise(call(exception_type(kKeyError), std::vector{key})); }

Value length(const Value& container) { return container.as_dict().size(); }

Value contains(const Value& container, const Value& key) {
  const bool asks_for_set = container.is_set() && key.is_set();
  return container.as_dict().contains(asks_for_set ? call_operator("prim::frozenset", {key}) : key);
}

Dict& changeable(const Value& container) {
  if (flavor_of(container) == Flavor::Frozen) fail_as(kAttributeError, "a frozenset cannot be changed");
  return container.as_dict();
}

void clear(const Value& container) { changeable(container).clear(); }

Value or_missing(std::optional<Value> item, const Value& key) {
  if (!item) missing(key);
  return std::move(*item);
}

Value item_or_default(const Value& dict, const Value& key) {
  std::optional<Value> item = dict.as_dict().get(key);
  if (item || dict.as_dict().factory.is_none()) return or_missing(std::move(item), key);
  return dict.as_dict().set_default(key, call(dict.as_dict().factory, std::vector<Value>()));
}

Value get(const Value& dict, const Value& key, const Value& fallback) {
  return dict.as_dict().get(key).value_or(fallback);
}

Value set_item(const Value& dict, const Value& key, const Value& item) {
  dict.as_dict().set(key, item);
  return {};
}

Value set_default(const Value& dict, const Value& key, const Value& fallback) {
  return dict.as_dict().set_default(key, fallback);
}

Value pop(const Value& container, const Value& key) { return or_missing(changeable(container).take(key), key); }

void erase(const Value& container, const Value& key) { pop(container, key); }

Value pop_or(const Value& dict, const Value& key, const Value& fallback) {
  return dict.as_dict().take(key).value_or(fallback);
}

Value pop_item(const Value& dict, bool last) {
  const std::optional<Dict::Entry> entry = dict.as_dict().take_end(last);
  if (!entry) fail_as(kKeyError, "'popitem(): dictionary is empty'");
  return Value::tuple({entry->first, entry->second});
}

void move_to_end(const Value& dict, const Value& key, bool last) {
  if (!dict.as_dict().move_to_end(key, last)) missing(key);
}

// Of a dict, of an object that has keys(), or of an iterable of pairs.
Entries entries_of(const Value& source) {
  if (source.is_dict()) return source.as_dict().entries();
  Entries entries;
  std::optional<Value> keys = call_special("keys", {source});
  // One that the host runs is no method to us.
  if (const auto own = keys || !source.is_object() ? std::nullopt : find_attribute(source, Symbol("keys"))) {
    keys = call(*own, std::vector<Value>());
  }
  if (keys) {
    for (const Value& key : collect(*keys)) {
      entries.emplace_back(key, call_operator("aten::__getitem__", {source, key}));
    }
    return entries;
  }
  for (const Value& item : collect(source)) {
    const std::vector<Value> pair = collect(item);
    if (pair.size() != 2) {
      fail_as(kValueError, "dictionary update sequence element #{} has length {}; 2 is required", entries.size(),
              pair.size());
    }
    entries.emplace_back(pair[0], pair[1]);
  }
  return entries;
}

Value update(const Value& dict, const Value& source) {
  for (auto& [key, item] : entries_of(source)) dict.as_dict().set(std::move(key), std::move(item));
  return dict;
}

Value update_from_both(const Value& dict, const Value& source, const Value& keywords) {
  update(dict, source);
  if (!keywords.is_none()) update(dict, keywords);
  return {};
}

template <Flavor flavor>
Value make_dict(const Value& source, const Value& keywords) {
  Value dict = Value::dict();
  dict.as_dict().flavor = flavor;
  update_from_both(dict, source, keywords);
  return dict;
}

Value make_default_dict(const Value& factory, const Value& source, const Value& keywords) {
  Value dict = make_dict<Flavor::Default>(source, keywords);
  dict.as_dict().factory = factory;
  return dict;
}

Value copy_dict(const Value& dict) { return update(empty_like(dict), dict); }

// A subclass decides what comes out, on either side.
Value merged(const Value& a, const Value& b) {
  return update(update(empty_like(flavor_of(a) == Flavor::Plain ? b : a), a), b);
}

Value with_keys(const Value& dict, const Value& keys, const Value& item) {
  for (const Value& key : collect(keys)) dict.as_dict().set(key, item);
  return dict;
}

Value without_keys(const Value& dict, const Value& keys) {
  const Value rest = update(Value::dict(), dict);
  for (const Value& key : keys.items()) rest.as_dict().erase(key);
  return rest;
}

template <DictView::Part part>
Value view_of(const Value& dict) {
  return Value::of_list(make_ref<DictView>(dict, part));
}

template <DictView::Part part>
Value list_of(const Value& dict) {
  return Value::list(view_of<part>(dict).items());
}

// unite, subtract, intersect and toggle change the set, and give it back.
Value unite(const Value& set, const Value& iterable) {
  for (const Value& item : collect(iterable)) set.as_dict().set(item, {});
  return set;
}

Value make_set(const Value& iterable) { return unite(Value::set(), iterable); }

Value make_frozen_set(const Value& iterable) {
  if (flavor_of(iterable) == Flavor::Frozen) return iterable;
  const Value set = make_set(iterable);
  set.as_dict().flavor = Flavor::Frozen;
  return set;
}

// `source` is a set, or a dict's view.
Value copy_set(const Value& source) { return unite(source.is_set() ? empty_like(source) : Value::set(), source); }

Value subtract(const Value& set, const Value& iterable) {
  if (set.as_dict().host()) {
    for (const Value& item : collect(iterable)) set.as_dict().erase(item);
    return set;
  }
  const Value unwanted = iterable.is_set() && !iterable.is(set) ? iterable : make_set(iterable);
  const std::vector<Value> members = collect(set);
  set.as_dict().clear();
  for (const Value& item : members) {
    if (!unwanted.as_dict().contains(item)) set.as_dict().set(item, {});
  }
  return set;
}

Value intersect(const Value& set, const Value& iterable) { return subtract(set, subtract(make_set(set), iterable)); }

Value toggle(const Value& set, const Value& iterable) {
  const Value other = make_set(iterable);
  const Value common = intersect(make_set(other), set);
  return subtract(unite(set, other), common);
}

using SetChange = Value (*)(const Value&, const Value&);

template <SetChange change>
Value on_copy(const Value& set, const Value& other) {
  return change(copy_set(set), other);
}

// As `|=`, which makes a new frozenset.
template <SetChange change>
Value in_place(const Value& set, const Value& other) {
  return change(flavor_of(set) == Flavor::Frozen ? copy_set(set) : set, other);
}

template <SetChange change>
Value on_views(const Value& a, const Value& b) {
  if (!DictView::of(a) && !DictView::of(b)) {
    fail_as(kTypeError, "unsupported operand types: '{}' and '{}'", type_name(a), type_name(b));
  }
  return change(a, b);
}

template <SetChange change>
Value with_each(const Value& set, Rest others) {
  changeable(set);
  for (const Value& other : others) change(set, other);
  return {};
}

template <SetChange change>
Value copy_with_each(const Value& set, Rest others) {
  Value copy = copy_set(set);
  for (const Value& other : others) change(copy, other);
  return copy;
}

Value is_subset(const Value& a, const Value& b) { return !truth(on_copy<subtract>(a, b)); }

Value is_superset(const Value& a, const Value& b) { return is_subset(b, a); }

Value is_proper_subset(const Value& a, const Value& b) { return truth(is_subset(a, b)) && !equal(a, b); }

Value pop_member(const Value& set) {
  std::optional<Value> member = changeable(set).take_member();
  if (!member) fail_as(kKeyError, "'pop from an empty set'");
  return std::move(*member);
}

const PythonOperators operators{
    {"dict(Any iterable=[], *, dict? kwargs=None) -> dict", make_dict<Flavor::Plain>},
    {"prim::OrderedDict(Any iterable=[], *, dict? kwargs=None) -> dict", make_dict<Flavor::Ordered>},
    {"len(dict a) -> int", length, kTotal},
    {"__contains__(dict self, Any key) -> bool", contains},
    {"__getitem__(dict self, Any key) -> Any", item_or_default, kMayAlias},
    {"_set_item(dict self, Any key, Any value) -> NoneType", set_item, kRepeatable | kWritesFirst},
    {"Delete(dict self, Any key) -> NoneType", erase, kWritesFirst},
    {"__or__(dict a, dict b) -> dict", merged},
    {"__ior__(dict self, Any other) -> dict", update, kImpure},
    {"keys(dict self) -> Any[]", view_of<DictView::Part::Keys>, kTotal},
    {"values(dict self) -> Any[]", view_of<DictView::Part::Values>, kTotal | kMayAlias},
    {"items(dict self) -> Any[]", view_of<DictView::Part::Items>, kTotal | kMayAlias},
    {"script::keys(dict self) -> Any[]", list_of<DictView::Part::Keys>, kTotal},
    {"script::values(dict self) -> Any[]", list_of<DictView::Part::Values>, kTotal | kMayAlias},
    {"script::items(dict self) -> Any[]", list_of<DictView::Part::Items>, kTotal | kMayAlias},
    {"prim::WithoutKeys(dict self, tuple keys) -> dict", without_keys},
    {"fromkeys(Any keys, Any value=None) -> dict",
     +[](const Value& keys, const Value& item) { return with_keys(Value::dict(), keys, item); }},
    {"prim::fromkeys(Any type, Any keys, Any value=None) -> dict",
     +[](const Value& type, const Value& keys, const Value& item) {
       return with_keys(call(type, std::vector<Value>()), keys, item);
     }},
    {"move_to_end(dict self, Any key, bool last=True) -> NoneType", move_to_end},
    {"prim::defaultdict(Any factory=None, Any iterable=[], *, dict? kwargs=None) -> dict", make_default_dict},
    {"attribute::default_factory(dict self) -> Any", +[](const Value& dict) { return dict.as_dict().factory; }},
    {"get(dict self, Any key, Any default=None) -> Any", get, kMayAlias},
    {"setdefault(dict self, Any key, Any default=None) -> Any", set_default, kImpure | kWritesFirst},
    {"pop(dict self, Any key) -> Any", pop, kImpure | kWritesFirst},
    {"pop(dict self, Any key, Any default) -> Any", pop_or, kImpure | kWritesFirst},
    {"popitem(dict self) -> (Any, Any)", +[](const Value& dict) { return pop_item(dict, true); },
     kImpure | kWritesFirst},
    {"popitem(dict self, bool last) -> (Any, Any)", pop_item, kImpure | kWritesFirst},
    {"update(dict self, Any other=[], *, dict? kwargs=None) -> NoneType", update_from_both, kWritesFirst},
    {"clear(dict self) -> NoneType", clear, kWritesFirst},
    {"copy(dict self) -> dict", copy_dict},

    {"prim::set(Any iterable=[]) -> set", make_set},
    {"prim::frozenset(Any iterable=[]) -> set", make_frozen_set},
    {"len(set a) -> int", length, kTotal},
    {"__contains__(set self, Any item) -> bool", contains},
    {"__or__(set a, set b) -> set", on_copy<unite>},
    {"__and__(set a, set b) -> set", on_copy<intersect>},
    {"__xor__(set a, set b) -> set", on_copy<toggle>},
    {"sub(set a, set b) -> set", on_copy<subtract>},
    {"__or__(list a, Any b) -> set", on_views<on_copy<unite>>},
    {"__and__(list a, Any b) -> set", on_views<on_copy<intersect>>},
    {"__xor__(list a, Any b) -> set", on_views<on_copy<toggle>>},
    {"sub(list a, Any b) -> set", on_views<on_copy<subtract>>},
    {"__or__(set a, list b) -> set", on_views<on_copy<unite>>},
    {"__and__(set a, list b) -> set", on_views<on_copy<intersect>>},
    {"sub(set a, list b) -> set", on_views<on_copy<subtract>>},
    {"__ior__(set self, set other) -> set", in_place<unite>, kImpure},
    {"__iand__(set self, set other) -> set", in_place<intersect>, kImpure},
    {"__ixor__(set self, set other) -> set", in_place<toggle>, kImpure},
    {"sub_(set self, set other) -> set", in_place<subtract>, kImpure | kRepeatable},
    {"le(set a, set b) -> bool", is_subset},
    {"ge(set a, set b) -> bool", is_superset},
    {"lt(set a, set b) -> bool", is_proper_subset},
    {"gt(set a, set b) -> bool", +[](const Value& a, const Value& b) { return is_proper_subset(b, a); }},
    {"method::add(set self, Any item) -> NoneType",
     +[](const Value& set, const Value& item) { changeable(set).set(item, {}); }},
    {"discard(set self, Any item) -> NoneType",
     +[](const Value& set, const Value& item) { changeable(set).erase(item); }, kWritesFirst},
    {"remove(set self, Any item) -> NoneType", erase, kWritesFirst},
    {"pop(set self) -> Any", pop_member, kImpure | kWritesFirst},
    {"clear(set self) -> NoneType", clear, kWritesFirst},
    {"copy(set self) -> set", copy_set},
    {"update(set self, ...) -> NoneType", with_each<unite>, kWritesFirst},
    {"intersection_update(set self, ...) -> NoneType", with_each<intersect>},
    {"symmetric_difference_update(set self, ...) -> NoneType", with_each<toggle>},
    {"difference_update(set self, ...) -> NoneType", with_each<subtract>},
    {"union(set self, ...) -> set", copy_with_each<unite>},
    {"intersection(set self, ...) -> set", copy_with_each<intersect>},
    {"difference(set self, ...) -> set", copy_with_each<subtract>},
    {"symmetric_difference(set self, Any other) -> set", on_copy<toggle>},
    {"issubset(set self, Any other) -> bool", is_subset},
    {"issuperset(set self, Any other) -> bool", is_superset},
    {"isdisjoint(set self, Any other) -> bool",
     +[](const Value& a, const Value& b) -> Value { return !truth(on_copy<intersect>(a, b)); }},
};

}  // namespace
}  // namespace rl
