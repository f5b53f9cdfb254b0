#include "export/translator/attribute_paths.h"

#include <queue>

namespace rl::translation {

const typed::Expr* AttributePaths::find(const Part& part) {
  if (paths_.empty()) search();
  const auto path = paths_.find(&part);
  return path == paths_.end() ? nullptr : &path->second;
}

typed::Expr AttributePaths::read(const Part& part, Symbol name) {
  const typed::Expr* path = find(part);
  if (!path) obstruct("it reads an attribute of a module that is not its own");
  return typed::attribute(*path, name);
}

void AttributePaths::search() {
  paths_.emplace(&self_, typed::variable("self"));
  std::queue<const Part*> pending;
  for (pending.push(&self_); !pending.empty(); pending.pop()) {
    const Part& part = *pending.front();
    for (const Outline::Member& member : part.outline.members) {
      const auto attribute = part.attributes.find(member.name);
      const Part* child = attribute == part.attributes.end() ? nullptr : attribute->second.child;
      if (!child || paths_.contains(child)) continue;
      paths_.emplace(child, typed::attribute(paths_.at(&part), member.name));
      pending.push(child);
    }
  }
}

}  // namespace rl::translation
