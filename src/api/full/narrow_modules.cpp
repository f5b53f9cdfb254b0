#include "api/full/narrow_modules.h"

#include <map>
#include <unordered_set>

#include "api/access.h"
#include "api/compilation_unit.h"
#include "graph/math.h"
#include "graph/recorder.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "vm/copier.h"
#include "vm/freeze.h"

namespace rl {
namespace {

using Role = Outline::Role;

Ref<Callable> method_from(const std::string& source) {
  CompilationUnit unit(true);
  unit.define(source);
  Function method = *unit.functions()[0]->definition();
  method.is_method = true;
  return make_ref<ScriptFunction>(std::move(method), std::vector<Value>(), true);
}

// This and the next are the same as python/rushlight/_narrow_layers.py has.
Ref<Callable> decoder(Symbol name, const NarrowTensor& narrow) {
  std::string decoded = narrow.zero
                            ? "((torch.cat([codes & 15, codes >> 4], -1) - self.{0}_zero.float()) * self.{0}_scale)"
                        : narrow.scale ? "(codes * self.{0}_scale)"
                                       : "codes";
  if (!narrow.shape.empty()) decoded += format(".view({})", narrow.shape);
  if (narrow.shape.size() > 2) decoded += ".movedim(-1, 1)";
  const std::string source =
      "def {0}(self):\n  codes = self.{0}_codes\n  return " + decoded + ".type_as(self.{0}_like)\n";
  return method_from(fill_pattern(source, fmt::make_format_args(name.text())));
}

Ref<Callable> rounding_linear(Symbol input, int64_t group, bool has_bias) {
  return method_from(format(R"(def forward(self, {0}):
  groups = {0}.detach().unflatten(-1, [{0}.size(-1) // {1}, {1}]).float()
  scale = (groups.abs().amax(-1, keepdim=True) / 32767).clamp(min=1e-37)
  codes = (groups / scale).round().to(torch.int16)
  rounded = {0}.clone()
  rounded.detach().copy_((codes * scale).flatten(-2))
  return torch.linear(rounded, self.weight, {2})
)",
                            input, group, has_bias ? "self.bias" : "None"));
}

// Whether all that it does is `return linear(input, self.weight, self.bias)`, or that with no bias.
bool is_plain_linear(const Function& method, bool& has_bias) {
  if (method.parameters.size() != 2 || method.parameters[1].has_default) return false;
  const Var self = method.body.parameters[0];
  std::unordered_map<Var, std::string_view> meanings{{method.body.parameters[1], "input"}};
  for (const Instruction& step : method.body.instructions) {
    const auto takes = [&](std::initializer_list<std::string_view> wanted) {
      return step.keywords.empty() &&
             std::ranges::equal(step.inputs, wanted, {}, [&](Var var) { return meanings[var]; });
    };
    if (step.op == Op::Return) return takes({"result"});
    if (step.op == Op::GetAttr && step.inputs[0] == self && (step.name == "weight" || step.name == "bias")) {
      meanings[step.outputs[0]] = step.name == "weight" ? "weight" : "bias";
    } else if (step.op == Op::Constant && step.constant.is_none()) {
      meanings[step.outputs[0]] = "none";
    } else if (step.op == Op::Operator && step.target->name() == "aten::linear") {
      has_bias = takes({"input", "weight", "bias"});
      if (has_bias || takes({"input", "weight"}) || takes({"input", "weight", "none"})) {
        meanings[step.outputs[0]] = "result";
      }
    } else {
      return false;
    }
  }
  return false;
}

class Narrower final : public Copier {
 public:
  Narrower(const Value& root, const Narrowing& how, std::span<const std::string> skipped) : how_(how) {
    std::unordered_set<std::string> unmet(skipped.begin(), skipped.end());
    survey(root, "", false, unmet);
    if (!unmet.empty()) fail_as(kValueError, "skip names '{}', which is no submodule", *unmet.begin());
  }

  bool has_found_weights() const { return has_found_weights_; }

 private:
  void survey(const Value& value, const std::string& path, bool is_skipped, std::unordered_set<std::string>& unmet) {
    const Instance* module = rushlight::detail::module_in(value);
    if (!module) return;
    is_skipped |= unmet.erase(path) > 0;
    if (is_skipped) skipped_.insert(module);
    if (!paths_.try_emplace(module, path.empty() ? "" : path + ".").second && unmet.empty() && !is_skipped) return;
    const RecursionGuard guard;
    for (const auto& [name, part] : module->attributes()) {
      survey(part, (path.empty() ? "" : path + ".") + name.text(), is_skipped, unmet);
    }
  }

  // Its code is no longer what the archive had.
  Ref<Class> class_for(Class& original) override {
    Ref<Class> type = original.clone();
    type->source = nullptr;
    return type;
  }

  void copy_state(const Value& original, const Outline::Member& member, Instance& replica) override {
    const auto* module = original.object_as<Instance>();
    const Value weight = paths_.contains(module) && (member.name == "weight" || member.name == "in_proj_weight")
                             ? module->held(member.name)
                             : Value();
    const bool is_wanted = weight.is_tensor() && weight.as_any_tensor().impl()->domain == Domain::Real &&
                           is_floating(weight.as_tensor().dtype()) && weight.as_tensor().rank() >= 2 &&
                           weight.as_tensor().numel() > 0 && !module->type_name().ends_with("Norm");
    has_found_weights_ |= is_wanted;
    if (!is_wanted || skipped_.contains(module)) return Copier::copy_state(original, member, replica);

    const Tensor wide = weight.as_tensor();
    const auto [known, is_new] =
        made_.try_emplace({&wide.storage(), wide.offset(), wide.numel(), wide.size(0), wide.strides()[0]});
    if (is_new) known->second = narrow_weight(wide, how_, paths_[module] + member.name.text());
    Recorder::current().flush();
    const NarrowTensor& narrow = known->second;
    Class& type = replica.own_class();
    std::erase_if(type.declared.members, [&](const Outline::Member& other) { return other.name == member.name; });
    const auto add = [&](const char* part, const Tensor& value) {
      const Symbol name(format("{}_{}", member.name, part));
      type.declared.members.push_back({name, Role::Buffer, {}, member.dropped});
      replica.store(name, value);
    };
    add("codes", narrow.codes);
    if (narrow.scale) add("scale", narrow.scale);
    if (narrow.zero) add("zero", narrow.zero);
    add("like", Tensor::allocate(wide.dtype(), {0}));
    type.getters[member.name] = decoder(member.name, narrow);
    if (narrow.zero && member.name == "weight" && wide.rank() == 2 && wide.dtype() == DType::Float32) {
      round_input(type, input_group(2 * narrow.codes.size(-1)));
    }
  }

  // A layer with hooks is left as it is.
  static void round_input(Class& type, int64_t group) {
    const Symbol name("forward");
    const Symbol entry("__call__");
    const Ref<Callable> forward = type.method(name);
    const Function* method = forward && type.method(entry).get() == forward.get() ? forward->definition() : nullptr;
    bool has_bias = false;
    if (group == 0 || !method || !is_plain_linear(*method, has_bias)) return;
    type.methods[name] = type.methods[entry] = rounding_linear(method->parameters[1].name, group, has_bias);
  }

  const Narrowing& how_;
  std::unordered_map<const Instance*, std::string> paths_;  // of the modules, with a dot at the end
  std::unordered_set<const Instance*> skipped_;
  // Tied weights stay tied.
  std::map<std::tuple<const Storage*, int64_t, int64_t, int64_t, int64_t>, NarrowTensor> made_;
  bool has_found_weights_ = false;
};

}  // namespace

Value with_narrow_weights(const Value& module, const Narrowing& how, std::span<const std::string> skipped) {
  Narrower narrower(module, how, skipped);
  const Value narrow = narrower.run(module);
  if (!narrower.has_found_weights()) {
    fail_as(kValueError,
            "the module has no layer with a float weight. If it is frozen, quantize the one that it was frozen from");
  }
  return copy_state(narrow);
}

}  // namespace rl

namespace rushlight {

Module quantize(const Module& module, const std::string& weights, const QuantizeOptions& options) {
  return detail::Access::wrap<Module>(detail::run_on_engine([&] {
    return rl::with_narrow_weights(detail::Access::unwrap(module), {weights, options.group_size}, options.skip);
  }));
}

}  // namespace rushlight
