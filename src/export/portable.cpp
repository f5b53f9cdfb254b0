// Turns a module tree into the classes of a TorchScript archive. Every method is translated first (method.h), which
// settles the type of each attribute and which attributes are constants. Then each module gets a class:
//
//   class Linear(Module):
//     __parameters__ = ["weight"]
//     __buffers__ = []
//     weight : Tensor
//     in_features : Final[int] = 3
//     def forward(self: __torch__.Linear, input: Tensor) -> Tensor: ...
#include "export/portable.h"

#include <algorithm>

#include "export/method.h"
#include "export/model.h"
#include "export/script_printer.h"
#include "runtime/protocol.h"
#include "runtime/script_versions.h"
#include "vm/instance.h"

namespace rl {
namespace {

using Role = Outline::Role;

std::string record_of(std::string package) {
  std::ranges::replace(package, '.', '/');
  return format("code/{}.py", package);
}

// A package and a name that TorchScript can parse.
std::pair<std::string, std::string> split_class_name(const std::string& qualified) {
  std::string package = "__torch__";
  std::string name;
  for (size_t begin = 0, end = 0; end != std::string::npos; begin = end + 1) {
    const bool adds_nothing = name == "__torch__" || name == "__main__" || name.starts_with("___torch_mangle_");
    if (is_identifier(name) && !adds_nothing) package += "." + name;
    end = qualified.find('.', begin);
    name = qualified.substr(begin, end - begin);
  }
  return {package, is_identifier(name) ? name : "Module"};
}

std::optional<std::string> final_literal(const Value& value) {
  // PyTorch reads the rest of the line as a dotted name, and refuses an empty part in it.
  if (value.is_str() && value.as_str().find("..") != std::string::npos) return std::nullopt;
  if (!value.is_tuple()) {
    return value.is_number() || value.is_str() || value.is_none() ? literal_of(value) : std::nullopt;
  }
  std::string items;
  for (const Value& item : value.items()) {
    const std::optional<std::string> literal = final_literal(item);
    if (!literal) return std::nullopt;
    items += *literal + ", ";
  }
  return value.items().empty() || value.as_tuple().type ? std::nullopt : std::optional("(" + items + ")");
}

// Writes a class for each part. Parts whose classes would have the same source share one.
class ClassWriter {
 public:
  ClassWriter(Model& model, ScriptBundle& bundle) : model_(model), bundle_(bundle) {}

  Value write(Part& part) {
    if (const auto known = instances_.find(&part); known != instances_.end()) return known->second;
    const RecursionGuard guard;
    std::vector<Outline::Member> members;
    std::vector<Value> values;
    std::vector<std::string> weights[2];
    std::string body;
    std::string constants;
    for (const Outline::Member& member : part.outline.members) {
      const auto entry = part.attributes.find(member.name);
      const std::optional<std::string> quoted = literal_of(member.name.text());
      if (entry == part.attributes.end()) continue;
      const Part::Attribute& attribute = entry->second;
      // Users can read the attributes of a module, but those of another object are only for the code.
      if (!part.outline.is_module && !attribute.is_read && !attribute.is_assigned && !attribute.is_aliased) continue;
      const bool is_named_well = is_identifier(member.name.text());
      const bool is_weight = member.role == Role::Parameter || member.role == Role::Buffer;
      if (!attribute.child && !is_weight && attribute.is_fixed &&
          (attribute.is_folded || member.role == Role::Constant)) {
        const std::optional<std::string> literal = final_literal(attribute.value);
        if (literal && is_named_well && part.outline.is_module && !member.dropped) {
          constants += format("  {} : Final[{}] = {}\n", member.name, model_.types.spell(attribute.type), *literal);
          continue;
        }
        if (attribute.is_folded) continue;
      }
      if (!attribute.child && (!is_expressible(attribute.type) || (member.dropped && attribute.is_fixed))) continue;
      if (!quoted) obstruct(format("TorchScript cannot name the attribute {}", member.name));
      values.push_back(attribute.child ? write(*attribute.child) : attribute.value);
      members.push_back({.name = member.name, .declared = attribute.type});
      if (is_weight && !member.dropped) weights[member.role == Role::Buffer].push_back(*quoted);
      const std::string type = attribute.child ? type_name(values.back()) : model_.types.spell(attribute.type);
      body += is_named_well ? format("  {} : {}\n", member.name, type)
                            : format("  __annotations__[{}] = {}\n", *quoted, type);
    }
    if (part.outline.is_module) {
      body.insert(0, format("  __parameters__ = [{}]\n  __buffers__ = [{}]\n", join(weights[0]), join(weights[1])));
    }
    body += constants;
    for (const Symbol& name : part.outline.methods) {
      if (const auto method = part.methods.find(name); method != part.methods.end()) body += method->second.text;
    }

    const auto type = make_ref<Class>(declare(part.outline, std::move(body)));
    const auto instance = make_ref<Instance>(type);
    for (size_t i = 0; i < members.size(); ++i) instance->store(members[i].name, values[i]);
    type->declared.members = std::move(members);
    return instances_[&part] = instance;
  }

 private:
  std::string declare(const Outline& outline, std::string body) {
    auto [package, name] = split_class_name(outline.class_name);
    const auto [entry, is_new] = classes_.try_emplace(format("{}.{}\n{}", package, name, body));
    if (!is_new) return entry->second;
    if (!names_.insert(package + "." + name).second || package == kSupportPackage) {
      package += format(".___torch_mangle_{}", classes_.size());
    }
    entry->second = package + "." + name;
    // A string literal may contain the placeholder too, but not a line break, so search from each `def`.
    body.insert(0, "\n");
    for (size_t at = 0; (at = body.find("\n  def ", at)) != std::string::npos;) {
      at = body.find(kSelfPlaceholder, at);
      body.replace(at, kSelfPlaceholder.size(), "(self: " + entry->second);
    }
    body.erase(0, 1);
    bundle_.files[record_of(package)] +=
        format("class {}{}:\n{}", name, outline.is_module ? "(Module)" : "", body.empty() ? "  pass\n" : body);
    return entry->second;
  }

  Model& model_;
  ScriptBundle& bundle_;
  std::unordered_map<const Part*, Value> instances_;
  std::unordered_map<std::string, std::string> classes_;  // names by definition
  std::unordered_set<std::string> names_;
};

// The root's entry points must all translate. A submodule keeps those that do.
bool translate_methods(Model& model) {
  bool is_exact = !model.fixes_settings;
  for (const Symbol& name : model.root().outline.methods) {
    const Method& method = translate_method(model, model.root(), name);
    if (method.obstacle) throw Obstacle(*method.obstacle);
    is_exact &= method.is_exact && std::ranges::all_of(method.parameters, &Method::Parameter::is_exact);
  }
  // The loop is safe, since a translation that adds a part throws a Retry.
  for (Part& part : model.parts()) {
    for (const Symbol& name : part.outline.methods) translate_method(model, part, name);
  }
  return is_exact;
}

ScriptBundle translate(Model& model) {
  ScriptBundle bundle;
  while (true) {
    try {
      bundle.is_exact = translate_methods(model);
      break;
    } catch (const Retry&) {
      model.forget_methods();
    }
  }
  bundle.root = ClassWriter(model, bundle).write(model.root());
  bundle.constants = model.constants;
  bundle.meets_host = model.meets_host;
  if (const std::string& support = model.types.class_definitions(); !support.empty()) {
    bundle.files[record_of(std::string(kSupportPackage))] = support;
  }
  for (auto& [name, source] : bundle.files) source += kOwnSourceMark;
  return bundle;
}

}  // namespace

ScriptBundle make_portable(const Value& module, const SchemaSource& schemas) {
  const auto attempt = [&](bool leaves_out_host_calls) {
    const auto with = [&](bool fixes_settings) {
      Model model(module, schemas, fixes_settings);
      model.leaves_out_host_calls = leaves_out_host_calls;
      return translate(model);
    };
    // Users may set a loaded module's attributes, so these become constants only if the code cannot be typed otherwise.
    try {
      return with(/*fixes_settings=*/false);
    } catch (const Obstacle&) {
      return with(/*fixes_settings=*/true);
    }
  };
  try {
    return attempt(/*leaves_out_host_calls=*/false);
  } catch (const Obstacle& obstacle) {
    if (!obstacle.is_host_call) throw;
    return attempt(/*leaves_out_host_calls=*/true);
  }
}

ScriptBundle make_notice(const std::string& message) {
  ScriptBundle bundle;
  bundle.is_exact = false;
  bundle.constants = {message};
  bundle.files["code/__torch__.py"] = R"(class NeedsRushlight(Module):
  __parameters__ = []
  __buffers__ = []
  def __getstate__(self: __torch__.NeedsRushlight) -> Dict[str, Tensor]:
    return annotate(Dict[str, Tensor], {})
  def __setstate__(self: __torch__.NeedsRushlight, state: Dict[str, Tensor]) -> NoneType:
    ops.prim.RaiseException(CONSTANTS.c0, "builtins.RuntimeError")
    return None
)";
  bundle.root = make_ref<Instance>(make_ref<Class>("__torch__.NeedsRushlight"));
  return bundle;
}

}  // namespace rl
