#include "archive/report.h"

#include <unordered_set>

#include "archive/gaps.h"
#include "ir/function.h"
#include "runtime/complex.h"
#include "runtime/custom_operators.h"
#include "runtime/protocol.h"
#include "vm/instance.h"

namespace rl {
namespace {

using Lines = std::vector<std::string>;
using Role = Outline::Role;

std::string shape_of(const Tensor& tensor) { return format("{} {}", dtype_of(tensor), outline_of(tensor).sizes()); }

// A named tuple goes by its name, as it does in the source.
std::string annotation_of(Type type) {
  const auto rename = [](const auto& self, Type& part) -> void {
    if (part.kind == Type::Kind::Tuple && !part.name.empty()) part = {Type::Kind::Class, {}, part.name};
    for (Type& item : part.items) self(self, item);
  };
  rename(rename, type);
  return to_annotation(type);
}

// The repr of an object, or of a container that may hold one, could run the archive's code.
std::string default_of(const Value& value) {
  if (value.is_tensor()) return format("<{}>", shape_of(value.as_stored_tensor()));
  const bool is_flat = value.is_sequence() && std::ranges::none_of(value.items(), &Value::identity);
  return is_flat || value.is_str() || !value.identity() ? repr(value) : "...";
}

std::string signature_of(Symbol name, Callable& method) {
  const Function* function = method.definition();
  if (!function || function->parameters.empty()) return format("{}(...)", name);
  std::span<const Value> defaults = method.default_values();
  Lines parts;
  bool only_by_name = false;
  for (const Parameter& parameter : std::span(function->parameters).subspan(1)) {
    const bool is_rest = parameter.kind == Parameter::Kind::Rest;
    if (parameter.kind == Parameter::Kind::KeywordOnly && !only_by_name) parts.emplace_back("*");
    only_by_name |= is_rest || parameter.kind == Parameter::Kind::KeywordOnly;
    std::string part = (is_rest                                       ? "*"
                        : parameter.kind == Parameter::Kind::Keywords ? "**"
                                                                      : "") +
                       parameter.name.text();
    if (parameter.type.kind != Type::Kind::Any) part += ": " + annotation_of(parameter.type);
    if (parameter.has_default && !defaults.empty()) {
      part += " = " + default_of(defaults[0]);
      defaults = defaults.subspan(1);
    }
    parts.push_back(std::move(part));
  }
  const bool has_result = function->result.kind != Type::Kind::Any;
  return format("{}({}){}", name, join(parts), has_result ? " -> " + annotation_of(function->result) : "");
}

Value record(std::initializer_list<std::pair<const char*, Value>> fields) {
  Value dict = Value::dict();
  for (const auto& [name, value] : fields) dict.as_dict().set(name, value);
  return dict;
}

Value methods_of(const Class& type) {
  std::vector<Value> methods;
  for (const Symbol& name : type.declared.methods) {
    if (const Ref<Callable> method = type.method(name)) {
      methods.push_back(record({{"name", name.text()}, {"signature", signature_of(name, *method)}}));
    }
  }
  return Value::list(std::move(methods));
}

// The weights of a module tree, named as in a state dict. One that is shared is listed once.
class Weights {
 public:
  Weights(const Instance& root, Role role) : role_(role) { visit(root, ""); }

  std::vector<Value> found;

 private:
  void visit(const Instance& module, const std::string& path) {
    if (!seen_.insert(&module).second) return;
    const RecursionGuard guard;
    const std::vector<std::pair<Symbol, Value>> held = module.attributes();
    for (const Outline::Member& member : module.own_class().declared.members) {
      const std::string name = path + member.name.text();
      const auto entry = std::ranges::find(held, member.name, &std::pair<Symbol, Value>::first);
      if (entry == held.end()) {
        if (member.role == role_) found.push_back(record({{"name", name}, {"note", "set by __setstate__"}}));
      } else if (const auto* child = entry->second.object_as<Instance>()) {
        if (child->own_class().declared.is_module) visit(*child, name + ".");
      } else if (member.role == role_ && !entry->second.is_none()) {
        add(name, entry->second);
      }
    }
  }

  void add(const std::string& name, const Value& weight) {
    if (!weight.is_tensor()) return found.push_back(record({{"name", name}, {"note", "not supported"}}));
    if (!seen_.insert(weight.identity()).second) return;
    const Tensor tensor = weight.as_stored_tensor();
    const Dims sizes = outline_of(tensor).sizes();
    const Value shape = Value::list({sizes.begin(), sizes.end()});
    found.push_back(record({{"name", name}, {"dtype", std::string(to_text(dtype_of(tensor)))}, {"shape", shape}}));
  }

  Role role_;
  std::unordered_set<const RefCounted*> seen_;
};

Value gaps_of(const Value& root) {
  std::set<std::tuple<std::string, int, std::string>> by_place;
  for (const auto& [reason, site] : find_gaps(root)) by_place.emplace(site->source->name, site->line(), reason);
  std::vector<Value> gaps;
  for (const auto& [file, line, reason] : by_place) {
    gaps.push_back(record({{"file", file}, {"line", line}, {"reason", reason}}));
  }
  return Value::list(std::move(gaps));
}

Value custom_operators_of(const Value& root) {
  std::vector<Value> operators;
  for (const auto& [name, site] : find_custom_operators(root)) {
    const bool is_registered = !custom_overloads(name).empty();
    operators.push_back(
        record({{"name", name}, {"file", site->source->name}, {"line", site->line()}, {"registered", is_registered}}));
  }
  return Value::list(std::move(operators));
}

}  // namespace

Value summarize(const Archive& archive) {
  const Instance& root = *archive.root.object_as<Instance>();
  std::vector<Value> extra_files;
  for (const auto& [name, contents] : archive.extra_files) {
    extra_files.push_back(record({{"name", name}, {"bytes", contents.size()}}));
  }
  return record({
      {"module", root.type_name()},
      {"format", archive.is_exported    ? "torch.export"
                 : archive.version == 0 ? "Rushlight's own"
                                        : format("TorchScript, version {}", archive.version)},
      {"methods", methods_of(root.own_class())},
      {"parameters", Value::list(Weights(root, Role::Parameter).found)},
      {"buffers", Value::list(Weights(root, Role::Buffer).found)},
      {"extra_files", Value::list(std::move(extra_files))},
      {"custom_operators", custom_operators_of(archive.root)},
      {"missing_operators", gaps_of(archive.root)},
      {"cannot_be_loaded", Value::list({archive.unsupported.begin(), archive.unsupported.end()})},
  });
}

}  // namespace rl
