#include "archive/report.h"

#include <unordered_set>

#include "archive/gaps.h"
#include "ir/complex.h"
#include "ir/function.h"
#include "ir/protocol.h"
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
  if (value.is_tensor()) return format("<{}>", shape_of(value.as_any_tensor()));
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

Lines methods_of(const Class& type) {
  Lines lines;
  for (const Symbol name : type.declared.methods) {
    if (const Ref<Callable> method = type.method(name)) lines.push_back(signature_of(name, *method));
  }
  return lines;
}

// The weights of a module tree, named as in a state dict. One that is shared is listed once.
class Weights {
 public:
  Weights(const Instance& root, Role role) : role_(role) { visit(root, ""); }

  Lines lines;
  int64_t elements = 0;

 private:
  void visit(const Instance& module, const std::string& path) {
    if (!seen_.insert(&module).second) return;
    const RecursionGuard guard;
    const std::vector<std::pair<Symbol, Value>> held = module.attributes();
    for (const Outline::Member& member : module.own_class().declared.members) {
      const std::string name = path + member.name.text();
      const auto entry = std::ranges::find(held, member.name, &std::pair<Symbol, Value>::first);
      if (entry == held.end()) {
        if (member.role == role_) lines.push_back(name + ": set by __setstate__");
      } else if (const auto* child = entry->second.object_as<Instance>()) {
        if (child->own_class().declared.is_module) visit(*child, name + ".");
      } else if (member.role == role_ && !entry->second.is_none()) {
        add(name, entry->second);
      }
    }
  }

  void add(const std::string& name, const Value& weight) {
    if (!weight.is_tensor()) return lines.push_back(name + ": not supported");
    if (!seen_.insert(weight.identity()).second) return;
    lines.push_back(format("{}: {}", name, shape_of(weight.as_any_tensor())));
    elements += outline_of(weight.as_any_tensor()).numel();
  }

  Role role_;
  std::unordered_set<const RefCounted*> seen_;
};

// Names come from the file, and must not steer a terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return (letter >= 0 && letter < ' ') || letter == '\x7f'; }, '?');
  return text;
}

std::string section(const std::string& title, const Lines& lines) {
  std::string text = format("\n{}:{}\n", title, std::string_view(lines.empty() ? " none" : ""));
  for (const std::string& line : lines) text += format("  {}\n", printable(line));
  return text;
}

std::string section(const std::string& title, const Weights& weights) {
  const std::string count =
      format(" ({} element{})", weights.elements, std::string_view(weights.elements == 1 ? "" : "s"));
  return section(weights.lines.empty() ? title : title + count, weights.lines);
}

}  // namespace

std::string describe(const Archive& archive) {
  const Instance& root = *archive.root.object_as<Instance>();
  Lines extra_files;
  for (const auto& [name, contents] : archive.extra_files) {
    extra_files.push_back(format("{}: {} bytes", name, contents.size()));
  }
  std::set<std::tuple<std::string, int, std::string>> by_place;
  for (const auto& [reason, site] : find_gaps(archive.root)) by_place.emplace(site->source->name, site->line(), reason);
  Lines gaps;
  for (const auto& [file, line, reason] : by_place) gaps.push_back(format("{}:{}: {}", file, line, reason));
  const Lines unsupported(archive.unsupported.begin(), archive.unsupported.end());
  return format("module: {}\nformat: {}\n", printable(root.type_name()),
                archive.version == 0 ? "Rushlight's own" : format("TorchScript, version {}", archive.version)) +
         section("methods", methods_of(root.own_class())) + section("parameters", Weights(root, Role::Parameter)) +
         section("buffers", Weights(root, Role::Buffer)) + section("extra files", extra_files) +
         section(gaps.empty() ? "missing operators" : "missing operators (each raises if it is reached)", gaps) +
         (unsupported.empty() ? "" : section("cannot be loaded", unsupported));
}

}  // namespace rl
