#pragma once

#include <optional>

#include "script/expression_parser.h"

namespace rl {

// Parses the patterns of a `match` into conditions on its subject, which bind names with `:=`. In effect, `case [0, y]`
// becomes `IsSequence(s) and len(s) == 2 and s[0] == 0 and (y := s[1],)`. The tuple makes a capture always true.
class PatternParser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

 protected:
  // All that stands between `case` and the guard.
  Expr case_pattern(const Expr& subject);

 private:
  Expr pattern(const Expr& subject);
  Expr closed_pattern(const Expr& subject);
  Expr capture(const Expr& value);
  // The number of items from here to the closing bracket, or nothing for one item with no comma or star.
  std::optional<int64_t> count_items() const;
  Expr sequence(const Expr& subject, int64_t count);
  Expr mapping(const Expr& subject);
  Expr instance(const Expr& subject, const Expr& type);
  Expr dotted_value();
};

}  // namespace rl
