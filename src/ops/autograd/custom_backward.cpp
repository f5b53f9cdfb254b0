// The results of a torch.autograd.Function, whose `forward` has run with gradients off.
#include <algorithm>
#include <memory>

#include "autograd/derivatives.h"
#include "ops/complex/complex.h"
#include "ops/python/python.h"
#include "runtime/host_autograd.h"

namespace rl {
namespace {

using Values = std::vector<Value>;

Values marked(const Value& context, const char* list) {
  const std::optional<Value> found = find_attribute(context, Symbol(list));
  return found ? found->items() : Values();
}

Domain domain_in(const Value& value) { return value.is_tensor() ? domain_of(value.as_any_tensor()) : Domain::Real; }

bool holds(const Values& values, const Value& wanted) {
  return std::ranges::any_of(values, [&](const Value& item) { return item.is(wanted); });
}

Values call_backward(const Value& function, const Value& context, const Value& saved, Values gradients) {
  set_attribute(context, Symbol("saved_tensors"), saved);
  gradients.insert(gradients.begin(), context);
  const Value result = call(function, std::move(gradients));
  set_attribute(context, Symbol("saved_tensors"), Value::tuple());
  return result.is_tuple() ? result.items() : Values{result};
}

bool materializes_gradients(const Value& context) {
  const std::optional<Value> setting = find_attribute(context, Symbol("materialize_grads"));
  return !setting || truth(*setting);
}

// The user's backward takes the gradients of all outputs at once. So each output leaves its own here, and passes a
// token on to one autograd node, which comes after them all and makes the call.
class CustomBackward {
 public:
  CustomBackward(Value function, Value context, const Values& inputs, const Values& outputs)
      : function_(std::move(function)), context_(std::move(context)), given_(outputs.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].is_tensor()) places_.push_back(i);
    }
    for (const Value& output : outputs) {
      const Tensor tensor = output.is_tensor() ? output.as_any_tensor() : Tensor();
      forms_.push_back(tensor ? std::optional(Form{tensor.sizes(), tensor.dtype(), domain_of(tensor)}) : std::nullopt);
    }
    for (const Value& tensor : marked(context_, "saved_tensors")) {
      saved_.emplace_back(tensor.is_tensor() ? Saved(tensor.as_any_tensor()) : Saved(), domain_in(tensor));
      saves_output_ |= holds(outputs, tensor) && !holds(inputs, tensor);
    }
    set_attribute(context_, Symbol("saved_tensors"), Value::tuple());
  }

  void leave(size_t output, const Tensor& gradient) {
    given_[output] = gradient;
    results_.reset();
  }

  Tensor gradient_of(size_t input, const Dims& sizes, Domain domain) {
    if (!results_) results_ = run();
    if (places_[input] >= results_->size()) fail("a custom backward returned too few gradients");
    Tensor gradient = pairs_of(unbox((*results_)[places_[input]], As<AnyTensor>()), domain);
    if (gradient && broadcast_shapes(gradient.sizes(), sizes) != gradient.sizes()) {
      fail("a custom backward returned a gradient of shape {} for an input of shape {}", gradient.sizes(), sizes);
    }
    if (!gradient || !saves_output_ || !grad_enabled()) return gradient;
    // The saved output has no history, so a further derivative would lack a term.
    const Tensor stand_in = full({}, 0, gradient.dtype());
    stand_in.impl()->requires_grad = true;
    return gradient + refuse_derivative(clone(stand_in), inputs, "a custom backward that reads its forward's output");
  }

  std::vector<Tensor> inputs;  // only their histories matter

 private:
  struct Form {
    Dims sizes;
    DType dtype;
    Domain domain;
  };

  Values run() {
    Values arguments;
    const bool materializes = materializes_gradients(context_);
    for (size_t i = 0; i < given_.size(); ++i) {
      const bool needs_zeros = !given_[i] && forms_[i] && materializes;
      const Tensor gradient = needs_zeros ? full(forms_[i]->sizes, 0, forms_[i]->dtype)
                              : given_[i] ? clone(given_[i])
                                          : Tensor();
      arguments.emplace_back(gradient ? from_pairs(gradient, forms_[i]->domain) : gradient);
      given_[i] = {};
    }
    Values tensors;
    for (const auto& [saved, domain] : saved_) tensors.emplace_back(from_pairs(saved.get(), domain));
    return call_backward(function_, context_, Value::tuple(std::move(tensors)), std::move(arguments));
  }

  Value function_;
  Value context_;
  std::vector<size_t> places_;  // of the tensors among the inputs
  std::vector<std::optional<Form>> forms_;
  std::vector<std::pair<Saved, Domain>> saved_;
  bool saves_output_ = false;
  std::vector<Tensor> given_;
  std::optional<Values> results_;
};

bool is_any_tensor(const Value& value) { return value.is_tensor() || is_foreign_tensor(value); }

// Code from a file may be running, so nothing else passes between it and the host.
Values only_tensors(Values values) {
  std::ranges::replace_if(values, [](const Value& value) { return !is_any_tensor(value); }, Value());
  return values;
}

// The user's backward as the host calls it: with the saved tensors and the gradients, in two tuples.
class BackwardForHost final : public Callable {
 public:
  BackwardForHost(Value function, Value context) : function_(std::move(function)), context_(std::move(context)) {}

  std::string name() const override { return "backward"; }
  Value call(Arguments arguments) override {
    if (arguments.values.size() != 2) fail_as(kTypeError, "this function takes saved tensors and gradients");
    return Value::tuple(
        only_tensors(call_backward(function_, context_, arguments.values[0], collect(arguments.values[1]))));
  }

 private:
  Value function_;
  Value context_;
};

// For a function whose class the host does not have, or whose forward has met a tensor that we cannot read.
Value with_backward_on_host(const Value& result, const Value& backward, const Value& context, const Value& inputs,
                            const std::string& reason) {
  Values outputs = result.is_tuple() ? result.items() : Values{result};
  Values request{make_ref<BackwardForHost>(backward, context), materializes_gradients(context),
                 Value::tuple(only_tensors(inputs.items())), Value::tuple(only_tensors(outputs))};
  for (const char* list : {"saved_tensors", "dirty_tensors", "non_differentiable"}) {
    request.push_back(Value::tuple(only_tensors(marked(context, list))));
    set_attribute(context, Symbol(list), Value::tuple());
  }
  const Values joined = collect(HostAutograd::current().hand_over("attach_backward", request, reason));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_any_tensor(outputs[i])) outputs[i] = joined.at(i);
  }
  return result.is_tuple() ? Value::tuple(std::move(outputs), result.as_tuple().type) : outputs[0];
}

// The result in a tuple, or None if we are to run the function. The host also knows its jvp and its rule for vmap.
Value apply_on_host(const Value& function, const Value& arguments, const Value& keywords) {
  Values inputs = arguments.items();
  for (const auto& [name, value] : keywords.as_dict().entries()) inputs.push_back(value);
  const std::string reason = why_host_records(inputs);
  if (reason.empty()) return {};
  return HostAutograd::current().hand_over("apply_function", {function, arguments, keywords}, reason);
}

Value with_backward(const Value& result, const Value& backward, const Value& context, const Value& inputs) {
  const std::string reason = why_host_records(Values{result, inputs, Value::tuple(marked(context, "saved_tensors"))});
  if (!reason.empty()) return with_backward_on_host(result, backward, context, inputs, reason);
  std::vector<Tensor> tensors;
  std::vector<std::pair<Dims, Domain>> forms;
  for (const Value& input : inputs.items()) {
    if (input.is_tensor()) forms.emplace_back(tensors.emplace_back(input.as_any_tensor()).sizes(), domain_in(input));
  }
  if (!tracks(tensors)) return result;
  Values outputs = result.is_tuple() ? result.items() : Values{result};
  const auto custom = std::make_shared<CustomBackward>(backward, context, inputs.items(), outputs);
  const Tensor token = full({}, 0, DType::Float32);
  record(token, tensors, [custom, forms](const Tensor&, size_t input, const Tensor&) {
    return custom->gradient_of(input, forms[input].first, forms[input].second);
  });
  custom->inputs = {record(full({}, 0, DType::Float32), tensors, nullptr)};
  for (size_t i = 0; i < outputs.size(); ++i) {
    Value& output = outputs[i];
    if (!output.is_tensor()) continue;
    const Tensor plain = detached(output.as_any_tensor());
    if (!is_floating(plain.dtype()) || holds(marked(context, "non_differentiable"), output)) {
      output = from_pairs(plain, domain_in(output));
      continue;
    }
    const Tensor joined = record(clone(plain), {token}, [custom, i](const Tensor& gradient, size_t, const Tensor&) {
      custom->leave(i, gradient);
      return full({}, 0, DType::Float32);
    });
    if (holds(marked(context, "dirty_tensors"), output)) {
      assign(output.as_any_tensor(), joined);
    } else {
      output = from_pairs(joined, domain_in(output));
    }
  }
  return result.is_tuple() ? Value::tuple(std::move(outputs), result.as_tuple().type) : outputs[0];
}

const PythonOperators operators{
    {"prim::with_backward(Any result, Any backward, Any ctx, Any[] inputs) -> Any", with_backward, kImpure},
    {"prim::apply_on_host(Any function, Any[] arguments, dict keywords) -> Any", apply_on_host,
     kImpure | kNeedsRunTime},
};

}  // namespace
}  // namespace rl
