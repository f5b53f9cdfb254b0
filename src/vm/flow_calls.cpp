// How the analysis (flow.h) follows calls, and finds those that only the host can make.
#include <algorithm>
#include <functional>

#include "runtime/complex_number.h"
#include "runtime/exceptions.h"
#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/packed_weights.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "runtime/typed_number.h"
#include "vm/copier.h"
#include "vm/flow.h"
#include "vm/history.h"
#include "vm/inspection.h"

namespace rl {
namespace {

// A model needs a few hundred of Python's functions. Far more means that a branch has led into some large library.
constexpr size_t kMostFunctions = 1500;
// Each new function adds this many steps to the budget per instruction, so that long code alone does not exhaust it.
constexpr int64_t kStepsPerInstruction = 32;
// Beyond this many visits of one function for one receiver, all further calls share a single visit.
constexpr size_t kMostVisits = 48;
// Deeper visits are queued, not run recursively, to bound the stack.
constexpr int kDeepestVisit = 24;
// Copies of copies are told apart up to this generation.
constexpr int kLastGeneration = 4;

}  // namespace

Flow::Set Flow::call(const Set& callees, const Call& arguments) {
  // A call with several possible callees is conditional, unless it is in a loop, which presumably calls each in turn.
  const auto is_callee = [&](Id id) { return id == kUnknown || !is_plain(id); };
  const bool is_choice = !here_.loop && std::ranges::count_if(callees, is_callee) > 1;
  const bool was_conditional = std::exchange(here_.is_conditional, here_.is_conditional || is_choice);
  Set results;
  for (const Id callee : callees) add(results, call_one(callee, arguments));
  here_.is_conditional = was_conditional;
  return results;
}

Flow::Set Flow::call_one(Id callee, const Call& arguments) {
  const RecursionGuard guard;
  const Origin& origin = origins_[callee];
  steps_left_ -= 1 + std::ssize(arguments.more) / kOriginsPerStep;
  if (steps_left_ <= 0) return {};
  if (callee == kSetting) return {kSetting};
  if (callee == kUnknown) return escape(arguments.all()), Set{kUnknown};
  if (origin.kind == Kind::Bound) {
    return origin.name ? call_builtin_method(origin.first, origin.name, arguments)
                       : call_one(origin.second, arguments.with_first({origin.first}));
  }
  if (origin.kind == Kind::Closure) {
    const Function& function = *origin.function;
    Sets captures;
    const size_t count =
        function.capture_count + std::ranges::count(function.parameters, true, &Parameter::has_default);
    for (size_t i = 0; i < count; ++i) captures.push_back(load(callee, static_cast<Id>(i)));
    const auto defaults = captures.begin() + static_cast<ptrdiff_t>(function.capture_count);
    std::optional<Sets> parameters = bind(function.parameters, {defaults, captures.end()}, arguments);
    if (!parameters) return {};
    parameters->insert(parameters->end(), captures.begin(), defaults);
    return call_function(function, std::move(*parameters));
  }
  auto* callable = origin.kind == Kind::Known ? origin.value.object_as<Callable>() : nullptr;
  if (!callable) return call_special(callee, "__call__", arguments).value_or(Set());
  if (const Operator* op = callable->as_operator()) return apply(*op, arguments);
  if (const auto* bound = origin.value.object_as<BoundMethod>()) {
    return call_one(known(bound->method), arguments.with_first({known(bound->receiver)}));
  }
  if (origin.value.object_as<Inspection>()) return call_inspection(origin.value, arguments);
  if (const Function* function = callable->definition()) {
    if (!defaults_.contains(callee)) {
      Sets defaults;
      for (const Value& fallback : current_defaults(*callable)) defaults.push_back({known(fallback)});
      defaults_[callee] = std::move(defaults);
    }
    std::optional<Sets> parameters = bind(function->parameters, defaults_[callee], arguments);
    return parameters ? call_function(*function, std::move(*parameters)) : Set();
  }
  if (const auto* refusal = origin.value.object_as<Refusal>()) return note_host_call(refusal->reason), Set();
  if (callable->has_instance({})) return construct(callee, arguments);
  if (const std::string reason = callable->host_reason(); !reason.empty()) return call_host(reason, arguments.all());
  return callable->name() == "__new__" ? allocate(arguments.at(0)) : call_one(kUnknown, arguments);
}

// Models f(*args, **kwargs), where `parts` is (f, args, kwargs). Positions are known up to the first starred argument
// of unknown length.
Flow::Set Flow::call_unpacked(const Call& parts) {
  Call arguments;
  bool is_placed = true;
  const auto spread = [&](const Set& sequences) {
    const int64_t length = sequences.empty() ? -1 : origins_[sequences[0]].length;
    const auto has_length = [&](Id id) { return origins_[id].length == length && load(id, kChanged).empty(); };
    const bool is_whole = is_placed && length >= 0 && std::ranges::all_of(sequences, has_length);
    int64_t count = is_whole ? length : is_placed && !sequences.empty() ? INT64_MAX : 0;
    for (const Id id : is_whole ? Set() : sequences) {
      const Origin& origin = origins_[id];
      count = std::min(count, origin.form == Form::Tuple ? std::max(origin.placed, origin.length) : 0);
    }
    for (int64_t i = 0; i < count; ++i) arguments.positional.push_back(item_of_each(sequences, i));
    is_placed = is_whole;
    for (const Id id : is_whole ? Set() : sequences) {
      add(arguments.more, count == 0 ? items_of({id}) : load(id, kUnknownKey));
      for (int64_t i = count; count > 0 && i < std::max(origins_[id].placed, origins_[id].length); ++i) {
        add(arguments.more, item_of_each({id}, i));
      }
    }
  };
  const Instruction* instruction = here_.instruction;
  const bool is_syntax = instruction && instruction->op == Op::Operator && instruction->inputs.size() == 3 &&
                         instruction->target->name() == "prim::CallUnpacked";
  if (is_syntax && here_.fillers.contains(instruction->inputs[1])) {
    for (const Instruction* filler : std::vector(here_.fillers[instruction->inputs[1]])) {
      const Set values = here_.visit->registers[filler->inputs.back()];
      if (filler->target->name() == "aten::extend") {
        spread(values);
      } else if (is_placed) {
        arguments.positional.push_back(values);
      } else {
        add(arguments.more, values);
      }
    }
  } else {
    spread(parts.at(1));
  }
  for (const Id dict : parts.at(2)) {
    if (!is_container(dict)) continue;
    for (const Id key : keys_of(dict)) {
      if (is_exact_key(key) && origins_[key].value.is_str()) {
        arguments.named.push_back({Symbol(origins_[key].value.as_str()), item_at(dict, {key}), false});
      } else {
        add(arguments.more_named, origins_[dict].kind == Kind::Container ? load(dict, kUnknownKey) : values_of(dict));
      }
    }
  }
  return call(parts.at(0), arguments);
}

// Nothing if the arguments cannot fit.
std::optional<Flow::Sets> Flow::bind(std::span<const Parameter> parameters, const Sets& defaults,
                                     const Call& arguments) {
  using Role = Parameter::Kind;
  Sets values;
  size_t taken = 0;
  auto fallback = defaults.begin();
  std::vector<Call::Named> named = arguments.named;
  const size_t tag = reinterpret_cast<uintptr_t>(parameters.data()) >> 3;
  for (const Parameter& parameter : parameters) {
    Set& value = values.emplace_back();
    const bool is_placed = parameter.kind == Role::PositionalOnly || parameter.kind == Role::Normal;
    if (parameter.kind == Role::Rest) {
      const Sets rest(arguments.positional.begin() + static_cast<ptrdiff_t>(taken), arguments.positional.end());
      taken += rest.size();
      value = {arguments.more.empty() ? make_sequence(Form::Tuple, rest, tag) : make_rest(rest, arguments.more, tag)};
    } else if (parameter.kind == Role::Keywords) {
      value = {make_container(Form::Dict, {}, tag)};
      for (const Call::Named& entry : std::exchange(named, {})) put(value[0], {known(entry.name.text())}, entry.values);
      if (!arguments.more_named.empty()) put(value[0], {kUnknown}, arguments.more_named);
    } else if (is_placed && taken < arguments.positional.size()) {
      value = arguments.positional[taken++];
    } else {
      bool is_given = false;
      if (is_placed) value = arguments.more;
      if (parameter.kind != Role::PositionalOnly) {
        add(value, arguments.more_named);
        std::erase_if(named, [&](const Call::Named& entry) {
          if (entry.name != parameter.name) return false;
          is_given |= entry.is_sure;
          return add(value, entry.values), true;
        });
      }
      if (parameter.has_default && !is_given && fallback != defaults.end()) add(value, *fallback);
    }
    if (value.empty()) return std::nullopt;
    if (parameter.has_default && fallback != defaults.end()) ++fallback;
  }
  if (taken < arguments.positional.size() || std::ranges::any_of(named, &Call::Named::is_sure)) return std::nullopt;
  return values;
}

Flow::Visit& Flow::visit_for(const Function& function, const Sets& parameters, int generation) {
  std::vector<Visit*>& own = visits_by_place_[{here_.visit->index, here_.instruction}];
  if (const auto known = visits_by_arguments_.find({&function, parameters}); known != visits_by_arguments_.end()) {
    if (std::ranges::count(own, known->second) == 0) known->second->own_key.clear();
    return *known->second;
  }
  // The arguments of this very call have grown. A new visit would make new origins, which may make them grow again.
  for (Visit* earlier : own) {
    const auto includes = [](const Set& now, const Set& before) { return std::ranges::includes(now, before); };
    if (earlier->function != &function || !std::ranges::equal(parameters, earlier->own_key, includes)) continue;
    visits_by_arguments_.erase({&function, std::exchange(earlier->own_key, parameters)});
    return *(visits_by_arguments_[{&function, parameters}] = earlier);
  }
  const bool has_receiver = !parameters.empty() && parameters[0].size() == 1 &&
                            origins_[parameters[0][0]].kind == Kind::Known &&
                            origins_[parameters[0][0]].value.is_object();
  const Id receiver = has_receiver ? parameters[0][0] : kUnknown;
  // In one visit of __getattribute__ for all names, each attribute would have the values of all.
  const bool is_apart = function.name == "__getattribute__" || (generation > 0 && generation <= kLastGeneration);
  const bool is_shared = !is_apart && ++visit_counts_[{&function, receiver}] > kMostVisits;
  // The key of the shared visit starts with an empty set, which no real list of arguments has.
  Visit*& visit = visits_by_arguments_[{&function, is_shared ? Sets{{}, {receiver}} : parameters}];
  if (visit) return *visit;
  visit = &visits_.emplace_back(visits_.size(), &function, kUnknown, here_.visit,
                                here_.instruction ? here_.instruction->site : nullptr, Sets(function.types.size()));
  visit->generation = generation;
  if (!is_shared) own.emplace_back(visit)->own_key = parameters;
  return *visit;
}

Flow::Set Flow::call_function(const Function& function, Sets parameters) {
  const int generation = std::exchange(here_.generation, 0);
  for (const Set& values : parameters) steps_left_ -= std::ssize(values) / kOriginsPerStep;
  const bool needs_history = here_.visit->needs_history && !here_.is_in_fallback;
  if (!functions_.contains(&function)) {
    // What the caller does with a result has run in Python, if at all.
    const bool is_of_result = !parameters.empty() && std::ranges::includes(results_, parameters[0]);
    if (needs_history && !is_of_result && !closures_.contains(&function) && !function.site->source->library &&
        !has_run(function)) {
      return call_host(format("{} {}", function.name, kHasNotRun));
    }
    if (linked_functions_ >= kMostFunctions / share_) {
      if (!reach_.too_large) reach_.too_large = stack();
      return steps_left_ = 0, Set();
    }
    functions_.insert(&function);
    reach_.called.insert(Reach::key_of(function));
    bool is_linked = false;
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      is_linked |= instruction.op == Op::GetGlobal;
      steps_left_ += kStepsPerInstruction / share_;
    });
    linked_functions_ += is_linked;
  }
  const size_t visits = visits_.size();
  Visit& visit = visit_for(function, parameters, generation);
  const bool is_new = visits_.size() > visits;
  if (is_new) visit.needs_history = needs_history;
  bool has_grown = false;
  for (size_t i = 0; i < parameters.size(); ++i) {
    has_grown |= grow(function.body.parameters[i], visit, parameters[i]);
  }
  if (is_new && depth_ < kDeepestVisit) {
    run_visit(visit);
  } else if (is_new || has_grown) {
    enqueue(visit);
  }
  here_.visit->callees.insert(visit.index);
  if (!here_.is_conditional) here_.visit->sure_callees.push_back(&visit);
  return load(visit.result);
}

Flow::Set Flow::call_host(const std::string& reason, const Set& arguments) {
  if (options_.has_host) return call_one(kUnknown, {{arguments}});
  note_host_call(reason);
  return {};
}

void Flow::note_host_call(const std::string& reason) {
  if (!is_for_root_) return;
  if (!here_.visit->host_call) here_.visit->host_call = {reason, stack()};
  if (!here_.is_conditional && !here_.visit->sure_host_call) here_.visit->sure_host_call = {reason, stack()};
  const Site* site = here_.instruction ? here_.instruction->site.get() : nullptr;
  if (noted_.emplace(site, reason).second) reach_.host_calls.push_back({reason, stack()});
}

CallStack Flow::stack() const {
  constexpr size_t kDeepestReport = 40;
  CallStack sites;
  if (here_.instruction) sites.push_back(here_.instruction->site);
  for (const Visit* visit = here_.visit; visit; visit = visit->caller) {
    if (visit->call_site) sites.push_back(visit->call_site);
  }
  if (sites.size() > kDeepestReport) sites.erase(sites.begin() + 1, sites.end() - kDeepestReport + 1);
  return sites;
}

// The first host call in the visit or in its callees, breadth first.
std::optional<Reach::HostCall> Flow::host_call_in(const Visit& start) const {
  std::unordered_set<size_t> seen{start.index};
  for (std::deque<size_t> pending{start.index}; !pending.empty(); pending.pop_front()) {
    const Visit& visit = visits_[pending.front()];
    if (visit.host_call) return visit.host_call;
    std::ranges::copy_if(visit.callees, std::back_inserter(pending),
                         [&](size_t callee) { return seen.insert(callee).second; });
  }
  return std::nullopt;
}

std::optional<Reach::HostCall> Flow::unavoidable_in(const Visit& entry) const {
  std::vector<const Visit*> sure{&entry};
  std::unordered_set<const Visit*> seen{&entry};
  for (size_t i = 0; i < sure.size(); ++i) {
    const Visit& visit = *sure[i];
    if (visit.sure_host_call) return visit.sure_host_call;
    std::ranges::copy_if(visit.sure_callees, std::back_inserter(sure),
                         [&](const Visit* callee) { return seen.insert(callee).second; });
  }
  // A function that never returns may have a host call in every branch, though none of them is unconditional.
  for (const Visit* visit : sure) {
    std::optional<Reach::HostCall> found =
        visit->result.set.empty() && !reach_.too_large ? host_call_in(*visit) : std::nullopt;
    if (found) return found;
  }
  return std::nullopt;
}

}  // namespace rl
