#include "archive/exported/trees.h"

#include <algorithm>

#include "archive/exported/json.h"
#include "runtime/protocol.h"

namespace rl::exported {
namespace {

using Kind = Tree::Kind;

constexpr int64_t kTreeVersion = 1;

// The keys that a node's context lists, for a dict, a defaultdict, a dataclass and their like.
std::optional<std::vector<Value>> keys_in(Value context, size_t count) {
  if (context.is_str() && context.as_str().starts_with('[')) {
    context = parse_json(context.as_str(), "a container's keys");
  }
  if (context.is_dict()) context = optional_field(context, "dict_context");
  if (!context.is_tuple()) return std::nullopt;
  // A dataclass lists the fields that it has, and then those that are None.
  const auto is_list = [](const Value& part) { return part.is_tuple(); };
  const bool has_groups = context.items().size() == 2 && std::ranges::all_of(context.items(), is_list);
  const std::vector<Value>& keys = has_groups ? context.items()[0].items() : context.items();
  if (keys.size() != count ||
      std::ranges::any_of(keys, [](const Value& key) { return key.identity() && !key.is_str(); })) {
    return std::nullopt;
  }
  return keys;
}

bool has_plain_names(const std::vector<Value>& fields, size_t count) {
  return fields.size() == count && std::ranges::all_of(fields, is_plain_name, &Value::as_str);
}

Tree read_node(const Value& node, const Value& named_tuples) {
  guard_stack();
  if (field(node, "type").is_none()) return {};
  const std::string& type = text_field(node, "type");
  const Value& context = field(node, "context");
  Tree tree{Kind::Tuple};
  for (const Value& child : list_field(node, "children_spec")) tree.children.push_back(read_node(child, named_tuples));
  if (type == "builtins.list" || type == "collections.deque" || type.ends_with(".immutable_list")) {
    tree.kind = Kind::List;
  } else if (type == "collections.namedtuple") {
    const Value* known = named_tuples.is_none() ? nullptr : named_tuples.as_dict().find(context.as_str());
    if (known && has_plain_names(list_field(*known, "field_names"), tree.children.size())) {
      tree.keys = list_field(*known, "field_names");
    }
    tree.name = context.as_str();
  } else if (auto keys = keys_in(context, tree.children.size())) {
    tree.kind = Kind::Dict;
    tree.keys = std::move(*keys);
  } else if (type == "builtins.dict" || type == "collections.OrderedDict") {
    fail_as(kUnsupported, "the program takes or gives a dict whose keys are not strings or numbers");
  }
  return tree;
}

std::string take_first(std::span<const std::string>& leaves) {
  ensure(!leaves.empty(), "the leaves of a tree have been counted");
  const std::string& first = leaves[0];
  leaves = leaves.subspan(1);
  return first;
}

std::vector<std::string> key_literals(const Tree& tree) {
  std::vector<std::string> keys;
  std::ranges::transform(tree.keys, std::back_inserter(keys), literal);
  return keys;
}

}  // namespace

Tree read_tree(const std::string& json, const Value& named_tuples) {
  const Value pair = parse_json(json, "the form of the arguments or results");
  if (pair.items().size() != 2 || pair.items()[0].as_int() != kTreeVersion) {
    fail_as(kUnsupported, "the arguments or results are described in a newer way than we read; update Rushlight");
  }
  return read_node(pair.items()[1], named_tuples);
}

size_t count_leaves(const Tree& tree) {
  size_t count = tree.kind == Kind::Leaf ? 1 : 0;
  for (const Tree& child : tree.children) count += count_leaves(child);
  return count;
}

void write_unpacking(Writer& out, const Tree& tree, const Input& whole, std::vector<Input>& leaves) {
  guard_stack();
  const auto& [path, variable] = whole;
  if (tree.kind == Kind::Leaf) return leaves.push_back(whole);
  const bool is_dict = tree.kind == Kind::Dict;
  const size_t count = tree.children.size();
  const std::vector<std::string> keys = key_literals(tree);
  const std::string message = literal(is_dict ? format("{} must be a dict with the keys [{}]", path, join(keys))
                                              : format("{} must be a tuple or a list of {} items", path, count));
  out.raise_if(format("not isinstance({}, {})", variable, is_dict ? "dict" : "(tuple, list)"), "ValueError", message);
  out.raise_if(format("len({}) != {}", variable, count), "ValueError", message);
  for (size_t i = 0; i < count; ++i) {
    const std::string key = is_dict ? keys[i] : std::to_string(i);
    if (is_dict) {
      out.raise_if(format("{} not in {}", key, variable), "ValueError",
                   literal(format("{} lacks the key {}", path, key)));
    }
    const std::string inner =
        is_dict || keys.empty() ? format("{}[{}]", path, key) : path + "." + tree.keys[i].as_str();
    // The comment shows the path in an error's excerpt, and counts it against the limit on source.
    const std::string item = out.assign("item", format("{}[{}]  # {}", variable, key, literal(inner)));
    write_unpacking(out, tree.children[i], {inner, item}, leaves);
  }
}

std::string packed(Writer& out, const Tree& tree, std::span<const std::string>& leaves) {
  guard_stack();
  if (tree.kind == Kind::Leaf) return take_first(leaves);
  std::vector<std::string> items;
  for (const Tree& child : tree.children) items.push_back(packed(out, child, leaves));
  if (tree.kind == Kind::List) return "[" + join(items) + "]";
  if (tree.kind == Kind::Dict) {
    for (size_t i = 0; i < items.size(); ++i) items[i] = literal(tree.keys[i]) + ": " + items[i];
    return "{" + join(items) + "}";
  }
  std::vector<Symbol> fields;
  for (const Value& key : tree.keys) fields.emplace_back(key.as_str());
  const std::string name = tree.name.substr(tree.name.rfind('.') + 1);
  if (fields.empty()) return tuple_of(items);
  const auto type = make_ref<TupleType>("__torch__." + (is_plain_name(name) ? name : "Result"), std::move(fields));
  return out.constant(name, type) + tuple_of(items);
}

std::string annotation_of(const Tree& tree, std::span<const std::string>& leaves) {
  guard_stack();
  if (tree.kind == Kind::Leaf) return take_first(leaves);
  std::vector<std::string> items;
  for (const Tree& child : tree.children) items.push_back(annotation_of(child, leaves));
  if (tree.kind == Kind::Tuple) return items.empty() ? "Any" : "Tuple[" + join(items) + "]";
  const bool is_uniform = !items.empty() && std::ranges::count(items, items[0]) == std::ssize(items);
  const std::string item = is_uniform ? items[0] : items.empty() ? "Tensor" : "Any";
  if (tree.kind == Kind::List) return "List[" + item + "]";
  const char* key = std::ranges::all_of(tree.keys, &Value::is_str)   ? "str"
                    : std::ranges::all_of(tree.keys, &Value::is_int) ? "int"
                                                                     : "Any";
  return format("Dict[{}, {}]", key, item);
}

}  // namespace rl::exported
