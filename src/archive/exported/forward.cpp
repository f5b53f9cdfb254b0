// Writes an exported program as source, and compiles that as an archive's code is compiled, so it is sealed likewise:
//
//   def run_0(self, x_1):
//     ...                                         # the arguments are taken apart and checked
//     weight_2 = getattr(self, 'weight')
//     linear_3 = ops.aten.linear(x_1, weight_2)
//     return {'out': linear_3}
//   def forward(self, x: Tensor) -> Dict[str, Tensor]:
//     return run_0(self, x)
//
// There are two functions so that the user's names for the arguments can hide none of ours.
#include "archive/exported/forward.h"

#include <algorithm>
#include <unordered_set>

#include "archive/devices.h"
#include "archive/exported/checks.h"
#include "archive/exported/graph.h"
#include "archive/exported/json.h"
#include "archive/loaded_source.h"
#include "runtime/script_versions.h"
#include "script/lower.h"
#include "vm/script_function.h"

namespace rl::exported {
namespace {

using Codes = std::vector<std::string>;

constexpr Dialect kDialect{.archive_version = kOwnScriptVersion};
constexpr size_t kMaxNameParts = 100;

class Globals final : public Namespace {
 public:
  explicit Globals(std::unordered_map<std::string, Value> constants) : constants(std::move(constants)) {}

  Meaning resolve(Symbol name) override {
    const auto found = constants.find(name.text());
    return found == constants.end() ? builtins_->resolve(name) : Meaning::constant(found->second);
  }

  std::unordered_map<std::string, Value> constants;

 private:
  Ref<Namespace> builtins_ = builtin_namespace(kDialect);
};

Ref<ScriptFunction> compile(const Stmt& definition, Namespace& globals, bool is_method) {
  Function function = lower_function(*definition.function, globals, kDialect, is_method);
  follow_arguments_device(function);
  return make_ref<ScriptFunction>(std::move(function), std::vector<Value>(), true);
}

class ForwardWriter {
 public:
  explicit ForwardWriter(const Value& program)
      : program_(program), module_(field(program, "graph_module")), graph_(field(module_, "graph")) {
    const std::vector<Value>& calls = list_field(module_, "module_call_graph");
    if (calls.empty()) fail("the program does not say what its arguments are");
    const Value& call = field(calls[0], "signature");
    const Value named_tuples = optional_field(module_, "treespec_namedtuple_fields");
    results_ = read_tree(text_field(call, "out_spec"), named_tuples);
    read_parameters(read_tree(text_field(call, "in_spec"), named_tuples), optional_field(call, "forward_arg_names"));
  }

  Ref<Callable> make(SchemaFinder find_schema) {
    out_.find_schema = std::move(find_schema);
    std::string run = out_.variable("run");
    while (std::ranges::count(names_, run) > 0) run = out_.variable("run");
    write_run(run);
    write_forward(run);
    const Suite definitions = parse_module(make_ref<LoadedSource>("<exported program>", out_.text));
    const auto globals = make_ref<Globals>(std::move(out_.constants));
    globals->constants[run] = compile(definitions.at(0), *globals, /*is_method=*/false);
    return compile(definitions.at(1), *globals, /*is_method=*/true);
  }

 private:
  // The tree is a pair of the positional arguments and the keywords.
  void read_parameters(Tree tree, const Value& names) {
    if (tree.children.size() != 2 || tree.children[1].kind != Tree::Kind::Dict) {
      fail("the program's arguments are not a tuple and a dict");
    }
    parameters_ = std::move(tree.children[0].children);
    positional_count_ = parameters_.size();
    for (size_t i = 0; i < positional_count_; ++i) {
      names_.push_back(names.is_none() || i >= names.items().size() ? format("arg{}", i) : names.items()[i].as_str());
    }
    for (const Value& key : tree.children[1].keys) names_.push_back(key.as_str());
    std::ranges::move(tree.children[1].children, std::back_inserter(parameters_));
    std::unordered_set<std::string> seen{"self"};
    for (const std::string& name : names_) {
      if (!is_plain_name(name) || !seen.insert(name).second) fail("{} cannot name an argument", literal(name));
    }
  }

  void write_run(const std::string& name) {
    Codes variables{"self"};
    for (const std::string& parameter : names_) variables.push_back(out_.variable(parameter));
    out_.line(format("def {}({}):", name, join(variables)));
    out_.indent();
    std::vector<Input> leaves;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      write_unpacking(out_, parameters_[i], {names_[i], variables[i + 1]}, leaves);
    }
    const Codes outputs = write_graph(out_, graph_, write_inputs(leaves));
    const Codes results = write_mutations(outputs);
    if (results.size() != count_leaves(results_)) fail("the program's results do not fit their description");
    std::span<const std::string> rest = results;
    out_.line("return " + packed(out_, results_, rest));
    out_.dedent();
  }

  // Gives a variable for each of the graph's inputs.
  Codes write_inputs(std::span<const Input> leaves) {
    const std::vector<Value>& specs = list_field(field(module_, "signature"), "input_specs");
    const std::vector<Value>& declared = list_field(graph_, "inputs");
    if (specs.size() != declared.size()) fail("the program's inputs do not fit their description");
    Codes variables;
    std::vector<Value> arguments;
    for (size_t i = 0; i < specs.size(); ++i) {
      if (const std::string weight = weight_name(specs[i]); !weight.empty()) {
        std::string code = "self";
        for (const std::string& part : split_name(weight)) code = format("getattr({}, {})", code, literal(part));
        variables.push_back(weights_[weight] = out_.assign(name_in(declared[i]), code));
        continue;
      }
      const std::string kind = Variant(specs[i]).kind;
      if (kind == "token") {
        variables.emplace_back("None");
        continue;
      }
      if (kind == "custom_obj") fail_as(kUnsupported, "objects of C++ classes are not supported");
      if (kind != "user_input" && kind != "constant_input") {
        fail_as(kUnsupported, "an input of the kind '{}' is not supported", kind);
      }
      if (arguments.size() == leaves.size()) fail("the program's arguments do not fit their description");
      variables.push_back(leaves[arguments.size()].variable);
      if (const std::string name = name_in(declared[i]);
          !name.empty() && !user_inputs_.emplace(name, variables.back()).second) {
        fail("the graph has two inputs called '{}'", name);
      }
      arguments.push_back(declared[i]);
      input_types_.push_back(annotation_of(declared[i]));
    }
    if (arguments.size() != leaves.size()) fail("the program's arguments do not fit their description");
    write_checks(out_, program_, leaves, arguments);
    return variables;
  }

  // A graph with no writes gives new values for what the module changes. Gives the outputs that are the user's.
  Codes write_mutations(const Codes& outputs) {
    const std::vector<Value>& specs = list_field(field(module_, "signature"), "output_specs");
    if (specs.size() != outputs.size()) fail("the program's outputs do not fit their description");
    Codes results;
    std::unordered_map<std::string, std::string> written;
    for (size_t i = 0; i < specs.size(); ++i) {
      const auto [kind, spec] = Variant(specs[i]);
      if (kind == "token") continue;
      if (kind == "user_output") {
        results.push_back(outputs[i]);
        result_types_.push_back(annotation_of(list_field(graph_, "outputs")[i]));
        continue;
      }
      if (!kind.ends_with("_mutation")) fail_as(kUnsupported, "an output of the kind '{}' is not supported", kind);
      const std::string role = kind.substr(0, kind.rfind('_'));
      const std::string& name = text_field(spec, (role + "_name").c_str());
      const auto& candidates = role == "user_input" ? user_inputs_ : weights_;
      const auto target = candidates.find(name);
      if (target == candidates.end()) fail("the program changes '{}', which is none of its inputs", name);
      if (role == "parameter") out_.line("with torch.no_grad():");
      out_.line(format("{}torch.copy_({}, {})", role == "parameter" ? "  " : "", target->second, outputs[i]));
      written[outputs[i]] = target->second;
    }
    // The module returned the tensor that it had changed, and no copy.
    for (std::string& result : results) {
      if (written.contains(result)) result = written[result];
    }
    return results;
  }

  void write_forward(const std::string& run) {
    Codes declarations{"self"};
    std::span<const std::string> types = input_types_;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (i == positional_count_) declarations.emplace_back("*");
      declarations.push_back(names_[i] + ": " + annotation_of(parameters_[i], types));
    }
    types = result_types_;
    out_.line(format("def forward({}) -> {}:", join(declarations), annotation_of(results_, types)));
    out_.line(format("  return {}(self, {})", run, join(names_)));
  }

  const Value& program_;
  const Value& module_;
  const Value& graph_;
  Writer out_;
  std::vector<Tree> parameters_;
  size_t positional_count_ = 0;
  Codes names_;  // of the parameters
  Tree results_;
  Codes input_types_;  // of the leaves
  Codes result_types_;
  // The variables that hold them, by their names in the module and in the graph.
  std::unordered_map<std::string, std::string> weights_;
  std::unordered_map<std::string, std::string> user_inputs_;
};

}  // namespace

Ref<Callable> make_forward(const Value& program, SchemaFinder find_schema) {
  return ForwardWriter(program).make(std::move(find_schema));
}

std::string weight_name(const Value& input_spec) {
  const auto [kind, spec] = Variant(input_spec);
  const bool is_weight = kind == "parameter" || kind == "buffer" || kind == "tensor_constant";
  return is_weight ? text_field(spec, (kind + "_name").c_str()) : "";
}

std::vector<std::string> split_name(const std::string& name) {
  std::vector<std::string> parts(1);
  for (const char letter : name) {
    if (letter != '.') {
      parts.back() += letter;
    } else if (parts.emplace_back(); parts.size() > kMaxNameParts) {
      fail("a weight lies more than {} modules deep", kMaxNameParts);
    }
  }
  return parts;
}

}  // namespace rl::exported
