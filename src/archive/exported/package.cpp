// A .pt2 file is a zip of a graph in JSON, the module's state, and its constants. Where those lie, and how the tensors
// are stored, has changed twice. The sample inputs are a pickle of any objects, which we never open.
#include "archive/exported/package.h"

#include <algorithm>

#include "archive/exported/forward.h"
#include "archive/exported/json.h"
#include "archive/exported/weights.h"
#include "archive/identify.h"
#include "runtime/custom_operators.h"
#include "vm/instance.h"

namespace rl::exported {
namespace {

using Role = Outline::Role;

constexpr int64_t kSchemaVersion = 8;
// An instance finds an attribute by going through them all.
constexpr size_t kMaxMembers = 1 << 15;
constexpr size_t kMaxModules = 1 << 18;
constexpr std::string_view kModelsFolder = "models/";
constexpr std::string_view kSuffix = ".json";

// The one that torch.export.save writes, or else the only one.
std::string model_name(const Zip& zip) {
  std::vector<std::string> names;
  for (const std::string& record : zip.names_under(std::string(kModelsFolder))) {
    if (!record.ends_with(kSuffix)) continue;
    names.push_back(record.substr(kModelsFolder.size(), record.size() - kModelsFolder.size() - kSuffix.size()));
  }
  if (std::ranges::count(names, "model") > 0) return "model";
  if (names.size() == 1) return names[0];
  if (names.empty() && !zip.names_under("data/aotinductor/").empty()) {
    fail("the .pt2 file holds only AOTInductor's machine code, which we never run; save it with torch.export.save");
  }
  fail("the .pt2 file holds {} programs, and none is called 'model'; save one with torch.export.save", names.size());
}

struct Records {
  std::string program;
  std::string state;
  std::string constants;
  bool are_pickled;
};

Records find_records(const Zip& zip) {
  // Up to PyTorch 2.7.
  if (!zip.contains(kPackageRecord)) {
    return {kOlderPackageRecord, "serialized_state_dict.pt", "serialized_constants.pt", true};
  }
  if (zip.read_text(kPackageRecord) != "pt2") fail("the file's record '{}' does not say pt2", kPackageRecord);
  if (zip.read_text("archive_version") != "0") {
    fail_as(kUnsupported, "the .pt2 file has a newer layout than we read; update Rushlight");
  }
  const std::string name = model_name(zip);
  const bool are_pickled = zip.contains(format("data/weights/{}.pt", name));
  const auto record = [&](std::string_view part) {
    return are_pickled ? format("data/{}/{}.pt", part, name) : format("data/{0}/{1}_{0}_config.json", part, name);
  };
  return {format("{}{}{}", kModelsFolder, name, kSuffix), record("weights"), record("constants"), are_pickled};
}

Ref<Instance> make_module(const std::string& class_name) {
  const auto type = make_ref<Class>("__torch__." + class_name);
  type->declared = {type->name(), true, {{Symbol("training"), Role::Attribute, Type::Kind::Bool}}, {}};
  auto module = make_ref<Instance>(type);
  module->store(Symbol("training"), false);
  return module;
}

// Makes the modules that the names of the weights lead through.
class ModuleTree {
 public:
  void add(const std::string& name, Role role, const Value& weight) {
    const std::vector<std::string> parts = split_name(name);
    Instance* owner = root.get();
    for (const std::string& part : std::span(parts).first(parts.size() - 1)) {
      Ref<Instance>& child = children_[{owner, part}];
      if (!child) {
        child = make_module(format("ExportedPart{}", children_.size()));
        add_member(*owner, part, Role::Submodule, child);
      }
      owner = child.get();
    }
    add_member(*owner, parts.back(), role, weight);
  }

  const Ref<Instance> root = make_module("ExportedModule");

 private:
  void add_member(Instance& owner, const std::string& name, Role role, const Value& value) {
    if (name.empty() || name == "training" || !members_.emplace(&owner, name).second) {
      fail("'{}' cannot name a weight or a module here", name);
    }
    std::vector<Outline::Member>& members = owner.own_class().declared.members;
    if (members.size() > kMaxMembers) fail("a module has more than {} weights and submodules", kMaxMembers);
    if (children_.size() > kMaxModules) fail("the program has more than {} modules", kMaxModules);
    const Type type = role == Role::Submodule ? Type(Type::Kind::Class, {}, type_name(value)) : Type::Kind::Tensor;
    members.push_back({Symbol(name), role, type});
    owner.store(Symbol(name), value);
  }

  std::map<std::pair<const Instance*, std::string>, Ref<Instance>> children_;
  std::set<std::pair<const Instance*, std::string>> members_;
};

// What is not in the state dict, such as a buffer that is not persistent, is a plain attribute.
Ref<Instance> make_modules(const Value& program, Weights state, Weights constants) {
  ModuleTree tree;
  std::set<std::string> seen;
  // The graph has the weights in the module's order.
  for (const Value& spec : list_field(field(field(program, "graph_module"), "signature"), "input_specs")) {
    const std::string name = weight_name(spec);
    // A graph may take a tied weight twice under one name.
    if (name.empty() || !seen.insert(name).second) continue;
    if (const auto found = state.extract(name)) {
      tree.add(name, Variant(spec).kind == "parameter" ? Role::Parameter : Role::Buffer, found.mapped().tensor);
    } else if (const auto constant = constants.extract(name)) {
      tree.add(name, Role::Attribute, constant.mapped().tensor);
    } else {
      fail("the file lacks the weight '{}'", name);
    }
  }
  for (const auto& [name, weight] : state) {
    tree.add(name, weight.is_parameter ? Role::Parameter : Role::Buffer, weight.tensor);
  }
  return tree.root;
}

std::string find_schema(const LoadOptions& options, const std::string& name, const std::string& overload) {
  const std::string start = overload == "default" ? name + "(" : format("{}.{}(", name, overload);
  for (const CustomOverload* registered : custom_overloads(name)) {
    if (registered->text.starts_with(start)) return registered->text;
  }
  return options.find_host_schema ? options.find_host_schema(name, overload) : "";
}

}  // namespace

Archive load_package(const Zip& zip, const LoadOptions& options, bool only_surveys) {
  const Records records = find_records(zip);
  const Value program = read_json(zip, records.program);
  if (const int64_t version = field(field(program, "schema_version"), "major").as_int(); version != kSchemaVersion) {
    fail_as(kUnsupported, "the program has schema version {}, but we read {}, which came with PyTorch 2.6", version,
            kSchemaVersion);
  }
  Archive archive;
  const auto read = [&](const std::string& record) {
    return (records.are_pickled ? read_pickled_weights : read_weight_table)(
        zip, record, options, only_surveys ? &archive.unsupported : nullptr);
  };
  Weights state = read(records.state);
  const Ref<Instance> root = make_modules(program, std::move(state), read(records.constants));
  Class& type = root->own_class();
  type.methods[Symbol("forward")] = type.methods[Symbol("__call__")] =
      make_forward(program, std::bind_front(find_schema, options));
  type.declared.methods.emplace_back("forward");
  archive.root = root;
  archive.is_exported = true;
  return archive;
}

}  // namespace rl::exported
