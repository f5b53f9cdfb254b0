#include "archive/save.h"

#include <bit>
#include <unordered_set>

#include "archive/code.h"
#include "archive/program.h"
#include "export/snapshot.h"
#include "runtime/protocol.h"
#include "vm/copier.h"

namespace rl {
namespace {

// A function is saved as the forward of a module with nothing else in it.
Value module_around(const Value& program) {
  const auto* bound = program.object_as<BoundMethod>();
  auto* original = (bound ? Value(bound->method) : program).object_as<ScriptFunction>();
  if (!original || !original->definition() || (bound && original->definition()->parameters.empty())) {
    fail_as(kTypeError, "save takes a compiled module, or a function that is compiled from source, not {}",
            repr(program));
  }
  Function forward = *original->definition();
  if (bound) {
    Vars& parameters = forward.body.parameters;
    forward.body.instructions.insert(
        forward.body.instructions.begin(),
        {.op = Op::Constant, .outputs = {parameters[0]}, .site = forward.site, .constant = bound->receiver});
    parameters[0] = forward.add_var();
    forward.is_method = true;
  } else {
    forward = with_unused_receiver(std::move(forward));
  }
  const auto method = make_ref<ScriptFunction>(std::move(forward), current_defaults(*original), true);
  const auto type = make_ref<Class>("PlaceholderModule");
  type->declared = {type->name(), true, {}, {Symbol("forward")}};
  type->methods[Symbol("forward")] = type->methods[Symbol("__call__")] = method;
  const auto module = make_ref<Instance>(type);
  module->store(Symbol("training"), true);
  return module;
}

bool comes_from(const Value& value, const ArchiveSource& source, std::unordered_set<const RefCounted*>& seen) {
  if (!value.identity() || !seen.insert(value.identity()).second) return true;
  const RecursionGuard guard;
  const auto does = [&](const Value& part) { return comes_from(part, source, seen); };
  if (value.is_sequence()) return std::ranges::all_of(value.items(), does);
  if (value.is_dict()) return std::ranges::all_of(value.as_dict().entries(), does, &Dict::Entry::second);
  if (!value.is_object()) return true;
  const auto* instance = value.object_as<Instance>();
  if (!instance) return type_name(value).starts_with("__torch__.");
  return instance->own_class().source.get() == &source &&
         std::ranges::all_of(instance->attributes(), does, [](const auto& attribute) { return attribute.second; });
}

// A module that was loaded whole keeps its source, and the version that gives that its meaning.
std::optional<ScriptBundle> as_loaded(const Value& module) {
  const auto* instance = module.object_as<Instance>();
  const ArchiveSource* source = instance ? instance->own_class().source.get() : nullptr;
  if (std::unordered_set<const RefCounted*> seen; !source || !comes_from(module, *source, seen)) return std::nullopt;
  // Versions 1 to 3 mean the same, but only from 3 on are containers tagged.
  ScriptBundle bundle{std::max(source->version, 3), {}, source->constants, module};
  for (const Ref<const Source>& file : source->files) {
    const bool has_header = file->text.starts_with("op_version_set");
    bundle.files[file->name] = file->text.substr(has_header ? file->text.find('\n') + 1 : 0);
  }
  return bundle;
}

[[noreturn]] void refuse(const Reach::HostCall& call) {
  if (call.reason.ends_with(kHasNotRun)) {
    throw Error(kUnsupported,
                format("this program leads into too much of Python's code, so only what has run can be saved, and {}: "
                       "call the compiled program with each kind of argument that it will get, and then save it",
                       call.reason),
                call.stack);
  }
  throw Error(kUnsupported, format("a program that calls Python cannot be saved: {}", call.reason), call.stack);
}

[[noreturn]] void refuse_as_too_large(const CallStack& stack) {
  throw Error(kUnsupported, "this program cannot be saved, since this call leads into too much of Python's code",
              stack);
}

// Raises if the saved program could never finish. Otherwise gives the first call of the host that it may come to, apart
// from those in the framework's own code.
std::optional<Obstacle> check_host_calls(const Value& module, bool is_portable, bool& is_too_large) {
  Reach reach = find_reach(module, {.fixes_settings = true, .only_root = true});
  is_too_large = reach.too_large.has_value();
  if (is_too_large) reach = find_reach(module, {.fixes_settings = true, .only_root = true, .only_what_has_run = true});
  if (reach.unavoidable) refuse(*reach.unavoidable);
  std::optional<Obstacle> first;
  for (const Reach::HostCall& call : reach.host_calls) {
    if (is_ignored_function(call.reason) || (is_portable && call.reason == kWholeProcess)) refuse(call);
    if (!first && !call.stack.empty() && !call.stack[0]->source->library) first = {call.reason, call.stack[0], true};
  }
  if (reach.too_large) refuse_as_too_large(*reach.too_large);
  return first;
}

// A branch that only a change of some attribute would take is left out if it is too large to follow.
Reach reach_of(const Value& module, bool is_too_large) {
  Reach reach = is_too_large ? Reach() : find_reach(module, {});
  if (is_too_large || reach.too_large) {
    reach = find_reach(module, {.fixes_settings = true, .only_what_has_run = is_too_large});
  }
  if (reach.too_large) refuse_as_too_large(*reach.too_large);
  return reach;
}

}  // namespace

std::string describe(const Obstacle& obstacle) {
  return obstacle.reason + (obstacle.site ? "\n" + obstacle.site->excerpt() : "");
}

SavedArchive::SavedArchive(const Value& program, const SchemaSource& schemas) {
  const std::optional<Outline> outline = program.is_object() ? program.as_object().outline() : std::nullopt;
  const Value module = outline && outline->is_module ? program : module_around(program);
  try {
    std::optional<ScriptBundle> loaded = as_loaded(module);
    bundle_ = loaded ? std::move(*loaded) : make_portable(module, schemas);
  } catch (const Obstacle& found) {
    if (found.is_host_call) refuse({found.reason, found.site ? CallStack{found.site} : CallStack()});
    obstacle = found;
    bundle_ = make_notice(format("this model needs Rushlight, since {}: open it with rushlight.load", found.reason));
  }
  bool is_too_large = false;
  if (obstacle || bundle_.meets_host) left_out = check_host_calls(module, !obstacle, is_too_large);
  if (bundle_.is_exact) return;
  own_program_ = encode_program(take_snapshot(module, reach_of(module, is_too_large)));
  check_program(own_program_);
}

void SavedArchive::write(Sink& sink, const std::map<std::string, std::string>& extra_files) const {
  // PyTorch looks for the storages of each of its two pickles in a folder of their own. Ours uses both.
  StorageTable storages;
  const Pickler data(bundle_.root, storages);
  const Pickler constants(Value::tuple(bundle_.constants), storages);
  const Pickler program(own_program_, storages);
  storages.lay_out();

  ZipWriter zip(sink, "archive");
  zip.add("data.pkl", data.finish());
  zip.add("constants.pkl", constants.finish());
  const std::set<size_t> constant_keys = constants.keys();
  const std::set<size_t> data_keys = data.keys();
  for (size_t key = 0; key < storages.records.size(); ++key) {
    if (constant_keys.contains(key)) zip.add(format("constants/{}", key), storages.records[key]);
    if (data_keys.contains(key) || !constant_keys.contains(key)) zip.add(format("data/{}", key), storages.records[key]);
  }
  for (const auto& [name, source] : bundle_.files) zip.add(name, source, true);
  for (const auto& [name, contents] : extra_files) zip.add("extra/" + name, contents);
  if (!own_program_.is_none()) {
    zip.add(kProgramRecord, program.finish(), true);
    zip.add(kProgramVersionRecord, format("{}\n", kProgramVersion));
  }
  zip.add("byteorder", std::endian::native == std::endian::big ? "big" : "little");
  zip.add(bundle_.version < 6 ? "version" : ".data/version", format("{}\n", bundle_.version));
  zip.finish();
}

}  // namespace rl
