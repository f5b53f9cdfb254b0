// Most operators need no code of their own for complex values: a rule runs the real function on their parts.
// An operator names its rule in its definition, as an OnComplex.
#include <bit>
#include <cmath>

#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/python/python.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/rearranging.h"
#include "runtime/complex_number.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

// The arguments that hold elements, as opposed to indices, masks and settings. So does what `...` takes.
constexpr std::string_view kElementArguments[] = {
    "self",  "input", "A",   "tensors", "first",      "sequences", "data", "other",   "src",    "source",
    "value", "s",     "end", "start",   "fill_value", "values",    "y",    "prepend", "append", "padding_value",
};

std::vector<Value*> elements_of(RealCall& call) {
  std::vector<Value*> found;
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const Schema::Argument& argument = call.schema->arguments[i];
    const Type& type = argument.type.kind == Type::Kind::Union ? argument.type.items[0] : argument.type;
    if (type.kind != Type::Kind::Int && std::ranges::count(kElementArguments, argument.name.text()) > 0) {
      found.push_back(&call.arguments[i]);
    }
  }
  for (Value& value : call.rest) found.push_back(&value);
  return found;
}

Value map_leaves(const Value& value, const std::function<Value(const Value&)>& change) {
  if (!value.is_sequence() && value.kind() != Value::Kind::Range) return change(value);
  const RecursionGuard guard;
  std::vector<Value> items = collect(value);
  for (Value& item : items) item = map_leaves(item, change);
  return value.is_tuple() ? Value::tuple(std::move(items)) : Value::list(std::move(items));
}

Value real_part(const Value& value) {
  if (const auto* z = value.object_as<ComplexNumber>()) return z->re;
  return value.is_complex_tensor() ? select(value.as_any_tensor(), -1, 0) : value;
}

Value imaginary_part(const Value& value) {
  if (const auto* z = value.object_as<ComplexNumber>()) return z->im;
  if (value.is_tensor()) return imaginary(parts_of(value.as_any_tensor()));
  return value.is_float() ? Value(0.0) : value.is_number() ? Value(0) : value;
}

Value outline(const Value& value) { return value.is_tensor() ? outline_of(value.as_any_tensor()) : value; }

RealCall with_elements(RealCall call, Value (*part)(const Value&)) {
  for (Value* value : elements_of(call)) *value = map_leaves(*value, part);
  return call;
}

Value joined_results(const Value& re, const Value& im) {
  if (!re.is_sequence()) return joined({re.as_tensor(), im.is_none() ? Tensor() : im.as_tensor()});
  std::vector<Value> items;
  for (size_t i = 0; i < re.items().size(); ++i) items.push_back(joined_results(re.items()[i], im.items()[i]));
  return Value::tuple(std::move(items));
}

// Takes from a call the options that concern the whole result, so that it makes a part.
class WholeOptions {
 public:
  explicit WholeOptions(RealCall& call) {
    if (Value* given = call.find("dtype"); given && !given->is_none()) {
      dtype_ = given->as_any_dtype();
      *given = part_type(*dtype_);
    }
    if (Value* given = call.find("requires_grad")) requires_grad_ = std::exchange(*given, false).as_bool();
  }

  bool wants_real() const { return dtype_ && !is_complex(*dtype_); }
  Value finish(const Value& result) const {
    return requires_grad_ ? with_requires_grad(result.as_any_tensor(), true) : result;
  }

 private:
  std::optional<DType> dtype_;
  bool requires_grad_ = false;
};

// For an operator that is linear in its elements, with real coefficients: each part of the result comes from the same
// part of those. If it writes to its first argument, it writes to each part in turn.
Value by_parts(RealCall& call) {
  const WholeOptions options(call);
  if (options.wants_real() && call.find("dtype")->as_dtype() == DType::Bool) refuse_complex(call.schema->text);
  const std::string name = schema_name(call.schema->text);
  const bool writes = call.implementation->traits.has(kWritesFirst) || !out_of_place_name(name).empty();
  if (writes && domain_of(call.arguments[0].as_any_tensor()) == Domain::Conjugate) {
    fail_as(kUnsupported, "{} on a conjugate view is not supported; call resolve_conj() first", name);
  }
  const Value re = with_elements(call, real_part).run();
  if (options.wants_real()) return options.finish(re);
  const Value im = with_elements(call, imaginary_part).run();
  if (writes) return re.is_none() ? re : call.arguments[0];
  return options.finish(joined_results(re, im));
}

// The same where the result has the dtype of the first argument, and does not promote.
Value into_parts(RealCall& call) {
  const Value* const dtype = call.find("dtype");
  if (!call.arguments[0].is_complex_tensor() && (!dtype || dtype->is_none())) {
    fail("{}: a tensor of dtype {} cannot take complex values", schema_name(call.schema->text),
         call.arguments[0].as_tensor().dtype());
  }
  const Value* const reduction = call.find("reduce");
  if (reduction && !reduction->is_none() && reduction->as_str() != "add") refuse_complex(call.schema->text);
  return by_parts(call);
}

Value as_tensor(RealCall& call) {
  const Value& data = call.arguments[0];
  const Value& dtype = call.arguments[1];
  const bool stays = data.is_tensor() && (dtype.is_none() || dtype.as_any_dtype() == dtype_of(data.as_any_tensor()));
  return stays ? data : by_parts(call);
}

// For an operator that makes a tensor of real numbers, and reads no elements.
Value real_valued(RealCall& call) {
  const WholeOptions options(call);
  const Value re = with_elements(call, outline).run();
  return options.finish(options.wants_real() ? re : joined_results(re, {}));
}

// Each part is drawn on its own. A normal distribution shares its variance between them.
template <bool is_normal>
Value drawn(RealCall& call) {
  const WholeOptions options(call);
  RealCall draw = with_elements(call, outline);
  if (options.wants_real()) return options.finish(draw.run());
  const auto part = [&] { return draw.run().as_tensor() * (is_normal ? std::sqrt(0.5) : 1.0); };
  return options.finish(joined({part(), part()}));
}

// For a question about sizes, strides or devices.
Value of_outline(RealCall& call) {
  for (Value& argument : call.arguments) argument = outline(argument);
  return call.run();
}

// For an operator that gives views, where it can. It runs on stand-ins that have the outlines of the complex
// tensors, and each view of a stand-in is then taken of its original.
class Viewer {
 public:
  Value run(RealCall& call) {
    // Such a tensor lends its shape.
    if (Value* other = call.find("other")) *other = outline(*other);
    RealCall trial = call;
    for (Value* value : elements_of(trial)) *value = map_leaves(*value, [&](const Value& x) { return stand_in(x); });
    if (originals_.empty()) return trial.run();
    Value views = map_leaves(trial.run(), [&](const Value& view) { return view_of_original(view.as_tensor()); });
    if (!has_copied_) return views;
    if (!real_storages_.empty() && views.is_sequence()) refuse_complex(call.schema->text);
    return by_parts(call);
  }

 private:
  Value stand_in(const Value& value) {
    if (!value.is_tensor()) return value;
    const Tensor z = value.as_any_tensor();
    if (!is_complex(z)) {
      real_storages_.push_back(&z.storage());
      return value;
    }
    const Tensor shape = outline_of(z);
    const Tensor blank = full({z.storage().count / 2}, 0, z.dtype());
    return originals_.emplace_back(Tensor(blank.impl()->storage, shape.sizes(), shape.impl()->map), z).first;
  }

  Tensor view_of_original(const Tensor& view) {
    for (const auto& [stand_in, original] : originals_) {
      if (&view.storage() != &stand_in.storage()) continue;
      Tensor result = with_outline(original, view.sizes(), view.impl()->map);
      if (view.impl() != stand_in.impl()) return result;
      if (view.sizes() != outline_of(original).sizes() || view.impl()->map != outline_of(original).impl()->map) {
        original.impl()->sizes = result.sizes();
        original.impl()->map = result.impl()->map;
      }
      return original;
    }
    has_copied_ |= std::ranges::count(real_storages_, &view.storage()) == 0;
    return view;
  }

  std::vector<std::pair<Tensor, Tensor>> originals_;
  std::vector<const Storage*> real_storages_;
  bool has_copied_ = false;
};

// The pairs of a row count as a longer row of real numbers.
Value view_as_dtype(RealCall& call) {
  const Tensor x = call.arguments[0].as_any_tensor();
  const DType dtype = call.arguments[1].as_any_dtype();
  if (domain_of(x) == Domain::Conjugate || outline_of(x).rank() == 0) refuse_complex(call.schema->text);
  if (is_complex(x)) call.arguments[0] = view(x, replace_axes(x, x.rank() - 2, x.rank(), {x.size(-2) * 2}));
  call.arguments[1] = part_type(dtype);
  const Tensor row = call.run().as_tensor();
  if (!is_complex(dtype)) return row;
  return call_operator("aten::view_as_complex",
                       {view(row, replace_axes(row, row.rank() - 1, row.rank(), {row.size(-1) / 2, 2}))});
}

Value as_view(RealCall& call) { return call.find("dtype") ? view_as_dtype(call) : Viewer().run(call); }

// These reach beyond a tensor or change it, and the stand-in would not know whether that is ours to do.
Value as_view_of_own(RealCall& call) {
  if (call.arguments[0].as_any_tensor().storage().is_exposed()) refuse_complex(call.schema->text);
  return as_view(call);
}

Value as_conjugate_view(RealCall& call) { return conjugate_view(as_view(call).as_any_tensor()); }

// For an operator that is linear in each of its tensors but one, which it adds. It runs for each choice of their parts.
Value sum_of_terms(RealCall& call, std::string_view addend, bool promotes) {
  constexpr int kMostFactors = 10;
  const auto with_factors = [&](const std::function<Value(const Value&)>& change) {
    RealCall term = call;
    const auto if_tensor = [&](const Value& leaf) { return leaf.is_tensor() ? change(leaf) : leaf; };
    for (Value& value : term.arguments) {
      if (&value != term.find(addend)) value = map_leaves(value, if_tensor);
    }
    for (Value& value : term.rest) value = map_leaves(value, if_tensor);
    return term;
  };
  const auto require_complex = [&](const Value& operand) {
    if (promotes || operand.is_complex_tensor()) return;
    fail("{} needs operands of one dtype, but got {} and complex values", schema_name(call.schema->text),
         operand.as_tensor().dtype());
  };
  int count = 0;
  with_factors([&](const Value& factor) {
    require_complex(factor);
    count += factor.is_complex_tensor();
    return factor;
  });
  if (count > kMostFactors) refuse_complex(call.schema->text);
  Tensor sums[2];
  for (unsigned choice = 0; choice < 1U << count; ++choice) {
    int place = 0;
    RealCall term = with_factors([&](const Value& factor) {
      return factor.is_complex_tensor() && (choice >> place++) % 2 == 1 ? imaginary_part(factor) : real_part(factor);
    });
    if (Value* added = term.find(addend); added && added->is_tensor()) {
      require_complex(*added);
      *added = choice == 0 ? real_part(*added) : imaginary_part(choice == 1 ? *added : real_part(*added));
    }
    const Tensor value = term.run().as_tensor();
    const int turns = std::popcount(choice);  // the power of i
    Tensor& sum = sums[turns % 2];
    sum = !sum ? value : turns % 4 < 2 ? sum + value : sum - value;
  }
  return joined({sums[0], sums[1]});
}

Value product(RealCall& call) { return sum_of_terms(call, "bias", false); }
Value promoting_product(RealCall& call) { return sum_of_terms(call, "", true); }
Value added_product(RealCall& call) { return sum_of_terms(call, "self", false); }

Value inner_product(RealCall& call) {
  call.arguments[0] = conjugate_view(call.arguments[0].as_any_tensor());
  return product(call);
}

template <Tensor (*measure)(const Complex&)>
Value of_each(RealCall& call) {
  for (Value& argument : call.arguments) {
    if (argument.is_complex_tensor()) argument = measure(parts_of(argument.as_any_tensor()));
  }
  return call.run();
}

// A norm depends on magnitudes alone, unless it is a matrix's and comes from singular values.
Value norm(RealCall& call) {
  const Value* order = call.find("ord") ? call.find("ord") : call.find("p");
  const Value& axes = *call.find("dim");
  const std::string name = schema_name(call.schema->text);
  const bool of_matrix = (name == "aten::linalg_norm" || name == "aten::linalg_matrix_norm") &&
                         (axes.is_none() ? call.arguments[0].as_any_tensor().rank() == 3 : axes.items().size() == 2);
  const bool is_spectral = order && of_matrix && order->is_number() && std::abs(order->as_float()) == 2;
  if (is_spectral || (order && order->is_str() && order->as_str() == "nuc")) refuse_complex(call.schema->text);
  const WholeOptions options(call);
  if (options.wants_real() || !call.arguments[0].is_complex_tensor()) {
    fail("{}: the tensor and the dtype must both be complex, or both be real", name);
  }
  return of_each<magnitude>(call);
}

// For a function of how far the first two arguments lie apart.
Value of_distance(RealCall& call) {
  const Tensor distance = magnitude(unbox(call.arguments[0], As<Complex>()) - unbox(call.arguments[1], As<Complex>()));
  call.arguments[0] = distance;
  call.arguments[1] = imaginary({distance});
  return call.run();
}

// The variances of the parts add up.
template <bool is_deviation>
Value spread(RealCall& call) {
  const Value re = with_elements(call, real_part).run();
  const Value im = with_elements(call, imaginary_part).run();
  const auto total = [](const Value& a, const Value& b) {
    return is_deviation ? magnitude({a.as_tensor(), b.as_tensor()}) : a.as_tensor() + b.as_tensor();
  };
  if (re.is_tensor()) return total(re, im);
  return Value::tuple({total(re.items()[0], im.items()[0]), joined_results(re.items()[1], im.items()[1])});
}

Value as_it_is(RealCall& call) { return call.run(); }

constexpr std::pair<OnComplex, Value (*)(RealCall&)> kRules[] = {
    {OnComplex::AsItIs, as_it_is},
    {OnComplex::Metadata, of_outline},
    {OnComplex::View, as_view},
    {OnComplex::ViewOfOwn, as_view_of_own},
    {OnComplex::ConjugateView, as_conjugate_view},
    {OnComplex::ByParts, by_parts},
    {OnComplex::IntoParts, into_parts},
    {OnComplex::ByPartsOrSame, as_tensor},
    {OnComplex::RealValued, real_valued},
    {OnComplex::UniformParts, drawn<false>},
    {OnComplex::NormalParts, drawn<true>},
    {OnComplex::Product, product},
    {OnComplex::PromotingProduct, promoting_product},
    {OnComplex::AddedProduct, added_product},
    {OnComplex::InnerProduct, inner_product},
    {OnComplex::Nonzero, of_each<is_nonzero>},
    {OnComplex::Norm, norm},
    {OnComplex::Distance, of_distance},
    {OnComplex::Variance, spread<false>},
    {OnComplex::Deviation, spread<true>},
};

[[maybe_unused]] const bool is_registered = [] {
  for (const auto& [kind, rule] : kRules) register_complex_rule(kind, rule);
  return true;
}();

}  // namespace
}  // namespace rl
