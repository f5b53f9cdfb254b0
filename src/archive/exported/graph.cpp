// Turns the nodes of an exported graph into statements. An operator's overload is dropped, since the values choose it
// again, and the subgraphs of control flow are written in place:
//
//   sin = aten.sin.default(x)                      sin_1 = ops.aten.sin(x_0)
//   out = higher_order.cond(p, yes, no, [sin])     if p_2:
//                                                    ...
//                                                    out_3 = cos_4
//                                                  else: ...
#include "archive/exported/graph.h"

#include <algorithm>
#include <limits>

#include "archive/exported/functionalized.h"
#include "archive/exported/json.h"
#include "runtime/complex_number.h"
#include "runtime/protocol.h"

namespace rl::exported {
namespace {

using Codes = std::vector<std::string>;

// What is done with sizes and other numbers. Each @ is the next operand.
constexpr std::pair<std::string_view, std::string_view> kNumberForms[] = {
    {"_operator.add", "@ + @"},
    {"_operator.sub", "@ - @"},
    {"_operator.mul", "@ * @"},
    {"_operator.truediv", "@ / @"},
    {"_operator.floordiv", "@ // @"},
    {"_operator.mod", "@ % @"},
    {"_operator.pow", "@ ** @"},
    {"_operator.neg", "-@"},
    {"_operator.pos", "@"},
    {"_operator.abs", "abs(@)"},
    {"_operator.eq", "@ == @"},
    {"_operator.ne", "@ != @"},
    {"_operator.lt", "@ < @"},
    {"_operator.le", "@ <= @"},
    {"_operator.gt", "@ > @"},
    {"_operator.ge", "@ >= @"},
    {"_operator.and_", "@ & @"},
    {"_operator.or_", "@ | @"},
    {"_operator.xor", "@ ^ @"},
    {"_operator.lshift", "@ << @"},
    {"_operator.rshift", "@ >> @"},
    {"math.trunc", "int(@)"},
    {"math.floor", "math.floor(@)"},
    {"math.ceil", "math.ceil(@)"},
    {"torch.sym_not", "not @"},
    {"torch.sym_int", "int(@)"},
    {"torch.sym_float", "float(@)"},
    {"torch.sym_max", "max(@, @)"},
    {"torch.sym_min", "min(@, @)"},
    {"torch.sym_sqrt", "math.sqrt(@)"},
    {"torch._sym_sqrt", "math.sqrt(@)"},
    // By their usual names, the passes and the ONNX exporter know these.
    {"torch.ops.aten.sym_size.int", "torch.size(@, @)"},
    {"torch.ops.aten.sym_stride.int", "torch.stride(@, @)"},
    {"torch.ops.aten.sym_numel.default", "torch.numel(@)"},
};

constexpr std::string_view kOperatorPrefix = "torch.ops.";
constexpr std::string_view kControlPrefix = "torch.ops.higher_order.";
constexpr std::string_view kWithEffects = "torch.ops.higher_order.with_effects";
constexpr std::string_view kFunctionalized = "torch.ops.higher_order.auto_functionalized";
constexpr int64_t kPositional = 1;
constexpr int64_t kStridedLayout = 7;

// The kind of the items of each kind of list.
constexpr std::pair<std::string_view, std::string_view> kLists[] = {
    {"as_tensors", "as_tensor"},     {"as_optional_tensors", "as_optional_tensor"},
    {"as_ints", "as_int"},           {"as_sym_ints", "as_sym_int"},
    {"as_floats", "as_float"},       {"as_sym_floats", "as_sym_float"},
    {"as_bools", "as_bool"},         {"as_sym_bools", "as_sym_bool"},
    {"as_strings", "as_string"},     {"as_int_lists", "as_ints"},
    {"as_float_lists", "as_floats"}, {"as_nested_tensors", "as_tensors"},
};

Value argument_of(std::string_view kind, const Value& value) {
  Value argument = Value::dict();
  argument.as_dict().set(std::string(kind), value);
  return argument;
}

// The items of an argument that is a list, each as an argument.
std::optional<std::vector<Value>> items_in(const Value& argument) {
  const Variant list(argument);
  const auto* entry = std::ranges::find(kLists, list.kind, &std::pair<std::string_view, std::string_view>::first);
  if (entry == std::end(kLists)) return std::nullopt;
  std::vector<Value> items;
  for (const Value& item : list.value.items()) items.push_back(argument_of(entry->second, item));
  return items;
}

// With each list replaced by its items.
std::vector<Value> flattened(std::span<const Value> arguments) {
  std::vector<Value> flat;
  for (const Value& argument : arguments) {
    const std::vector<Value> items = items_in(argument).value_or(std::vector{argument});
    flat.insert(flat.end(), items.begin(), items.end());
  }
  return flat;
}

// These kinds are unions themselves, of a name and a constant.
Variant unwrapped(const Value& argument) {
  const Variant outer(argument);
  const bool wraps = outer.kind == "as_sym_int" || outer.kind == "as_sym_float" || outer.kind == "as_sym_bool" ||
                     outer.kind == "as_optional_tensor";
  return wraps ? Variant(outer.value) : outer;
}

bool is_tensor(const Value& argument) { return unwrapped(argument).kind == "as_tensor"; }

// JSON has no numbers that are not finite.
double real_in(const Value& value) {
  if (!value.is_str()) return value.as_float();
  if (value.as_str() == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (value.as_str() == "Infinity") return std::numeric_limits<double>::infinity();
  if (value.as_str() == "-Infinity") return -std::numeric_limits<double>::infinity();
  fail("the program has the string {} where a number belongs", repr(value));
}

// The package and the name in torch.ops.PACKAGE.NAME.OVERLOAD.
std::pair<std::string, std::string> operator_in(const std::string& target) {
  const size_t first = target.find('.', kOperatorPrefix.size());
  const size_t last = target.rfind('.');
  const bool has_parts = target.starts_with(kOperatorPrefix) && first < last;
  const std::string package = has_parts ? target.substr(kOperatorPrefix.size(), first - kOperatorPrefix.size()) : "";
  const std::string name = has_parts ? target.substr(first + 1, last - first - 1) : "";
  if (!is_plain_name(package) || !is_plain_name(name)) fail_as(kUnsupported, "{} is not supported", target);
  return {package, name};
}

std::string keyword_code(const std::string& keyword, const std::string& code) {
  return is_plain_name(keyword) ? format("{}={}", keyword, code) : format("**{{{}: {}}}", literal(keyword), code);
}

class GraphWriter {
 public:
  explicit GraphWriter(Writer& out) : out_(out) {}

  Codes write(const Value& graph, const Codes& inputs) {
    graph_ = graph;
    const std::vector<Value>& declared = list_field(graph, "inputs");
    if (declared.size() != inputs.size()) fail("a graph of {} inputs is given {}", declared.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) variables_[name_in(declared[i])] = inputs[i];
    for (const Value& node : list_field(graph, "nodes")) write_node(node);
    return codes_of(list_field(graph, "outputs"));
  }

 private:
  std::string code_of(const Value& argument) {
    if (const std::optional<Value> constant = constant_in(argument)) return literal(*constant);
    if (const std::string name = name_in(argument); !name.empty()) {
      const auto found = variables_.find(name);
      if (found == variables_.end()) fail("the graph uses '{}', which it has not computed", name);
      return found->second;
    }
    if (const auto items = items_in(argument)) return "[" + join(codes_of(*items)) + "]";
    const auto [kind, value] = Variant(argument);
    if (kind == "as_device") return format("torch.device({})", literal(device_name(value)));
    if (kind == "as_scalar_type") {
      // As an int it could be taken for a size, in view(x, dtype).
      const DType dtype = dtype_numbered(value.as_int());
      return out_.constant(to_text(dtype), dtype);
    }
    if (kind == "as_complex") {
      return out_.constant("complex", complex_number(real_in(field(value, "real")), real_in(field(value, "imag"))));
    }
    if (kind == "as_layout") {
      if (value.as_int() != kStridedLayout) fail_as(kUnsupported, "sparse tensors are not supported");
      return "0";
    }
    if (kind == "as_memory_format") {
      constexpr const char* kFormats[] = {"0", "2", "3", "1"};
      if (value.as_int() < 1 || value.as_int() > 4) fail("the graph has the unknown memory format {}", value.as_int());
      return kFormats[value.as_int() - 1];
    }
    fail_as(kUnsupported, "an argument of the kind '{}' is not supported", kind);
  }

  Codes codes_of(std::span<const Value> arguments) {
    Codes codes;
    for (const Value& argument : arguments) codes.push_back(code_of(argument));
    return codes;
  }

  // Makes the variables for a node's output, and gives what to assign to.
  std::string target_for(const Value& output) {
    if (const auto items = items_in(output)) return items->empty() ? "_" : tuple_of(targets_for(*items));
    const std::string name = name_in(output);
    return name.empty() ? "_" : variables_[name] = out_.variable(name);
  }

  Codes targets_for(std::span<const Value> outputs) {
    Codes targets;
    for (const Value& output : outputs) targets.push_back(target_for(output));
    return targets;
  }

  void assign_all(const Codes& targets, const Codes& values) {
    if (targets.size() != values.size()) fail("a graph gives {} results for {}", values.size(), targets.size());
    for (size_t i = 0; i < targets.size(); ++i) out_.line(format("{} = {}", targets[i], values[i]));
  }

  void write_node(const Value& node) {
    std::string target = text_field(node, "target");
    std::span<const Value> inputs = list_field(node, "inputs");
    std::span<const Value> outputs = list_field(node, "outputs");
    // A token only keeps effects in order, as statements are anyway. The operator follows it.
    if (target == kWithEffects && inputs.size() >= 2 && !outputs.empty()) {
      out_.line(target_for(outputs[0]) + " = None");
      target = text_field(field(inputs[1], "arg"), "as_operator");
      inputs = inputs.subspan(2);
      outputs = outputs.subspan(1);
    }
    std::vector<Value> arguments;
    for (const Value& input : inputs) arguments.push_back(field(input, "arg"));
    if (target.starts_with(kControlPrefix) &&
        write_control(target.substr(kControlPrefix.size()), arguments, flattened(outputs))) {
      return;
    }
    std::string code;
    try {
      if (target.starts_with(kFunctionalized) && !inputs.empty()) {
        return write_functionalized(target.ends_with("_v2"), inputs, outputs);
      }
      code = number_code(target, arguments, outputs);
      if (code.empty()) code = operator_code(target, inputs);
    } catch (const Error& error) {
      if (error.type != kUnsupported) throw;
      code = format("ops.prim.Unsupported({})", literal(error.message));
    }
    if (outputs.empty()) return out_.line(code);
    out_.line(format("{} = {}", outputs.size() == 1 ? target_for(outputs[0]) : tuple_of(targets_for(outputs)), code));
  }

  // The first input is the operator. The outputs are its results, or one None if it has none, and then the copies.
  void write_functionalized(bool lists_bases, std::span<const Value> inputs, std::span<const Value> outputs) {
    const std::string& target = text_field(field(inputs[0], "arg"), "as_operator");
    const auto [package, name] = operator_in(target);
    FunctionalizedNode node{{},
                            [&](const Value& argument) { return code_of(argument); },
                            [&](const Value& tensor) { return offset_of(tensor); }};
    for (const Value& input : inputs.subspan(1)) node.arguments[text_field(input, "name")] = field(input, "arg");
    const std::string schema =
        lists_bases ? "" : out_.find_schema(format("{}::{}", package, name), target.substr(target.rfind('.') + 1));
    if (!lists_bases && schema.empty()) {
      fail_as(kUnsupported, "the file does not say what {}::{} writes to, so register that operator before loading",
              package, name);
    }
    const CallOnCopies call =
        lists_bases ? copy_bases(out_, std::move(node)) : copy_written_arguments(out_, std::move(node), schema);
    if (outputs.size() <= call.copies.size()) fail("the graph has too few results for {}::{}", package, name);
    Codes named;
    for (const auto& [keyword, code] : call.arguments) named.push_back(keyword_code(keyword, code));
    const Codes results = targets_for(outputs.first(outputs.size() - call.copies.size()));
    out_.line(
        format("{} = ops.{}.{}({})", results.size() == 1 ? results[0] : tuple_of(results), package, name, join(named)));
    assign_all(targets_for(outputs.last(call.copies.size())), call.copies);
  }

  std::string offset_of(const Value& tensor) const {
    const Variant offset(field(field(field(graph_, "tensor_values"), name_in(tensor).c_str()), "storage_offset"));
    if (offset.kind != "as_int") fail_as(kUnsupported, "an operator writes to a tensor whose offset is dynamic");
    return literal(offset.value.as_int());
  }

  // Empty unless the target works on numbers.
  std::string number_code(const std::string& target, std::span<const Value> arguments, std::span<const Value> outputs) {
    if (target == "torch.sym_ite" && arguments.size() == 3) {
      return format("{} if {} else {}", code_of(arguments[1]), code_of(arguments[0]), code_of(arguments[2]));
    }
    const auto* entry = std::ranges::find(kNumberForms, target, &std::pair<std::string_view, std::string_view>::first);
    if (entry == std::end(kNumberForms)) return "";
    if (std::ranges::count(entry->second, '@') != std::ssize(arguments)) {
      fail("the graph gives {} {} arguments", target, arguments.size());
    }
    std::string code;
    size_t next = 0;
    for (const char letter : entry->second) code += letter == '@' ? code_of(arguments[next++]) : std::string(1, letter);
    // In an archive's dialect a power is a float. The larger of an int and a float is a float to PyTorch.
    const std::string result = outputs.size() == 1 ? Variant(outputs[0]).kind : "";
    if (target == "_operator.pow" && result == "as_sym_int") {
      return format("pow({}, {})", code_of(arguments[0]), code_of(arguments[1]));
    }
    return target.starts_with("torch.sym_m") && result == "as_sym_float" ? format("float({})", code) : code;
  }

  std::string operator_code(const std::string& target, std::span<const Value> inputs) {
    const auto [package, name] = operator_in(target);
    Codes positional;
    Codes named;
    for (const Value& input : inputs) {
      const std::string& keyword = text_field(input, "name");
      // The program may be loaded on another device than it was exported on.
      if (name == "_assert_tensor_metadata" && keyword == "device") continue;
      const std::string code = code_of(field(input, "arg"));
      // PyTorch 2.6 does not say, and may have left out an argument before this one. So it goes by name, unless the
      // operator is one of those that take any forms by position alone.
      const Value kind = optional_field(input, "kind");
      const bool is_positional = kind.is_none() ? positional.empty() || keyword.empty() || name.find("upsample_") <= 1
                                                : kind.as_int() == kPositional;
      if (is_positional && named.empty()) {
        positional.push_back(code);
      } else {
        named.push_back(keyword_code(keyword, code));
      }
    }
    // Where numbers stand for all of its tensors, the operator would be taken for Python's.
    const auto gives_number = [](const Value& input) {
      const Value& argument = field(input, "arg");
      return Variant(argument).kind.starts_with("as_sym_") ? !items_in(argument) : constant_in(argument).has_value();
    };
    if (package == "aten" && target.substr(target.rfind('.')).starts_with(".Tensor") && !positional.empty() &&
        std::ranges::all_of(inputs, gives_number)) {
      positional[0] = format("torch.tensor({})", positional[0]);
    }
    positional.insert(positional.end(), named.begin(), named.end());
    return format("ops.{}.{}({})", package, name, join(positional));
  }

  // A variable for each operand, so that a subgraph may use one any number of times.
  Codes operands_of(std::span<const Value> arguments) {
    Codes operands;
    for (const Value& argument : flattened(arguments)) {
      const std::string code = code_of(argument);
      operands.push_back(name_in(argument).empty() ? out_.assign("operand", code) : code);
    }
    return operands;
  }

  Codes write_subgraph(const Value& argument, Codes inputs, const Codes& more_inputs = {}) {
    inputs.insert(inputs.end(), more_inputs.begin(), more_inputs.end());
    return write_graph(out_, field(field(argument, "as_graph"), "graph"), inputs);
  }

  void write_block(const std::string& heading, const Value& graph, const Codes& operands, const Codes& targets) {
    out_.line(heading);
    out_.indent();
    const size_t start = out_.text.size();
    const Codes results = write_subgraph(graph, operands);
    // A wrapper whose results are not used has no outputs.
    if (std::ranges::any_of(targets, [](const std::string& name) { return name != "_"; })) assign_all(targets, results);
    if (out_.text.size() == start) out_.line("pass");
    out_.dedent();
  }

  // False for an operator that we lack.
  bool write_control(const std::string& name, std::span<const Value> arguments, std::span<const Value> outputs) {
    if (name == "cond" && arguments.size() == 4) {
      const std::string heading = format("if {}:", code_of(arguments[0]));
      const Codes operands = operands_of(arguments.subspan(3));
      const Codes targets = targets_for(outputs);
      write_block(heading, arguments[1], operands, targets);
      write_block("else:", arguments[2], operands, targets);
    } else if (name == "wrap_with_set_grad_enabled" && arguments.size() >= 2) {
      const bool enables = field(arguments[0], "as_bool").as_bool();
      const Codes operands = operands_of(arguments.subspan(2));
      write_block(enables ? "with torch.enable_grad():" : "with torch.no_grad():", arguments[1], operands,
                  targets_for(outputs));
    } else if (name == "wrap_with_autocast" && arguments.size() >= 5) {
      write_autocast(arguments, outputs);
    } else if (name == "while_loop" && arguments.size() == 4) {
      write_while_loop(arguments, outputs);
    } else if (name == "map_impl" && arguments.size() == 3) {
      write_scan(arguments[0], {}, arguments[1], arguments[2], outputs);
    } else if (name == "scan" && arguments.size() == 4) {
      write_scan(arguments[0], operands_of(arguments.subspan(1, 1)), arguments[2], arguments[3], outputs);
    } else {
      return false;
    }
    return true;
  }

  // The arguments are the device, the dtype, whether it is on, whether it caches, the graph and the operands.
  void write_autocast(std::span<const Value> arguments, std::span<const Value> outputs) {
    const Codes operands = operands_of(arguments.subspan(5));
    const std::string device(text_field(arguments[0], "as_string"));
    // No tensor of ours is on any other.
    if (device != "cpu" && device != "cuda") {
      return write_block("if True:", arguments[4], operands, targets_for(outputs));
    }
    const std::string dtype =
        constant_in(arguments[1]) ? format("torch.get_autocast_dtype('{}')", device) : code_of(arguments[1]);
    const std::string outer =
        out_.assign("mode", format("ops.prim.SwapAutocast(({}, {}), '{}')", code_of(arguments[2]), dtype, device));
    write_block("try:", arguments[4], operands, targets_for(outputs));
    out_.line("finally:");
    out_.line(format("  ops.prim.SwapAutocast({}, '{}')", outer, device));
  }

  // The next values are all found before any is stored, since they may be each other's old ones.
  void carry(const Codes& carried, std::span<const std::string> next) {
    Codes held;
    for (const std::string& code : next) held.push_back(out_.assign("next", code));
    assign_all(carried, held);
  }

  // The arguments are the condition's graph, the body's, what is carried, and what else both of them read.
  void write_while_loop(std::span<const Value> arguments, std::span<const Value> outputs) {
    Codes carried;
    for (const Value& first : flattened(arguments.subspan(2, 1))) {
      // A loop that never runs gives new tensors too.
      carried.push_back(
          out_.assign("carried", is_tensor(first) ? format("torch.clone({})", code_of(first)) : code_of(first)));
    }
    const Codes others = operands_of(arguments.subspan(3));
    out_.line("while True:");
    out_.indent();
    const Codes goes_on = write_subgraph(arguments[0], carried, others);
    if (goes_on.size() != 1) fail("the condition of a loop has {} results", goes_on.size());
    out_.line(format("if not {}:", goes_on[0]));
    out_.line("  break");
    carry(carried, write_subgraph(arguments[1], carried, others));
    out_.dedent();
    assign_all(targets_for(outputs), carried);
  }

  // The body takes what is carried and a row of each sequence. It gives what to carry on, and then rows to be stacked.
  void write_scan(const Value& body, Codes carried, const Value& sequences, const Value& more,
                  std::span<const Value> outputs) {
    const Codes wholes = operands_of({&sequences, 1});
    const Codes others = operands_of({&more, 1});
    if (wholes.empty() || outputs.size() < carried.size()) fail("a scan lacks a sequence or a result");
    for (std::string& name : carried) name = out_.assign("carried", name);
    Codes stacks(outputs.size() - carried.size());
    for (std::string& name : stacks) name = out_.assign("rows", "[]");
    const std::string index = out_.variable("index");
    out_.line(format("for {} in range(torch.size({}, 0)):", index, wholes[0]));
    out_.indent();
    Codes inputs = carried;
    for (const std::string& whole : wholes) {
      inputs.push_back(out_.assign("row", format("torch.select({}, 0, {})", whole, index)));
    }
    const Codes results = write_subgraph(body, inputs, others);
    if (results.size() != outputs.size()) fail("a graph gives {} results for {}", results.size(), outputs.size());
    for (size_t i = 0; i < stacks.size(); ++i) {
      out_.line(format("{}.append({})", stacks[i], results[carried.size() + i]));
    }
    carry(carried, std::span(results).first(carried.size()));
    out_.dedent();
    for (const std::string& rows : stacks) carried.push_back(format("torch.stack({})", rows));
    assign_all(targets_for(outputs), carried);
  }

  Writer& out_;
  Value graph_;
  std::unordered_map<std::string, std::string> variables_;  // by the graph's names
};

}  // namespace

std::vector<std::string> write_graph(Writer& out, const Value& graph, const std::vector<std::string>& inputs) {
  guard_stack();
  return GraphWriter(out).write(graph, inputs);
}

std::string name_in(const Value& argument) {
  const auto [kind, value] = unwrapped(argument);
  return kind == "as_tensor" ? text_field(value, "name") : kind == "as_name" ? value.as_str() : "";
}

std::optional<Value> constant_in(const Value& argument) {
  const auto [kind, value] = unwrapped(argument);
  if (kind == "as_none") return Value();
  if (kind == "as_int") return value.as_int();
  if (kind == "as_bool") return value.as_bool();
  if (kind == "as_float") return real_in(value);
  if (kind == "as_string") return value.as_str();
  return std::nullopt;
}

}  // namespace rl::exported
