#include "export/translator/lifter.h"

#include <algorithm>

#include "runtime/typed_number.h"

namespace rl::translation {
namespace {

using typed::Expr;

const char* conversion_to(Kind number) {
  return number == Kind::Bool ? "aten::Bool" : number == Kind::Int ? "aten::Int" : "aten::Float";
}

// Whether the saved code would hold a plainer thing than the program does.
bool loses_identity(const Value& value, const Type& type, Use use) {
  if (use.escapes && !value.is_dict()) {
    // A tuple and a list that meet in one variable both become lists.
    const Kind from = value.is_tuple() ? Kind::Tuple : script_type_of(value).kind;
    if (type.kind == Kind::List && (from == Kind::Tuple || from == Kind::Sequence)) return true;
  }
  const auto* unknown = value.object_as<Residual>();
  const bool is_view = DictView::of(value) || (use.escapes && unknown && !unknown->viewed.is_none());
  return value.member() || is_view || has_flavor(value);
}

// Whether each value of the one type is, with no conversion, a value of the other.
bool is_subtype(TypeTable& types, const Type& type, const Type& wider) {
  if (types.are_same(type, wider)) return true;
  if (wider.kind == Kind::Union || wider.kind == Kind::Scalar) {
    return std::ranges::all_of(options_of(type), [&](const Type& option) {
      const std::optional<Type> wanted = option_like(wider, option);
      return wanted && (wanted->kind == Kind::Scalar || is_subtype(types, option, *wanted));
    });
  }
  const auto is_plain_tuple = [](const Type& each) { return each.kind == Kind::Tuple && each.fields.empty(); };
  return is_plain_tuple(type) && is_plain_tuple(wider) &&
         std::ranges::equal(type.items, wider.items,
                            [&](const Type& a, const Type& b) { return is_subtype(types, a, b); });
}

}  // namespace

bool has_flavor(const Value& value) { return flavor_of(value) != Flavor::Plain || !number_type(value).empty(); }

Expr Lifter::lift(const Value& value, const Type& type, Use use) {
  const RecursionGuard guard;
  if (loses_identity(value, type, use)) context_.exactness.mark_inexact();
  if (const auto* unknown = value.object_as<Residual>()) return lift_residual(*unknown, settled(type), use);
  if (type.kind == Kind::Any) return lift(value, settled(script_type_of(value)), use);
  if (type.kind == Kind::Union) {
    if (value.is_none()) return context_.builder.annotate(type, typed::literal({}));
    const Type option = option_like(type, script_type_of(value)).value_or(type.items[0]);
    return context_.builder.cast(type, lift(value, option, use));
  }
  if (!value.is_sequence() && !value.is_dict()) return lift_constant(value, type);
  if (use.escapes) escapes_.note_escape(value);
  return lift_items(value, type, use);
}

Expr Lifter::lift_constant(const Value& value, const Type& type) {
  Value plain = value;
  if (value.is_integral() && type.kind != Kind::Bool) {
    plain = type.kind == Kind::Float ? Value(value.as_float()) : Value(value.as_int());
  }
  if (value.is_int() && type.kind == Kind::Bool) plain = value.as_bool();
  if (value.is_str() && type.kind == Kind::Device) plain = value.as_device();
  context_.model.types.declare(script_type_of(plain));
  const Expr code = literal_of(plain) ? typed::literal(plain) : context_.model.constant(plain);
  return type.kind == Kind::Scalar ? context_.builder.cast(type, code) : code;
}

Expr Lifter::lift_residual(const Residual& value, const Type& type, Use use) {
  check_use(value, use);
  TypeTable& types = context_.model.types;
  if (types.are_same(type, value.type)) return value.code;
  if (is_subtype(types, value.type, type)) return context_.builder.cast(type, value.code);
  const Kind from = value.type.kind;
  if (type.kind == Kind::Union && from != Kind::Union && value.type.items.empty()) {
    return context_.builder.cast(type, lift_residual(value, type.items[0], use));
  }
  if (from == Kind::Tensor || from == Kind::Scalar || is_plain_number(from)) {
    if (type.kind == Kind::Scalar) return typed::call(from == Kind::Tensor ? "aten::item" : "aten::Int", {value.code});
    if (is_plain_number(type.kind)) return typed::call(conversion_to(type.kind), {value.code});
  }
  if (from == Kind::Str && type.kind == Kind::Device) return typed::call("aten::device", {value.code});
  // A container cannot be converted, but the next try can give it the wider type from the start.
  escapes_.widen_sites(value.allocation_sites, type);
  obstruct(format("TorchScript cannot use a {} as a {}", types.spell(value.type), types.spell(type)));
}

Expr Lifter::lift_items(const Value& container, const Type& type, Use use) {
  Builder& builder = context_.builder;
  if (has_flavor(container) || DictView::of(container)) context_.exactness.mark_inexact();
  const Type full = settled(type);
  std::vector<Expr> items;
  if (container.is_dict()) {
    if (!container.as_dict().factory.is_none()) obstruct("TorchScript has no defaultdict");
    for (const auto& [key, item] : container.as_dict().entries()) {
      Expr lifted = lift(item, full.items[1], use);
      items.push_back(lift(key, full.items[0], use));
      items.push_back(std::move(lifted));
    }
    return builder.annotate(full, {Expr::Kind::Dict, std::move(items)});
  }
  const bool is_tuple = full.kind == Kind::Tuple;
  if (!container.is_sequence() || full.items.empty() != (is_tuple && container.items().empty())) {
    obstruct(format("TorchScript cannot use a {} as a {}", type_name(container), to_annotation(full)));
  }
  for (const Value& item : container.items()) items.push_back(lift(item, full.items[is_tuple ? items.size() : 0], use));
  if (is_tuple && full.fields.empty()) return {Expr::Kind::Tuple, std::move(items)};
  if (is_tuple) return builder.with_types(Expr::Kind::Tuple, {full}, std::move(items));
  // TorchScript infers the right type only from items of a simple one.
  const bool is_inferred = !items.empty() && full.items[0].items.empty() && full.items[0].kind != Kind::Scalar;
  Expr list{Expr::Kind::List, std::move(items)};
  if (is_inferred) return list;
  return builder.annotate(full, std::move(list));
}

void Lifter::check_use(const Residual& value, Use use) {
  if (value.is_rough && !use.takes_rough_text) obstruct("TorchScript would format this text otherwise");
  if (value.alias_of) {
    value.alias_of->is_aliased = true;
    if (value.alias_of->is_assigned) obstruct("it has another reference to an attribute that it assigns");
  }
  escapes_.check_view(value);
}

Value Lifter::allocate(const Value& value) {
  if (!is_container(value) || escapes_.is_tracked(value)) return value;
  const AllocationSite site = escapes_.track_new(value);
  const std::optional<Type> type = escapes_.run_time_type(value, site);
  if (!type) return value;
  Value result = context_.builder.emit(lift_items(value, *type, {.escapes = true}), *type);
  if (auto* made = result.object_as<Residual>()) {
    made->allocation_sites = {site};
    made->is_fresh = true;
  }
  return result;
}

}  // namespace rl::translation
