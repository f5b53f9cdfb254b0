#include "export/translator/operator_facts.h"

#include <algorithm>

namespace rl::translation {
namespace {

constexpr std::string_view kCarriers[] = {
    "prim::TupleConstruct",
    "prim::ListConstruct",
    "prim::DictConstruct",
    "prim::slice",
    "prim::unchecked_unwrap_optional",
    "aten::_unwrap_optional",
};
constexpr std::string_view kEffects[] = {
    "prim::print",
    "aten::warn",
    "aten::is_grad_enabled",
    "aten::manual_seed",
    "aten::get_default_dtype",
    "aten::is_autocast_enabled",
    "aten::is_inference_mode_enabled",
    "prim::can_recompute",
    "prim::apply_on_host",
};
constexpr std::string_view kWalkers[] = {"prim::sum", "prim::sum_3_12", "prim::sum_3_14", "prim::any",
                                         "prim::all", "prim::min",      "prim::max",      "prim::sorted"};
constexpr std::string_view kByteMethods[] = {
    "upper",   "lower",   "capitalize", "title",     "swapcase",  "isupper", "islower",     "istitle",
    "isalpha", "isalnum", "isdigit",    "isdecimal", "isnumeric", "isspace", "isprintable", "isidentifier",
    "find",    "rfind",   "index",      "rindex",    "center",    "ljust",   "rjust",       "zfill",
};
constexpr std::string_view kOwnPackages[] = {"prim::", "attribute::", "math::"};
constexpr std::pair<std::string_view, size_t> kFewestArguments[] = {
    {"prim::RaiseException", 1}, {"prim::CallUnpacked", 3}, {"prim::generator", 2},
    {"prim::StoreCell", 2},      {"prim::CheckBound", 2},   {"prim::hasattr", 2},
    {"prim::getattr", 2},        {"prim::isinstance", 2},   {"aten::__is__", 2},
    {"aten::__isnot__", 2},      {"prim::fork", 1},         {"prim::wait", 1},
    {"aten::wait", 1},           {"prim::Enter", 1},        {"aten::set_grad_enabled", 1},
};

bool has(std::span<const std::string_view> names, std::string_view name) { return std::ranges::count(names, name) > 0; }

}  // namespace

bool is_carrier(const Operator& op) { return has(kCarriers, op.name().text()); }

bool has_effects(const Operator& op) { return has(kEffects, op.name().text()); }

bool is_walker(const Operator& op) { return has(kWalkers, op.name().text()); }

bool is_byte_method(const Operator& op) { return has(kByteMethods, unqualified_name(op)); }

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
