#include "export/type_table.h"

#include "base/text.h"
#include "export/script_types.h"

namespace rl {
namespace {

using Kind = Type::Kind;

constexpr std::string_view kGradSwitch = R"(class GradSwitch:
  enabled : bool
  previous : bool
  def __enter__(self: __torch__.rushlight.GradSwitch) -> NoneType:
    self.previous = torch.is_grad_enabled()
    torch.set_grad_enabled(self.enabled)
    return None
  def __exit__(self: __torch__.rushlight.GradSwitch, kind: Any, error: Any, trace: Any) -> NoneType:
    torch.set_grad_enabled(self.previous)
    return None
)";

}  // namespace

std::string TypeTable::spell(const Type& type) {
  if (!is_expressible(type)) obstruct(format("TorchScript has no type for a value of type {}", to_annotation(type)));
  std::vector<std::string> items;
  for (const Type& item : settled(type).items) items.push_back(spell(item));
  switch (type.kind) {
    case Kind::Any: return "Tensor";
    case Kind::DType: return "int";
    case Kind::List:
    case Kind::Sequence: return format("List[{}]", items[0]);
    case Kind::Dict: return format("Dict[{}]", join(items));
    case Kind::Union:
      return items.size() == 2 && type.items[1].kind == Kind::None ? format("Optional[{}]", items[0])
                                                                   : format("Union[{}]", join(items));
    case Kind::Tuple: break;
    default: return to_annotation(type);
  }
  if (type.fields.empty()) return format("Tuple[{}]", items.empty() ? "()" : join(items));
  std::string name = type.name.substr(type.name.rfind('.') + 1);
  if (!is_identifier(name)) name = "Result";
  std::string fields;
  for (size_t i = 0; i < items.size(); ++i) fields += format("  {} : {}\n", type.fields[i], items[i]);
  const auto [entry, is_new] = tuple_classes_.try_emplace(name + fields, name);
  if (is_new) {
    if (definitions_.find(format("class {}(", name)) != std::string::npos) {
      entry->second += format("_{}", tuple_classes_.size());
    }
    definitions_ += format("class {}(NamedTuple):\n{}", entry->second, fields);
  }
  return format("{}.{}", kSupportPackage, entry->second);
}

bool TypeTable::are_same(const Type& a, const Type& b) {
  const std::string first = spell(a);
  return first == spell(b);
}

std::string TypeTable::grad_switch() {
  if (definitions_.find(kGradSwitch) == std::string::npos) definitions_ += kGradSwitch;
  return format("{}.GradSwitch", kSupportPackage);
}

}  // namespace rl
