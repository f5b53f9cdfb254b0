// Lists, tuples, ranges and slices.
#include "ops/python/python.h"
#include "runtime/complex_number.h"
#include "runtime/host.h"

namespace rl {
namespace {

using Items = std::vector<Value>;

Value same_kind(const Value& sequence, Items items) {
  if (flavor_of(sequence) == Flavor::Size) {
    const auto is_size = [](const Value& item) { return item.is_integral() || item.is_tensor() || item.is_object(); };
    if (std::ranges::all_of(items, is_size)) return torch_size(std::move(items));
  }
  return sequence.is_list() ? Value::list(std::move(items)) : Value::tuple(std::move(items));
}

// These two leave the rest of a host's list unread.
size_t count_of_items(const Value& sequence) {
  return sequence.is_list() ? sequence.as_list().size() : sequence.items().size();
}

Value item_of(const Value& sequence, size_t place) {
  return sequence.is_list() ? sequence.as_list().at(place) : sequence.items()[place];
}

Value length(const Value& sequence) { return count_of_items(sequence); }

Value item_at(const Value& sequence, const Value& index) {
  const int64_t place = as_index(index);
  return item_of(sequence, wrap_index(place, count_of_items(sequence), sequence.is_list() ? "list" : "tuple"));
}

// Reading a bound may run a program's __index__, which may change the list.
Selection selection_of(const Value& sequence, const Slice& slice) {
  const size_t size = count_of_items(sequence);
  const Selection selection(slice, size);
  if (count_of_items(sequence) != size) fail("the list changed size while it was being sliced");
  return selection;
}

Value sliced(const Value& sequence, const Value& slice) {
  const Selection selection = selection_of(sequence, slice.as_slice());
  Items items;
  items.reserve(selection.count);
  for (int64_t i = 0; i < selection.count; ++i) items.push_back(item_of(sequence, selection.at(i)));
  return same_kind(sequence, std::move(items));
}

Value set_item(const Value& list, const Value& index, const Value& item) {
  const int64_t given = as_index(index);
  list.as_list().splice(wrap_index(given, list.as_list().size(), "list assignment"), 1, {&item, 1});
  return list;
}

Value replace_items(const Value& list, const Items& items) {
  list.as_list().splice(0, List::kEnd, items);
  return list;
}

Value set_slice(const Value& list, const Value& slice, const Value& iterable) {
  const Items replacement = collect(iterable);
  const Selection selection = selection_of(list, slice.as_slice());
  if (selection.step == 1) return list.as_list().splice(selection.start, selection.count, replacement), list;
  if (std::ssize(replacement) != selection.count) {
    fail_as(kValueError, "attempt to assign sequence of size {} to extended slice of size {}", replacement.size(),
            selection.count);
  }
  for (int64_t i = 0; i < selection.count; ++i) list.as_list().splice(selection.at(i), 1, {&replacement[i], 1});
  return list;
}

Value pop(const Value& list, const Value& index) { return list.as_list().pop(as_index(index)); }

void delete_slice(const Value& list, const Value& slice) {
  const Selection selection = selection_of(list, slice.as_slice());
  if (selection.step == 1) return list.as_list().splice(selection.start, selection.count, {});
  Items items = list.items();
  for (int64_t i = 0; i < selection.count; ++i) items[selection.at(i)] = Value::unbound();
  std::erase_if(items, [](const Value& item) { return item.kind() == Value::Kind::Unbound; });
  replace_items(list, items);
}

Value append(const Value& list, const Value& item) {
  list.as_list().splice(List::kEnd, 0, {&item, 1});
  return list;
}

Value extend(const Value& list, const Value& iterable) {
  list.as_list().splice(List::kEnd, 0, collect(iterable));
  return list;
}

Value insert(const Value& list, const Value& index, const Value& item) {
  list.as_list().splice(Selection(index, {}, {}, list.as_list().size()).start, 0, {&item, 1});
  return {};
}

void reverse(const Value& list) {
  Items items = list.items();
  std::ranges::reverse(items);
  replace_items(list, items);
}

Value concatenated(const Value& a, const Value& b) {
  if (std::optional<Value> result = call_special("__add__", {a, b})) return *result;
  Items items = a.items();
  const Items& more = b.items();
  items.insert(items.end(), more.begin(), more.end());
  const bool leads = a.is_list() || (flavor_of(a) == Flavor::Size && !b.is_list());
  return same_kind(leads ? a : b, std::move(items));
}

Value repeated(const Value& sequence, const Value& times) {
  const Items& once = sequence.items();
  Items items(repeated_size(once.size(), as_index(times)));
  for (size_t i = 0; i < items.size(); ++i) items[i] = once[i % once.size()];
  return same_kind(sequence, std::move(items));
}

// A named tuple may have its own meaning for `*`.
template <bool reflected>
Value times(const Value& a, const Value& b) {
  const Value& sequence = reflected ? b : a;
  const Value& count = reflected ? a : b;
  const std::optional<Value> result = call_special(reflected ? "__rmul__" : "__mul__", {sequence, count});
  return result ? *result : repeated(sequence, count);
}

Value repeat_in_place(const Value& list, const Value& times) {
  return replace_items(list, repeated(list, times).items());
}

// Takes copies, since a program's __eq__ may change the container that holds them.
bool matches(const Value& a, const Value& b) { return a.is(b) || equal(Value(a), Value(b)); }

std::optional<int64_t> find_item(const Value& sequence, const Value& item, int64_t start = 0,
                                 int64_t stop = INT64_MAX) {
  for (int64_t i = start; i < std::min(stop, static_cast<int64_t>(count_of_items(sequence))); ++i) {
    if (matches(item_of(sequence, i), item)) return i;
  }
  return std::nullopt;
}

Value index_of(const Value& sequence, const Value& item, const Value& start, const Value& stop) {
  const Selection selection(start, stop, {}, count_of_items(sequence));
  const std::optional<int64_t> place = find_item(sequence, item, selection.start, selection.stop);
  if (!place) fail_as(kValueError, "{} is not in {}", repr(item), type_name(sequence));
  return *place;
}

Value count_of(const Value& sequence, const Value& item) {
  return std::ranges::count_if(collect(sequence), [&](const Value& other) { return matches(other, item); });
}

Value range_contains(const Value& container, const Value& item) {
  const Range& range = container.as_range();
  const int64_t n = item.as_int();
  if (range.step > 0 ? n < range.start || n >= range.stop : n > range.start || n <= range.stop) return false;
  return (static_cast<__int128>(n) - range.start) % range.step == 0;
}

Value contains(const Value& container, const Value& item) {
  if (const DictView* view = DictView::of(container); view && view->part == DictView::Part::Keys) {
    return view->dict.as_dict().contains(item);
  }
  if (container.is_sequence()) return find_item(container, item).has_value();
  if (container.is_str()) fail_as(kTypeError, "'in <string>' needs a string on its left, not {}", type_name(item));
  if (container.is_tensor()) {
    if (!item.is_tensor() && !item.is_number() && !is_complex_number(item)) {
      fail("a tensor holds numbers, not a {}", type_name(item));
    }
    const Tensor found = call_operator("aten::eq", {container, item}).as_tensor();
    return truth(reduce(Prim::ReduceMax, found, all_axes(found.rank()), false));
  }
  if (const std::optional<Value> answer = call_special("__contains__", {container, item})) return truth(*answer);
  const Ref<Iterator> iterator = iterate(container);
  for (Value other; iterator->next(other);) {
    if (matches(other, item)) return true;
  }
  return false;
}

// The first items that differ decide, and failing those, the lengths.
Value compare(std::string_view comparison, const Value& a, const Value& b) {
  if (std::optional<Value> result = call_special(format("__{}__", comparison.substr(6)), {a, b})) return truth(*result);
  if (DictView::of(a) && DictView::of(b)) {
    return call_operator(comparison, {call_operator("prim::set", {a}), call_operator("prim::set", {b})});
  }
  if (a.kind() != b.kind()) fail_as(kTypeError, "a {} and a {} have no order", type_name(a), type_name(b));
  const RecursionGuard guard;
  const Items left = collect(a);
  const Items right = collect(b);
  for (size_t i = 0; i < std::min(left.size(), right.size()); ++i) {
    if (!matches(left[i], right[i])) return truth(call_operator(comparison, {left[i], right[i]}));
  }
  return call_operator(comparison, {left.size(), right.size()});
}

Value sort(const Value& list, const Value& key, const Value& reverse) {
  replace_items(list, sorted(list.items(), key, truth(reverse)));
  return {};
}

Value range_item(const Value& range, const Value& index) {
  return range.as_range().at(wrap_index(as_index(index), length_of(range.as_range()), "range"));
}

Value sliced_range(const Value& whole, const Value& slice) {
  const Range& range = whole.as_range();
  const Selection selection(slice.as_slice(), length_of(range));
  const auto at = [&](int64_t index) { return checked_add(range.start, checked_multiply(index, range.step)); };
  return Value::range(at(selection.start), at(selection.stop), checked_multiply(range.step, selection.step));
}

Value slice_indices(const Value& slice, const Value& size) {
  if (as_index(size) < 0) fail_as(kValueError, "length should not be negative");
  const Selection selection(slice.as_slice(), as_index(size));
  return Value::tuple({selection.start, selection.stop, selection.step});
}

Value make_size(const Value& iterable) {
  Items sizes = collect(iterable);
  for (Value& size : sizes) size = as_index(size);
  return torch_size(std::move(sizes));
}

Value count_elements(const Value& sizes) {
  int64_t count = 1;
  for (const Value& size : sizes.items()) count = checked_multiply(count, size.as_int());
  return count;
}

TupleType& named_type_of(const Value& tuple) {
  if (!tuple.as_tuple().type) fail_as(kAttributeError, "this tuple is not a named one");
  return *tuple.as_tuple().type;
}

Value fields_as_dict(const Value& tuple) {
  const std::vector<Symbol>& fields = named_type_of(tuple).fields;
  const Value dict = Value::dict();
  for (size_t i = 0; i < std::min(fields.size(), tuple.items().size()); ++i) {
    dict.as_dict().set(fields[i].text(), tuple.items()[i]);
  }
  return dict;
}

Value with_fields(const Value& tuple, const Value& changes) {
  const std::vector<Symbol>& fields = named_type_of(tuple).fields;
  Items items = tuple.items();
  for (const auto& [name, item] : changes.is_none() ? std::vector<Dict::Entry>() : changes.as_dict().entries()) {
    const auto place = static_cast<size_t>(std::ranges::find(fields, Symbol(name.as_str())) - fields.begin());
    if (place >= std::min(fields.size(), items.size())) {
      fail_as(Context::current().host->python_minor_version() < 13 ? kValueError : kTypeError,
              "Got unexpected field names: [{}]", repr(name));
    }
    items[place] = item;
  }
  return Value::tuple(std::move(items), tuple.as_tuple().type);
}

// Past the class's own __new__.
Value make_named_tuple(const Value& type, Rest positional, const Value& named) {
  auto* own = type.object_as<TupleType>();
  if (!own) fail_as(kTypeError, "{} is not the class of a named tuple", repr(type));
  Items values(positional.begin(), positional.end());
  std::vector<Symbol> keywords;
  for (const auto& [name, item] : named.is_none() ? std::vector<Dict::Entry>() : named.as_dict().entries()) {
    keywords.emplace_back(name.as_str());
    values.push_back(item);
  }
  return own->TupleType::call({values, keywords});
}

Value make_tuple(const Value& iterable) {
  const bool is_one = iterable.is_tuple() && !iterable.as_tuple().type && flavor_of(iterable) == Flavor::Plain;
  return is_one ? iterable : Value::tuple(collect(iterable));
}

Value copy_as_list(const Value& iterable) { return Value::list(collect(iterable)); }

const PythonOperators operators{
    {"list(Any iterable=[]) -> Any[]", copy_as_list},
    {"prim::tuple(Any iterable=[]) -> tuple", make_tuple},
    {"Size(Any sizes=[]) -> (int...)", make_size},
    {"method::numel(tuple self) -> int", count_elements},
    {"method::_asdict(tuple self) -> dict", fields_as_dict},
    {"method::_replace(tuple self, *, dict? kwargs=None) -> tuple", with_fields},
    {"prim::named_tuple(Any type, ..., dict? kwargs=None) -> tuple", make_named_tuple},

    {"len(list a) -> int", length, kTotal},
    {"len(tuple a) -> int", length, kTotal},
    {"len(range a) -> int", +[](const Value& a) -> Value { return length_of(a.as_range()); }},
    {"__getitem__(list self, int index) -> Any", item_at, kMayAlias},
    {"__getitem__(tuple self, int index) -> Any", item_at, kMayAlias},
    {"__getitem__(list self, slice index) -> Any[]", sliced, kMayAlias},
    {"__getitem__(tuple self, slice index) -> tuple", sliced, kMayAlias},
    {"__getitem__(range self, int index) -> int", range_item},
    {"__getitem__(range self, slice index) -> range", sliced_range},
    {"_set_item(list self, int index, Any value) -> Any[]", set_item, kImpure | kRepeatable | kWritesFirst},
    {"_set_item(list self, slice index, Any value) -> Any[]", set_slice, kImpure | kRepeatable | kWritesFirst},
    {"Delete(list self, int index) -> NoneType", +[](const Value& list, const Value& index) { pop(list, index); },
     kWritesFirst},
    {"Delete(list self, slice index) -> NoneType", delete_slice, kWritesFirst},
    {"__contains__(range self, int item) -> bool", range_contains, kTotal},
    {"__contains__(Any self, Any item) -> bool", contains},

    {"add(Any[] a, Any[] b) -> Any", concatenated},
    {"add_(list self, Any iterable) -> Any[]", extend, kImpure | kRepeatable},
    {"mul(Any[] a, int times) -> Any", times<false>},
    {"mul(int times, Any[] a) -> Any", times<true>},
    {"mul_(list self, int times) -> Any[]", repeat_in_place, kImpure | kRepeatable},
    {"lt(Any[] a, Any[] b) -> bool", +[](const Value& a, const Value& b) { return compare("aten::lt", a, b); }},
    {"le(Any[] a, Any[] b) -> bool", +[](const Value& a, const Value& b) { return compare("aten::le", a, b); }},
    {"gt(Any[] a, Any[] b) -> bool", +[](const Value& a, const Value& b) { return compare("aten::gt", a, b); }},
    {"ge(Any[] a, Any[] b) -> bool", +[](const Value& a, const Value& b) { return compare("aten::ge", a, b); }},

    {"append(list self, Any item) -> NoneType", +[](const Value& list, const Value& item) { append(list, item); },
     kWritesFirst},
    {"extend(list self, Any iterable) -> NoneType", +[](const Value& list, const Value& more) { extend(list, more); },
     kWritesFirst},
    {"insert(list self, int index, Any item) -> NoneType", insert, kWritesFirst},
    {"pop(list self, int index=-1) -> Any", pop, kImpure | kWritesFirst},
    {"remove(list self, Any item) -> NoneType",
     +[](const Value& list, const Value& item) { pop(list, index_of(list, item, {}, {})); }, kWritesFirst},
    {"clear(list self) -> NoneType", +[](const Value& list) { replace_items(list, {}); }, kWritesFirst},
    {"reverse(list self) -> NoneType", reverse, kWritesFirst},
    {"sort(list self, *, Any key=None, bool reverse=False) -> NoneType", sort, kWritesFirst},
    {"copy(list self) -> Any[]", copy_as_list},
    {"index(Any[] self, Any item, int? start=None, int? stop=None) -> int", index_of},
    {"count(Any[] self, Any item) -> int", count_of},

    {"script::append(list self, Any item) -> Any[]", append, kImpure | kWritesFirst},
    {"script::select(list self, int index) -> Any", item_at, kMayAlias},
    {"script::sort(list self, bool reverse) -> NoneType",
     +[](const Value& list, const Value& reverse) { return sort(list, {}, reverse); }, kWritesFirst},
    {"slice(Any[] self, int? start=None, int? end=None, int step=1) -> Any",
     +[](const Value& sequence, const Value& start, const Value& end, const Value& step) {
       return sliced(sequence, Value::slice(start, end, step));
     },
     kMayAlias},

    {"attribute::start(range self) -> int", +[](const Value& range) -> Value { return range.as_range().start; }},
    {"attribute::stop(range self) -> int", +[](const Value& range) -> Value { return range.as_range().stop; }},
    {"attribute::step(range self) -> int", +[](const Value& range) -> Value { return range.as_range().step; }},
    {"attribute::start(slice self) -> Any", +[](const Value& slice) { return slice.as_slice().start; }},
    {"attribute::stop(slice self) -> Any", +[](const Value& slice) { return slice.as_slice().stop; }},
    {"attribute::step(slice self) -> Any", +[](const Value& slice) { return slice.as_slice().step; }},
    {"method::indices(slice self, int length) -> (int, int, int)", slice_indices},
};

}  // namespace
}  // namespace rl
