#include "outlines.h"

#include <algorithm>

#include "script/syntax.h"

namespace rl {
namespace {

// In the order of Outline::Role.
constexpr std::string_view kRoles[] = {"parameter", "buffer", "submodule", "attribute", "constant", "internal"};

}  // namespace

std::optional<Outline> outline_of(nb::handle object) {
  const nb::object found = border_function("outline_of")(object);
  if (found.is_none()) return std::nullopt;
  Outline outline{python_text(found[0]), found[1].is(Py_True), {}, {}};
  for (const nb::handle member : found[2]) {
    const auto role = std::ranges::find(kRoles, python_text(member[1])) - std::begin(kRoles);
    outline.members.push_back({Symbol(python_text(member[0])), static_cast<Outline::Role>(role),
                               member[2].is_none() ? Type() : parse_type(python_text(member[2]))});
  }
  for (const nb::handle method : found[3]) outline.methods.emplace_back(python_text(method));
  return outline;
}

nb::object outline_to_python(const Outline& outline) {
  nb::list members;
  nb::list methods;
  for (const Outline::Member& member : outline.members) {
    members.append(nb::make_tuple(python_name(member.name), to_python_str(kRoles[static_cast<size_t>(member.role)]),
                                  member.dropped));
  }
  for (const Symbol& method : outline.methods) methods.append(python_name(method));
  return nb::make_tuple(to_python_str(outline.class_name), outline.is_module, members, methods);
}

}  // namespace rl
