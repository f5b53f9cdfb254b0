#include "export/translator/operator_facts.h"

#include <algorithm>

namespace rl::translation {
namespace {

constexpr std::string_view kOwnPackages[] = {"prim::", "attribute::", "math::"};
constexpr std::pair<std::string_view, size_t> kFewestArguments[] = {
    {"prim::RaiseException", 1}, {"prim::CallUnpacked", 3}, {"prim::generator", 2},
    {"prim::StoreCell", 2},      {"prim::CheckBound", 2},   {"prim::hasattr", 2},
    {"prim::getattr", 2},        {"prim::isinstance", 2},   {"aten::__is__", 2},
    {"aten::__isnot__", 2},      {"prim::fork", 1},         {"prim::wait", 1},
    {"aten::wait", 1},           {"prim::Enter", 1},        {"aten::set_grad_enabled", 1},
    {"prim::SwapAutocast", 1},
};

}  // namespace

bool is_in_own_package(const Operator& op) {
  return std::ranges::any_of(kOwnPackages,
                             [&](std::string_view package) { return op.name().text().starts_with(package); });
}

size_t fewest_arguments(const Operator& op) {
  for (const auto& [name, count] : kFewestArguments) {
    if (op.name() == name) return count;
  }
  return 0;
}

bool makes_only_tensors(const Operator& op) {
  return std::ranges::all_of(op.schemas(), [](std::string_view schema) {
    return schema.substr(schema.rfind("->")).find("Tensor") != std::string_view::npos;
  });
}

bool takes_only_tensors(const Operator& op) {
  return std::ranges::all_of(
      op.schemas(), [](std::string_view schema) { return schema.substr(schema.find('(')).starts_with("(Tensor "); });
}

std::string unqualified_name(const Operator& op) {
  const std::string& name = op.name().text();
  return name.substr(name.find("::") + 2);
}

}  // namespace rl::translation
