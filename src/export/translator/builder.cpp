#include "export/translator/builder.h"

namespace rl::translation {
namespace {

using typed::Expr;

std::string tuple_class_key(std::string name, const std::vector<Symbol>& fields) {
  name.erase(0, name.rfind('.') + 1);
  for (const Symbol& field : fields) name += " " + field.text();
  return name;
}

}  // namespace

InsertionPoint Builder::start_of(typed::Block& block, const InsertionPoint& outer) {
  return {&block, open_region(outer.region), outer.refinements};
}

int Builder::open_region(int parent) {
  regions_.push_back({parent});
  return static_cast<int>(regions_.size()) - 1;
}

void Builder::merge_regions_into(int outer) {
  for (int region = here_.region; region > outer; region = regions_[region].parent) regions_[region].is_merged = true;
  here_.region = resolve(here_.region);
}

int Builder::resolve(int region) const {
  while (regions_[region].is_merged) region = regions_[region].parent;
  return region;
}

bool Builder::dominates(int region) const {
  const int outer = resolve(region);
  int inner = here_.region;
  while (inner > outer) inner = regions_[inner].parent;
  return inner == outer;
}

Value Builder::refined(Value value) const {
  for (const auto& [wide, narrow] : here_.refinements) {
    if (wide.is(value)) value = narrow;
  }
  return value;
}

Expr Builder::new_variable() { return typed::variable(format("_{}", variable_count_++)); }

Value Builder::emit(Expr code, const Type& type) {
  if (type.kind == Kind::None) {
    block().evaluate(std::move(code));
    return {};
  }
  Expr variable = new_variable();
  block().assign(variable, std::move(code));
  return residual(std::move(variable), type);
}

Value Builder::residual(Expr code, const Type& type) {
  if (type.kind == Kind::None) return {};
  if (type.kind != Kind::Tuple) return make_ref<Residual>(std::move(code), type);
  Values items;
  for (const Type& item : type.items) {
    const Expr index = typed::literal(static_cast<int64_t>(items.size()));
    items.push_back(residual({Expr::Kind::TupleItem, {code, index}}, item));
  }
  if (type.fields.empty()) return Value::tuple(std::move(items));
  return Value::tuple(std::move(items), tuple_class(type.name, type.fields));
}

Expr Builder::with_types(Expr::Kind kind, std::vector<Type> types, std::vector<Expr> operands) {
  for (const Type& type : types) types_.declare(type);
  return {.kind = kind, .operands = std::move(operands), .types = std::move(types)};
}

Expr Builder::cast(const Type& type, Expr value) { return with_types(Expr::Kind::Cast, {type}, {std::move(value)}); }

Expr Builder::annotate(const Type& type, Expr value) {
  return with_types(Expr::Kind::Annotate, {type}, {std::move(value)});
}

Value Builder::emit_empty_list(const Type& type) { return emit(annotate(type, {Expr::Kind::List}), type); }

Ref<TupleType> Builder::tuple_class(const std::string& name, const std::vector<Symbol>& fields) {
  Ref<TupleType>& known = tuple_classes_[tuple_class_key(name, fields)];
  if (!known) known = make_ref<TupleType>(name, fields);
  return known;
}

void Builder::register_tuple_class(const Ref<TupleType>& type) {
  tuple_classes_[tuple_class_key(type->name(), type->fields)] = type;
}

}  // namespace rl::translation
