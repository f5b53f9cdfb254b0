// The built-in functions that make and step iterators. They are as lazy as Python's.
#include <functional>

#include "graph/recorder.h"
#include "ops/python/python.h"
#include "runtime/complex.h"
#include "runtime/references.h"

namespace rl {
namespace {

using Items = std::vector<Value>;
using Iterators = std::vector<Ref<Iterator>>;

// The values that an iterator works on. They are kept out of its step's captures, for the CycleCollector to see.
struct Sources {
  Iterators iterators;
  Value subject = {};  // a function or a sequence
};
using Step = std::function<bool(const Sources&, Value&)>;

class Generated final : public Iterator {
 public:
  Generated(Sources sources, Step step) : sources_(std::move(sources)), step_(std::move(step)) {}

  bool next(Value& item) override {
    const RecursionGuard guard;  // a program may stack iterators to any height
    return step_(sources_, item);
  }

  void list_references(References& references) const override {
    for (const Ref<Iterator>& iterator : sources_.iterators) references.add(iterator);
    references.add(sources_.subject);
  }

 private:
  Sources sources_;
  Step step_;
};

Value generate(Sources sources, Step step) { return make_ref<Generated>(std::move(sources), std::move(step)); }

Iterators iterate_each(Rest iterables) {
  Iterators iterators;
  for (const Value& iterable : iterables) iterators.push_back(iterate(iterable));
  return iterators;
}

// An item of each, up to the first that has ended.
Items step_each(const Iterators& iterators) {
  Items items;
  items.reserve(iterators.size());
  for (Value item; items.size() < iterators.size() && iterators[items.size()]->next(item);) items.push_back(item);
  return items;
}

Value enumerate(const Value& iterable, const Value& start) {
  return generate({{iterate(iterable)}},
                  [first = as_index(start), count = int64_t{0}](const Sources& own, Value& pair) mutable {
                    Value item;
                    if (!own.iterators[0]->next(item)) return false;
                    pair = Value::tuple({checked_add(first, count++), item});
                    return true;
                  });
}

Value zip(Rest iterables, const Value& strict) {
  return generate({iterate_each(iterables)}, [strict = truth(strict)](const Sources& own, Value& row) {
    const Iterators& sources = own.iterators;
    Items items = step_each(sources);
    if (!items.empty() && items.size() == sources.size()) {
      row = Value::tuple(std::move(items));
      return true;
    }
    if (strict && !items.empty()) {
      fail_as(kValueError, "zip() argument {} is shorter than argument 1", items.size() + 1);
    }
    for (size_t i = 1; strict && i < sources.size(); ++i) {
      if (Value extra; sources[i]->next(extra)) {
        fail_as(kValueError, "zip() argument {} is longer than argument 1", i + 1);
      }
    }
    return false;
  });
}

Value map(const Value& function, Rest iterables) {
  if (iterables.empty()) fail_as(kTypeError, "map() must have at least two arguments");
  return generate({iterate_each(iterables), function}, [](const Sources& own, Value& result) {
    Items items = step_each(own.iterators);
    if (items.size() < own.iterators.size()) return false;
    result = call(own.subject, std::move(items));
    return true;
  });
}

Value filter(const Value& function, const Value& iterable) {
  return generate({{iterate(iterable)}, function}, [](const Sources& own, Value& result) {
    for (Value item; own.iterators[0]->next(item);) {
      if (!truth(own.subject.is_none() ? item : call(own.subject, Items{item}))) continue;
      result = item;
      return true;
    }
    return false;
  });
}

Value reverse(const Value& iterable) {
  if (std::optional<Value> result = call_special("__reversed__", {iterable})) return *result;
  if (iterable.is_tensor()) {
    return outline_of(iterable.as_stored_tensor()).rank() == 0
               ? iterable
               : call_operator("aten::flip", {iterable, Value::list({0})});
  }
  if (iterable.is_set() || iterable.object_as<Iterator>()) {
    fail_as(kTypeError, "'{}' object is not reversible", type_name(iterable));
  }
  const Value whole = iterable.is_dict() || iterable.is_str() ? Value::tuple(collect(iterable)) : iterable;
  return generate(
      {{}, whole}, [left = call_operator("aten::len", {whole}).as_int()](const Sources& own, Value& item) mutable {
        const Value& sequence = own.subject;
        if (sequence.is_list() && static_cast<size_t>(left) > sequence.as_list().size()) left = 0;
        if (left <= 0) return false;
        --left;
        item = sequence.is_list() ? sequence.as_list().at(left) : call_operator("aten::__getitem__", {sequence, left});
        return true;
      });
}

Value next_item(const Value& source) {
  static const Symbol kSend("send");
  Recorder::current().before_effect();
  if (auto* iterator = source.object_as<Iterator>()) {
    // A generator's StopIteration has what it returns.
    if (const Ref<Callable> send = iterator->find_method(kSend)) return call(send, std::vector{source, Value()});
    Value item;
    if (!iterator->next(item)) fail_as("StopIteration", "");
    return item;
  }
  if (std::optional<Value> item = call_special("__next__", {source})) return *item;
  fail_as(kTypeError, "'{}' object is not an iterator", type_name(source));
}

Value next_item_or(const Value& source, const Value& fallback) {
  Recorder::current().before_effect();
  if (auto* iterator = source.object_as<Iterator>()) {
    Value item;
    return iterator->next(item) ? item : fallback;
  }
  try {
    return next_item(source);
  } catch (const Error& error) {
    if (error.type != "StopIteration") throw;
    return fallback;
  }
}

// An iterator has a state of its own, so two calls are never one.
const PythonOperators operators{
    {"prim::iter(Any iterable) -> Any", +[](const Value& iterable) -> Value { return iterate(iterable); },
     kImpure | kRepeatable},
    {"prim::next(Any iterator) -> Any", next_item, kImpure | kRepeatable},
    {"prim::next(Any iterator, Any default) -> Any", next_item_or, kImpure | kRepeatable},
    {"prim::next_or_self(Any iterator) -> Any", +[](const Value& source) { return next_item_or(source, source); },
     kImpure | kRepeatable},
    {"prim::enumerate(Any iterable, int start=0) -> Any", enumerate, kImpure | kRepeatable},
    {"prim::zip(..., bool strict=False) -> Any", zip, kImpure | kRepeatable},
    {"prim::map(Any function, ...) -> Any", map, kImpure | kRepeatable},
    {"prim::filter(Any function, Any iterable) -> Any", filter, kImpure | kRepeatable},
    {"prim::reversed(Any sequence) -> Any", reverse, kImpure | kRepeatable},
};

}  // namespace
}  // namespace rl
