// In the second form, the node lists the tensors that are written, and says how each argument views one of them:
//
//   auto_functionalized_v2(lab.bump, gain=2, _all_bases=[x],      copy_1 = torch.clone(x_0)
//       _rows_base_index=0, _rows_slice_dim=0,                    ops.lab.bump(gain=2,
//       _rows_slice_start=1, _rows_slice_end=3)                                rows=torch.slice(copy_1, 0, 1, 3))
//
// A list has `_rows_length`, and its items are described as `_rows_0` and so on.
#include "archive/exported/functionalized.h"

#include "archive/exported/json.h"
#include "runtime/protocol.h"
#include "runtime/schema.h"

namespace rl::exported {
namespace {

constexpr std::string_view kBaseIndex = "_base_index";
constexpr std::string_view kLength = "_length";

bool is_none(const Value& argument) { return Variant(argument).kind == "as_none"; }

Value take(FunctionalizedNode& node, const std::string& name) {
  auto entry = node.arguments.extract(name);
  if (!entry) fail("a node of auto_functionalized lacks '{}'", name);
  return std::move(entry.mapped());
}

CallOnCopies with_other_arguments(CallOnCopies call, const FunctionalizedNode& node) {
  for (const auto& [name, argument] : node.arguments) call.arguments.emplace_back(name, node.code_of(argument));
  return call;
}

// The arguments that have a description with this ending.
std::vector<std::string> described(const FunctionalizedNode& node, std::string_view ending) {
  std::vector<std::string> names;
  for (const auto& [key, argument] : node.arguments) {
    if (key.size() > ending.size() + 1 && key.starts_with('_') && key.ends_with(ending)) {
      names.push_back(key.substr(1, key.size() - ending.size() - 1));
    }
  }
  return names;
}

struct ViewReader {
  std::string view(const std::string& name) const {
    const std::string prefix = "_" + name;
    const Value index = take(node, prefix + std::string(kBaseIndex));
    if (is_none(index)) return "None";
    const auto place = static_cast<size_t>(field(index, "as_int").as_int());
    if (place >= copies.size()) fail("a node of auto_functionalized has no base for '{}'", name);
    const auto part = [&](const char* ending) { return node.code_of(take(node, prefix + ending)); };
    if (node.arguments.contains(prefix + "_storage_offset")) {
      return format("torch.as_strided({}, {}, {}, {} - {})", copies[place], part("_size"), part("_stride"),
                    part("_storage_offset"), node.offset_of(bases[place]));
    }
    if (node.arguments.contains(prefix + "_slice_dim")) {
      return format("torch.slice({}, {}, {}, {})", copies[place], part("_slice_dim"), part("_slice_start"),
                    part("_slice_end"));
    }
    return node.arguments.erase(prefix + "_alias") > 0 ? format("torch.alias({})", copies[place]) : copies[place];
  }

  std::string list(const std::string& name) const {
    const Value length = take(node, format("_{}{}", name, kLength));
    if (is_none(length)) return "None";
    std::vector<std::string> items;
    for (int64_t i = 0; i < field(length, "as_int").as_int(); ++i) items.push_back(view(format("{}_{}", name, i)));
    return "[" + join(items) + "]";
  }

  FunctionalizedNode& node;
  const std::vector<Value>& bases;
  const std::vector<std::string>& copies;
};

}  // namespace

CallOnCopies copy_written_arguments(Writer& out, FunctionalizedNode node, const std::string& schema) {
  CallOnCopies call;
  const Schema parsed(schema);
  for (const Schema::Argument& parameter : parsed.arguments) {
    if (!parameter.is_written) continue;
    const std::string& name = parameter.name.text();
    const auto entry = node.arguments.extract(name);
    std::string code = "None";
    if (entry && Variant(entry.mapped()).value.is_sequence()) {
      code = format("[None if item is None else torch.clone(item) for item in {}]", node.code_of(entry.mapped()));
    } else if (entry && !is_none(entry.mapped())) {
      code = format("torch.clone({})", node.code_of(entry.mapped()));
    }
    call.copies.push_back(out.assign("copy", code));
    call.arguments.emplace_back(name, call.copies.back());
  }
  return with_other_arguments(std::move(call), node);
}

CallOnCopies copy_bases(Writer& out, FunctionalizedNode node) {
  CallOnCopies call;
  const Value listed = Variant(take(node, "_all_bases")).value;
  const bool needs_strides = !described(node, "_storage_offset").empty();
  std::vector<Value> bases;
  for (const Value& tensor : listed.items()) {
    bases.push_back(Value::dict());
    bases.back().as_dict().set(std::string("as_tensor"), tensor);
    const std::string base = node.code_of(bases.back());
    call.copies.push_back(out.assign(
        "copy", needs_strides
                    ? format("torch.copy_(torch.new_empty_strided({0}, torch.size({0}), torch.stride({0})), {0})", base)
                    : format("torch.clone({})", base)));
  }
  const ViewReader reader{node, bases, call.copies};
  for (const std::string& name : described(node, kLength)) call.arguments.emplace_back(name, reader.list(name));
  for (const std::string& name : described(node, kBaseIndex)) call.arguments.emplace_back(name, reader.view(name));
  return with_other_arguments(std::move(call), node);
}

}  // namespace rl::exported
