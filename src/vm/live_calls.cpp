// An argument or an attribute whose value, or whose sizes, are new in each call is *live*, and carries a mark. An
// operator that meets a mark is a live call, which each replay makes again. Its result is live too, unless it has the
// outline that it had in the call before. It is then *settled*: a replay only checks it, and all that follows is
// planned once.
//
//   q, k = project(x)                  a launch
//   end = start + 1                    live, as `start` is
//   cache[:, start:end] = k            a live call
//   seen = attend(q, cache[:, :end])   two live calls, and the second's result is settled
//   return x + mix(seen)               a launch
//
// Any other look at a live value spoils the record. The graph is flushed around each live call here, so that no node
// can be on the wrong side. A replay joins neighbouring ones into one graph.
#include "vm/live_calls.h"

#include <ranges>

#include "runtime/host_containers.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using Form = Replay::Form;

constexpr int kMostDepth = 4;
constexpr size_t kMostItems = 64;
// It would be stored for the live call's sake, and may be a decoded weight.
constexpr int64_t kLargestOperand = 1 << 16;
// A replay holds the results of all its launches at once.
constexpr int64_t kMostBytes = 16 << 20;
// With fewer, the interpreter is as quick, and fuses more.
constexpr int64_t kNodesPerLiveCall = 4;

bool has_leaves(const Value& value) {
  return value.is_tuple() && value.items().size() <= kMostItems && flavor_of(value) == Flavor::Plain;
}

std::vector<Value> items_within(const Value& value) {
  if (value.kind() == Value::Kind::Slice) return {value.as_slice().start, value.as_slice().stop, value.as_slice().step};
  const bool is_own = value.is_tuple() || (value.is_list() && !host_container(value) && !DictView::of(value));
  return is_own && value.items().size() <= kMostItems ? value.items() : std::vector<Value>();
}

// A list, a tuple or a slice like this one, with its form, which as yet has no items.
Form form_like(const Value& value) {
  if (!value.is_tuple()) return {value.is_list() ? Form::Kind::List : Form::Kind::Slice};
  return {.kind = Form::Kind::Tuple, .value = value.as_tuple().type, .flavor = flavor_of(value)};
}

bool mentions_tensor(const Type& type) {
  return type.kind == Type::Kind::Tensor || std::ranges::any_of(type.items, mentions_tensor);
}

bool gives_numbers(const Type& type) {
  return (type.kind >= Type::Kind::Bool && type.kind <= Type::Kind::Scalar) ||
         (!type.items.empty() && std::ranges::all_of(type.items, gives_numbers));
}

void for_each_slot(const Form& form, const std::function<void(int)>& visit) {
  if (form.kind == Form::Kind::Again || form.kind == Form::Kind::Live) visit(form.slot);
  for (const Form& item : form.items) for_each_slot(item, visit);
}

}  // namespace

void for_each_leaf(std::span<const Value> arguments, const std::function<void(const Value&)>& visit) {
  guard_stack();
  for (const Value& value : arguments) has_leaves(value) ? for_each_leaf(value.items(), visit) : visit(value);
}

Form LiveCalls::make_live(Value& value) {
  const Value plain = value.unmarked();
  Form form{.kind = Form::Kind::Live, .value = plain.is_tensor() ? Value() : plain, .slot = replay_.slot_count++};
  if (plain.is_tensor() && can_be_live(plain)) {
    Storage& storage = plain.as_tensor().storage();
    held_.emplace_back(&storage);
    if (memory_places_.contains(&storage)) live_views_.push_back(form.slot);
    if (!is_under_old_tensor(storage) && !memory_places_.contains(&storage)) varying_.insert(&storage);
  }
  value = plain.marked();
  is_spoiled_ |= !value.mark() || !can_be_live(plain);
  marks_.try_emplace(value.mark(), form.slot);
  return form;
}

Form LiveCalls::argument_form(Value& value, std::vector<bool>::const_iterator& changes) {
  if (!has_leaves(value)) return *changes++ ? make_live(value) : incoming(value, 0);
  Form form = form_like(value);
  std::vector<Value> items = value.items();
  const size_t marks = marks_.size();
  for (Value& item : items) form.items.push_back(argument_form(item, changes));
  if (marks_.size() > marks) value = build_like(form, std::move(items));
  return form;
}

void LiveCalls::take_arguments(std::span<Value> arguments, const std::vector<bool>& changes) {
  auto next = changes.begin();
  for (Value& argument : arguments) replay_.arguments.push_back(argument_form(argument, next));
}

bool LiveCalls::holds_live(const Value& value, int depth) const {
  const auto holds = [&](const Value& item) { return holds_live(item, depth + 1); };
  return is_live(value) || (depth < kMostDepth && std::ranges::any_of(items_within(value), holds));
}

// Names the tensor by its place, so that it matters not which object stands for it.
Form LiveCalls::placed_form(const Value& tensor) {
  if (!tensor.is_plain_tensor()) return is_spoiled_ = true, Form();
  const Tensor x = tensor.as_tensor();
  is_spoiled_ |= x.impl() != tensor.identity() || x.is_number() || x.device() != Device::Cpu ||
                 (x.impl()->history && x.impl()->history->latest);
  replay_.operands.push_back({memory_of(x.storage()), x.sizes(), x.impl()->map});
  return {.kind = Form::Kind::Operand, .view = static_cast<int>(replay_.operands.size()) - 1};
}

Form LiveCalls::operand_form(Value& value, int depth) {
  if (const auto mark = marks_.find(value.mark()); mark != marks_.end()) {
    value = value.unmarked();
    return {.kind = Form::Kind::Again, .slot = mark->second};
  }
  if (value.is_tensor()) {
    const Storage& storage = value.as_stored_tensor().storage();
    is_spoiled_ |= storage.pending_in && storage.count > kLargestOperand;
    return placed_form(value);
  }
  if (value.is_immutable() && !holds_live(value, 0)) return {.value = value};
  std::vector<Value> items = items_within(value);
  if (items.empty() || depth == kMostDepth) return is_spoiled_ = true, Form();
  Form form = form_like(value);
  for (Value& item : items) form.items.push_back(operand_form(item, depth + 1));
  value = build_like(form, std::move(items));
  return form;
}

Form LiveCalls::result_form(Value& part, bool is_settled) {
  if (outline_of(part) == 0) {
    is_spoiled_ |= !part.is_immutable();
    return {.value = part};
  }
  if (!is_settled) return make_live(part);
  if (!part.is_tensor()) return {.value = part};
  const Storage& storage = part.as_stored_tensor().storage();
  if (!memory_places_.contains(&storage) && !is_under_old_tensor(storage)) varying_.insert(&storage);
  return placed_form(part);
}

void LiveCalls::note_write(const Value& value) {
  for (const Value& part : parts_of(value)) {
    if (!part.is_tensor()) continue;
    Storage& storage = part.as_stored_tensor().storage();
    has_written_ = true;
    if (memory_places_.contains(&storage)) replay_.memories[memory_of(storage)].is_written = true;
  }
}

void LiveCalls::note_live_run(const Job& job, Device device, std::span<Storage* const> slots, bool has_checks) {
  is_spoiled_ |= has_checks || device != Device::Cpu;
  for (const NodeId id : job.graph.writes) {
    const auto place = memory_places_.find(slots[job.graph[job.graph.start_of_chain(id)].input().slot]);
    if (place != memory_places_.end()) replay_.memories[place->second].is_written = true;
    has_written_ = true;
  }
}

Value LiveCalls::call_live(const Operator& op, Arguments arguments, bool makes_tensors, size_t operation) try {
  Recorder& recorder = Recorder::current();
  // A replay that gives up could not take back a change to a tensor's shape.
  is_spoiled_ |= op.has(kChangesMetadata) || std::ranges::count(arguments.keywords, Symbol("out")) > 0;
  Replay::LiveCall call{.op = &op, .keywords = {arguments.keywords.begin(), arguments.keywords.end()}};
  std::vector<Value> values(arguments.values.begin(), arguments.values.end());
  const size_t operands = replay_.operands.size();
  for (Value& value : values) call.arguments.push_back(operand_form(value, 0));
  if (is_spoiled_) return spoil(), op.call(arguments);
  const bool flushes = makes_tensors || replay_.operands.size() > operands;
  if (flushes) recorder.flush();
  if (op.is_in_place() || op.has(kWritesFirst)) note_write(values[0]);
  call.launches_before = replay_.launches.size();

  const NodeId nodes = recorder.builder.graph.size();
  const size_t seeds = replay_.seeds.size();
  is_in_live_call_ = true;
  Value result = op.call({values, arguments.keywords});
  if (flushes) recorder.flush();
  is_in_live_call_ = false;
  is_spoiled_ |= recorder.builder.graph.size() != nodes || replay_.seeds.size() != seeds;

  const std::span<const Value> given = parts_of(result);
  const bool is_whole = given.data() == &result;
  std::vector<Value> parts(given.begin(), given.end());
  std::vector<Form> forms;
  for (Value& part : parts) forms.push_back(result_form(part, survey_->agrees(operation, forms.size(), part)));
  call.result = is_whole ? forms[0] : form_like(result);
  if (!is_whole) call.result.items = std::move(forms);
  result = is_whole ? parts[0] : build_like(call.result, std::move(parts));
  replay_.live_calls.push_back(std::move(call));
  return result;
} catch (...) {
  spoil();
  throw;
}

Value LiveCalls::call(const Operator& op, Arguments arguments, bool is_only_read) {
  if (!survey_) return Calculator::call(op, arguments, is_only_read);
  if (is_spoiled_) spoil();
  const size_t operation = operations_++;
  const auto holds = [&](const Value& value) { return holds_live(value, 0); };
  if (is_spoiled_ || op.has(kHoldsArguments) || std::ranges::none_of(arguments.values, holds)) {
    return op.call(arguments);
  }
  const std::span<const Value> positional = arguments.values.first(arguments.positional_count());
  std::vector<Type> types;
  std::ranges::transform(positional, std::back_inserter(types), Type::of);
  const Operator::Summary summary = op.summarize(types);
  const bool is_arithmetic = summary.pure && std::ranges::all_of(arguments.values, &Value::is_number);
  // What only handles containers, as `append` does, passes the marks on.
  if (!is_arithmetic && !mentions_tensor(summary.result) && !arguments.values[0].is_tensor()) return op.call(arguments);
  return call_live(op, arguments, !gives_numbers(summary.result), operation);
}

void LiveCalls::on_look(const Value& number) {
  if (!survey_) return Calculator::on_look(number);
  is_spoiled_ |= is_live(number);
}

void LiveCalls::finish_live_calls() {
  std::vector<Replay::LiveCall>& calls = replay_.live_calls;
  std::vector<bool> is_wanted(replay_.slot_count);
  const auto want = [&](int slot) { is_wanted[slot] = true; };
  for_each_slot(replay_.result, want);
  const auto is_live_number = [](const auto& read) {
    return read.form.kind == Form::Kind::Live && !read.form.value.is_none();
  };
  bool reads_number = std::ranges::any_of(replay_.answers, is_live_number);
  bool stores = !replay_.stores.empty();
  for (const Replay::Store& store : replay_.stores) for_each_slot(store.form, want);
  for (const Replay::Holder& holder : replay_.holders) {
    reads_number |= std::ranges::any_of(holder.reads, is_live_number);
    stores |= !holder.stores.empty();
    for (const Replay::Attribute& store : holder.stores) for_each_slot(store.form, want);
  }
  replay_.may_count = reads_number && stores;
  // Views that may yet be given a history must share it.
  is_spoiled_ |=
      replay_.mode.grad_mode.is_enabled && std::ranges::any_of(live_views_, [&](int slot) { return is_wanted[slot]; });
  for (Replay::LiveCall& call : std::views::reverse(calls)) {
    const auto release = [&](int slot) {
      if (!is_wanted[slot]) call.released.push_back(slot);
      want(slot);
    };
    for_each_slot(call.result, release);
    for (const Form& argument : call.arguments) for_each_slot(argument, release);
  }
  int64_t bytes = 0;
  for (const Replay::Launch& launch : replay_.launches) {
    is_spoiled_ |= launch.device != Device::Cpu;
    for (const NodeId output : launch.graph.outputs) bytes += launch.graph[output].bytes();
  }
  is_spoiled_ |= bytes > kMostBytes || replay_.node_count < kNodesPerLiveCall * std::ssize(calls);
}

}  // namespace rl
