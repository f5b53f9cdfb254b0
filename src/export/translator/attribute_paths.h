#pragma once

#include "export/model.h"

namespace rl::translation {

// The shortest way from `self` to each part below it, such as `self.encoder.layers`.
class AttributePaths {
 public:
  explicit AttributePaths(const Part& self) : self_(self) {}

  // Null if no attributes lead to the part.
  const typed::Expr* find(const Part& part);
  // Code that reads an attribute of the part. It is an obstacle if no attributes lead there.
  typed::Expr read(const Part& part, Symbol name);

 private:
  void search();

  const Part& self_;
  std::unordered_map<const Part*, typed::Expr> paths_;  // filled on first use
};

}  // namespace rl::translation
