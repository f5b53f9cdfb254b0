// The two primitives that `deepcopy` is written with. They do ordinary things, but the analysis treats them in its own
// way, so that each part of a copy has only what the same part of the original has. Otherwise in
//
//   other = copy.deepcopy(config)
//
// every attribute of `other`, and `other` itself, might be any of the values in `config`.
//
// `call_apart(f, x, rest)` calls f(x, *rest), and is analysed for each origin of x by itself. `memorize(memo, key,
// value)` is a store that the analysis leaves out: whoever finds the copy there would have made the same origin anyway.
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "vm/flow.h"

namespace rl {
namespace {

Value call_first(const Value& function, const Value& first, std::span<const Value> rest) {
  std::vector<Value> values{first};
  values.insert(values.end(), rest.begin(), rest.end());
  return call(function, {values});
}

Value memorize(const Value& memo, const Value& key, const Value& value) {
  Value operands[] = {memo, key, value};
  find_operator("aten::_set_item").call({operands});
  return {};
}

const bool are_registered = [] {
  using Given = const Value* const*;
  constexpr Traits kTraits = kImpure | kNoGradient | kRepeatable | kNeedsRunTime;
  register_operator({"prim::call_apart(Any function, Any first, tuple rest) -> Any", nullptr,
                     [](auto, Given given, auto) { return call_first(*given[0], *given[1], given[2]->items()); }, 3,
                     kTraits});
  register_operator({"prim::memorize(Any memo, Any key, Any value) -> NoneType", nullptr,
                     [](auto, Given given, auto) { return memorize(*given[0], *given[1], *given[2]); }, 3, kTraits});
  return true;
}();

}  // namespace

Flow::Set Flow::call_apart(const Set& functions, const Call& arguments) {
  const Set rest = arguments.at(1);
  Call each{Sets(1)};
  const int64_t count = rest.size() == 1 ? origins_[rest[0]].length : -1;
  for (int64_t i = 0; i < count; ++i) each.positional.push_back(item_of_each(rest, i));
  if (count < 0) each.more = items_of(rest);
  const Set firsts = arguments.at(0);
  const bool was_conditional = std::exchange(here_.is_conditional, here_.is_conditional || firsts.size() > 1);
  Set results;
  for (const Id first : firsts) {
    each.positional[0] = {first};
    const Id subject = origins_[first].kind == Kind::Table ? origins_[first].first : first;
    here_.generation = std::max(origins_[subject].generation + 1, here_.visit->generation);
    add(results, call(functions, each));
  }
  here_.generation = 0;
  here_.is_conditional = was_conditional;
  return results;
}

}  // namespace rl
