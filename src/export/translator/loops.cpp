#include "export/translator/loops.h"

#include <algorithm>

namespace rl::translation {
namespace {

// How often code may be repeated to unroll a loop that could stay one. The higher limit applies when the model fixes
// its settings, which is the last resort for finding static types.
constexpr int64_t kMostRepeats = 16;
constexpr int64_t kMostRepeatsAsLastResort = 512;
constexpr int kMostVariables = 1 << 20;

}  // namespace

Exits Loops::run(const Loop& loop, Value control, Values carried) {
  Context& context = parts_.context;
  if (!loop.is_for) control = parts_.dispatcher.truth_of(control);
  if (const auto* unknown = control.object_as<Residual>(); unknown && unknown->type.kind == Kind::Union) {
    const auto to_list = [&](const Value& option) { return parts_.dispatcher.apply("aten::list", {option}); };
    control = parts_.branches.split(control, to_list);
  }
  // Of the known iterables only a range can stay a loop, so the others' rounds are not counted.
  const int64_t rounds = control.kind() == Value::Kind::Range
                             ? static_cast<int64_t>(std::min<uint64_t>(control.as_range().size(), INT32_MAX))
                             : 1;
  const int64_t limit = context.model.fixes_settings ? kMostRepeatsAsLastResort : kMostRepeats;
  if (is_opaque(control) || (rounds > 1 && !context.point.in_prelude() && rounds * repeats_ > limit)) {
    return LoopWriter(parts_, loop).write(control, std::move(carried));
  }
  const int64_t outer_repeats = std::exchange(repeats_, repeats_ * std::max<int64_t>(rounds, 1));
  const size_t call_path = context.point.call_path;
  Exits exits = unroll(loop, std::move(control), std::move(carried));
  repeats_ = outer_repeats;
  context.point.call_path = call_path;
  for (Exit& exit : exits) {
    if (exit.kind == Op::Break) exit.kind = Op::Yield;
  }
  return exits;
}

Exits Loops::unroll(const Loop& loop, Value control, Values carried) {
  Builder& builder = parts_.context.builder;
  const size_t call_path = parts_.context.point.call_path;
  int64_t rounds_with_code = 0;
  Exits left;  // the paths that have left the loop
  Ref<Iterator> iterator;
  for (size_t round = 0;; ++round) {
    parts_.context.point.call_path = mix_hash(call_path, round);
    if (builder.variable_count() > kMostVariables || round > kMostVariables) {
      obstruct("this loop is too long to unroll");
    }
    Values parameters = carried;
    if (loop.is_for) {
      Value item;
      const Step step = advance(control, iterator, !left.empty(), item);
      if (step == Step::Raised) return left;
      if (step == Step::End) break;
      parameters.insert(parameters.begin(), std::move(item));
    } else if (control.is(false)) {
      break;
    } else if (is_opaque(control) || !left.empty() || rounds_with_code >= kMostRepeats) {
      // The remaining rounds of a While become a loop.
      std::ranges::move(LoopWriter(parts_, loop).write(control, std::move(carried)), std::back_inserter(left));
      return left;
    }
    const InsertionPoint start = builder.here();
    const int variables = builder.variable_count();
    Exits exits = loop.run_body(std::move(parameters));
    for (Exit& exit : exits) {
      if (exit.kind == Op::Continue) exit.kind = Op::Yield;
    }
    const std::optional<Values> next = parts_.joins.resume(start, exits, Op::Yield);
    std::ranges::move(exits, std::back_inserter(left));
    if (!next) return left;
    if (variables != builder.variable_count()) ++rounds_with_code;
    if (!loop.is_for) control = parts_.dispatcher.truth_of(next->front());
    carried.assign(next->begin() + (loop.is_for ? 0 : 1), next->end());
  }
  left.push_back({Op::Break, builder.here(), std::move(carried)});
  return left;
}

// Takes the next item, and makes the iterator first if there is none yet.
Loops::Step Loops::advance(const Value& iterable, Ref<Iterator>& iterator, bool may_have_left, Value& item) {
  try {
    try {
      if (!iterator) {
        iterators_.check_use(iterable);
        iterator = iterate(iterable);
      }
      if (may_have_left) iterators_.invalidate(iterable);
      return iterator->next(item) ? Step::Item : Step::End;
    } catch (const Error& error) {
      if (error.is_external()) throw;
      // A loop over None is common, in the unused case of an optional. Any other error is not worth translating.
      if (!iterable.is_none()) obstruct(error.message);
      parts_.branches.raise(error.type, error.message);
    }
  } catch (const DeadEnd&) {
    return Step::Raised;
  }
}

}  // namespace rl::translation
