#pragma once

#include "export/translator/values.h"

namespace rl::translation {

// The end of one path through the code that has been written.
struct InsertionPoint {
  typed::Block* block = nullptr;
  int region = 0;
  std::vector<std::pair<Value, Value>> refinements = {};  // values, each with what the tests on this path make of it
};

// Appends statements to the typed IR, and tracks the regions that they lie in.
//
// A region is code that runs entirely or not at all: the body of the method (region 0), an arm of a branch, or the body
// of a loop. State may be changed at translation time only in the region that created it. Anywhere else, whether the
// change happens is not known until run time.
class Builder {
 public:
  Builder(TypeTable& types, typed::Block& body) : types_(types), here_{&body} {}

  const InsertionPoint& here() const { return here_; }
  void move_to(InsertionPoint point) { here_ = std::move(point); }
  typed::Block& block() const { return *here_.block; }
  // The start of a block that runs only sometimes, inside the code at `outer`.
  InsertionPoint start_of(typed::Block& block, const InsertionPoint& outer);

  int region() const { return here_.region; }
  int open_region(int parent);
  // Merges the current region into `outer`, once all the other paths from there are known to raise.
  void merge_regions_into(int outer);
  bool are_same_region(int a, int b) const { return resolve(a) == resolve(b); }
  bool is_current(int region) const { return are_same_region(region, here_.region); }
  bool is_unconditional() const { return is_current(0); }
  // Whether the region's code has surely run if the current one's does.
  bool dominates(int region) const;

  // From here on, `narrow` replaces `wide`.
  void refine(const Value& wide, Value narrow) { here_.refinements.emplace_back(wide, std::move(narrow)); }
  Value refined(Value value) const;

  typed::Expr new_variable();
  // It grows whenever code is written for an unknown value, which tells whether a step has done so.
  int variable_count() const { return variable_count_; }
  // Writes the expression as a statement, and gives its value.
  Value emit(typed::Expr code, const Type& type);
  // The value that an expression stands for. A tuple becomes a real tuple of residuals, and None becomes None.
  Value residual(typed::Expr code, const Type& type);

  // Expressions that name a type. Each is an obstacle if TorchScript has no such type.
  typed::Expr with_types(typed::Expr::Kind kind, std::vector<Type> types, std::vector<typed::Expr> operands = {});
  typed::Expr cast(const Type& type, typed::Expr value);
  typed::Expr annotate(const Type& type, typed::Expr value);
  // A new list at run time.
  Value emit_empty_list(const Type& type);

  // The class for residual named tuples of this name and these fields: the real one, if it has been registered.
  Ref<TupleType> tuple_class(const std::string& name, const std::vector<Symbol>& fields);
  void register_tuple_class(const Ref<TupleType>& type);

 private:
  struct Region {
    int parent;
    bool is_merged = false;  // with its parent
  };

  int resolve(int region) const;

  TypeTable& types_;
  InsertionPoint here_;
  std::vector<Region> regions_{{-1}};  // a parent comes before its children
  int variable_count_ = 0;
  std::unordered_map<std::string, Ref<TupleType>> tuple_classes_;
};

}  // namespace rl::translation
