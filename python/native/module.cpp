// rushlight._native. Its Python face is described in _native.pyi.

#include "api/compilation_unit.h"
#include "api/engine.h"
#include "archive/arguments.h"
#include "archive/load.h"
#include "array_border.h"
#include "autograd/weights.h"
#include "base/options.h"
#include "border.h"
#include "codegen/compiler.h"
#include "collection.h"
#include "custom_binding.h"
#include "executed_source.h"
#include "explain_binding.h"
#include "functions.h"
#include "gpu_host.h"
#include "graph/devices.h"
#include "kernels_binding.h"
#include "operator_names.h"
#include "outlines.h"
#include "plan/plan.h"
#include "quantize_binding.h"
#include "runtime/autocast.h"
#include "runtime/protocol.h"
#include "rushlight/rushlight.h"
#include "save_binding.h"
#include "script/lower.h"
#include "shared_weights.h"
#include "trace_builder.h"
#include "vm/differentiation.h"
#include "vm/freeze.h"
#include "vm/hot_loop.h"
#include "vm/inner_replays.h"
#include "vm/instance.h"
#include "vm/state_backup.h"

namespace rl {
namespace {

// Runs `body` as a call, and gives its result as it is.
Handle handle_from(const Handle& like, const std::function<Value(Border&)>& body) {
  Handle handle = like;
  Border::call(like.optimize, [&](Border& border) {
    handle.value = body(border);
    return Value();
  });
  return handle;
}

// PyTorch's own tracers would take our results for constants.
void check_not_recorded() {
  const Torch* torch = Torch::get();
  if (!torch) return;
  static const nb::handle tracing_state = nb::object(torch->module.attr("_C").attr("_get_tracing_state")).release();
  if (Context::current().host_mode || !tracing_state().is_none()) {
    in_python([] { border_function("refuse_torch_tracers")(); });
  }
}

nb::object call_handle(const Handle& handle, const nb::args& args, const nb::kwargs& kwargs) {
  return Border::call(handle.optimize, [&](Border& border) {
    check_not_recorded();
    border.entry = &handle;
    std::vector<Value> values;
    std::vector<Symbol> keywords;
    values.reserve(args.size() + kwargs.size());
    for (const nb::handle argument : args) values.push_back(border.to_argument(argument));
    for (const auto [name, argument] : kwargs) {
      keywords.emplace_back(python_text(name));
      values.push_back(border.to_argument(argument));
    }
    WeightScope::current().tracks = border.tensors().gives_torch() || asks_for_gradients(handle.value, {});
    const Arguments arguments{values, keywords};
    if (auto* callable = handle.from_archive ? handle.value.object_as<Callable>() : nullptr) {
      conform_arguments(*callable, arguments);
    }
    if (CallLog* log = Border::report()) return Replayer::call_to_explain(handle.value, arguments, log->obstacle);
    return handle.replayer.call(handle.value, arguments);
  });
}

nb::object method_of(const Handle& handle, const nb::str& name) {
  const Handle method = handle_from(handle, [&](Border& /*border*/) {
    Ref<Callable> function = handle.value.as_object().find_method(Symbol(python_text(name)));
    return function ? Value(make_ref<BoundMethod>(handle.value, std::move(function))) : Value();
  });
  if (method.value.is_none()) return nb::none();
  return is_watched(nb::find(handle)) ? watched_handle(method) : nb::cast(method);
}

ScriptFunction& function_of(const Handle& handle) {
  const auto* bound = handle.value.object_as<BoundMethod>();
  auto* function = (bound ? Value(bound->method) : handle.value).object_as<ScriptFunction>();
  if (!function) fail("{} is not compiled from source", repr(handle.value));
  return *function;
}

// For each, its name, its Parameter::Kind, and its default in a tuple.
nb::object parameters_of(const Handle& handle) {
  return Border::call(handle.optimize, [&](Border& /*border*/) {
    ScriptFunction& function = function_of(handle);
    auto fallback = function.default_values().begin();
    std::vector<Value> rows;
    for (const Parameter& parameter : function.definition()->parameters) {
      const Value given = parameter.has_default ? Value::tuple({*fallback++}) : Value::tuple();
      rows.push_back(Value::tuple({parameter.name.text(), static_cast<int64_t>(parameter.kind), given}));
    }
    if (handle.value.object_as<BoundMethod>() && !rows.empty()) rows.erase(rows.begin());
    return Value::tuple(std::move(rows));
  });
}

std::string find_host_schema(const std::string& name, const std::string& overload) {
  return in_python([&] {
    const nb::object find = nb::module_::import_("rushlight._load").attr("host_schema");
    return python_text(find(to_python_str(name), to_python_str(overload)));
  });
}

Value make_host_tensor(const HostTensor& tensor) {
  return in_python([&] {
    Border& border = Border::current();
    const auto ints = [](const Dims& dims) { return Value::tuple({dims.begin(), dims.end()}); };
    const Value parts = Value::tuple({tensor.dtype, tensor.storage, ints(tensor.sizes), ints(tensor.map.strides),
                                      tensor.map.offset, tensor.requires_grad});
    return border.to_value(nb::module_::import_("rushlight._load").attr("host_tensor")(*border.to_python(parts)));
  });
}

// With no device, tensors go where they were when they were saved, if we compute there.
nb::tuple load(nb::handle path_or_bytes, const nb::str& name, const nb::str& device) {
  nb::dict extra_files;
  const Handle root = handle_from({.value = {}, .from_archive = true}, [&](Border& /*border*/) {
    const auto data = nb::borrow<nb::bytes>(path_or_bytes);
    const std::string_view bytes(data.c_str(), data.size());
    const std::string shown = python_text(name);
    LoadOptions options{.make_host_tensor = make_host_tensor, .find_host_schema = find_host_schema};
    if (nb::len(device) > 0) {
      options.device = usable_device(device_named(python_text(device)));
    } else {
      options.device.reset();
    }
    Archive archive = shown.empty() ? load_archive(std::string(bytes), options) : load_archive(bytes, shown, options);
    for (const auto& [file, content] : archive.extra_files) {
      extra_files[to_python_str(file)] = nb::bytes(content.data(), content.size());
    }
    return archive.root;
  });
  return nb::make_tuple(root, extra_files);
}

void bind_handle(nb::module_& module) {
  nb::class_<Handle>(module, "Handle", nb::dynamic_attr())
      .def("__call__", call_handle)
      .def("method", method_of)
      .def_rw("optimize", &Handle::optimize)
      .def_rw("from_archive", &Handle::from_archive)
      .def_prop_ro("type_name", [](const Handle& handle) { return to_python_str(type_name(handle.value)); })
      .def_prop_ro("name",
                   [](const Handle& handle) {
                     const auto* callable = handle.value.object_as<Callable>();
                     return callable ? nb::object(to_python_str(callable->name())) : nb::none();
                   })
      .def_prop_ro("is_module",
                   [](const Handle& handle) {
                     const auto* instance = handle.value.object_as<Instance>();
                     return instance && instance->own_class().declared.is_module;
                   })
      .def_prop_ro("graph",
                   [](const Handle& handle) { return to_python_str(to_text(function_of(handle).optimized())); })
      .def_prop_ro("code",
                   [](const Handle& handle) {
                     ScriptFunction& function = function_of(handle);
                     return to_python_str(to_source(function.optimized(), function.default_values()));
                   })
      .def_prop_ro("address", [](const Handle& handle) { return reinterpret_cast<uintptr_t>(handle.value.identity()); })
      .def_prop_ro("takes_self",
                   [](const Handle& handle) {
                     auto* callable = handle.value.object_as<Callable>();
                     const Function* function = callable ? callable->definition() : nullptr;
                     return function && !function->parameters.empty() &&
                            (function->is_method || function->parameters[0].name == "self");
                   })
      .def_prop_ro("parameters", parameters_of)
      .def("has_property",
           [](const Handle& handle, const nb::str& name) {
             auto* instance = handle.value.object_as<Instance>();
             return instance && instance->find_getter(Symbol(python_text(name)));
           })
      .def("clear", [](Handle& handle) { as_running_code([&] { handle.value = {}; }); })
      .def("prepare", [](const Handle& handle) { function_of(handle).optimized(); })
      .def("outline",
           [](const Handle& handle) {
             const auto* instance = handle.value.object_as<Instance>();
             return instance ? outline_to_python(*handle.value.as_object().outline()) : nb::none();
           })
      .def("get",
           [](const Handle& handle, const nb::str& name) {
             return Border::call(handle.optimize, [&](Border& /*border*/) {
               return get_attribute(handle.value, Symbol(python_text(name)));
             });
           })
      .def(
          "set",
          [](const Handle& handle, const nb::str& name, nb::handle value) {
            Border::call(handle.optimize, [&](Border& border) {
              set_attribute(handle.value, Symbol(python_text(name)), border.to_argument(value));
              return Value();
            });
          },
          nb::arg(), nb::arg().none());
}

void bind_unit(nb::module_& module) {
  nb::class_<CompilationUnit>(module, "Unit")
      .def(nb::init<bool>())
      .def("define",
           [](CompilationUnit& unit, const nb::str& source, const nb::dict& names) {
             handle_from({}, [&](Border& /*border*/) {
               return unit.define(python_text(source), loaded_package(Symbol("torch")), scope_namespace(names)),
                      Value();
             });
           })
      .def("functions", [](const CompilationUnit& unit) {
        nb::list handles;
        for (const Ref<ScriptFunction>& function : unit.functions()) {
          handles.append(Handle{function, function->optimizes()});
        }
        return handles;
      });
}

}  // namespace
}  // namespace rl

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace rl;
  // Compiled functions hold their globals until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_python_error(error);
    }
  });
  bind_handle(module);
  bind_unit(module);
  bind_collection(module);
  bind_trace_builder(module);
  bind_shared_weights(module);
  bind_operator_names(module);
  bind_custom_operators(module);
  bind_save(module);
  bind_quantize(module);
  bind_kernels(module);
  bind_gradients(module);
  bind_executed_source(module);
  bind_explain(module);
  module.attr("version") = RUSHLIGHT_VERSION;
  module.def("load", load);
  module.def("mark_as_leaf", mark_as_leaf);
  module.def("running_places", running_places);
  module.def("uses_cuda", computes_on_gpus);
  module.def("interpreted_rounds", [] { return interpreted_rounds(); });
  module.def("replayed_calls", Replayer::replayed_calls);
  module.def("replayed_inner_calls", InnerReplays::replayed_calls);
  module.def("kernels_compiled", kernels_compiled);
  module.def("nodes_planned", nodes_planned);
  module.def("may_alias", [](const nb::str& name) { return operator_for(python_text(name), true).has(kMayAlias); });
  module.def("follows_autocast",
             [](const nb::str& name) { return AutocastRules::of(python_text(name)).on_cpu != Autocasting::None; });
  module.def("changes_metadata",
             [](const nb::str& name) { return operator_for(python_text(name), true).has(kChangesMetadata); });
  module.def("out_of_place_name",
             [](const nb::str& name) { return to_python_str(out_of_place_name(python_text(name))); });
  module.def("has_operator", [](const nb::str& name) { return operator_for(python_text(name), false).exists(); });
  module.def("adopt", [](nb::handle object, bool optimize) {
    return handle_from({{}, optimize}, [&](Border& border) { return border.to_value(object); });
  });
  module.def("compile", [](nb::handle function, bool optimize) {
    return handle_from({{}, optimize}, [&](Border& /*border*/) { return compile_function(function, optimize); });
  });
  module.def("is_in_call", [] { return dynamic_cast<Border*>(Context::current().host) != nullptr; });
  module.def("copy_state", [](const Handle& handle) {
    return handle_from(handle, [&](Border& /*border*/) { return copy_state(handle.value); });
  });
  module.def("back_up_state", [](const Handle& module) {
    return handle_from(module, [&](Border& /*border*/) { return make_ref<StateBackup>(module.value); });
  });
  module.def("restore_state", [](const Handle& backup) {
    handle_from(backup, [&](Border& /*border*/) { return backup.value.object_as<StateBackup>()->restore(), Value(); });
  });
  module.def("freeze", [](const Handle& handle, const nb::list& preserved, bool allows_winograd) {
    std::vector<Symbol> names;
    for (const nb::handle name : preserved) names.emplace_back(python_text(name));
    return handle_from(handle, [&](Border& /*border*/) { return freeze(handle.value, names, allows_winograd); });
  });
}
