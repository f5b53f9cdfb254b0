#include "api/c_border.h"

using namespace rushlight;
using namespace rushlight::c;

namespace {

template <class Make>
rushlight_status give_module(rushlight_module** handle, const Make& make) {
  return attempt(RUSHLIGHT_FAILED, [&] {
    required(handle);
    *handle = new rushlight_module{make()};
  });
}

template <class Load>
rushlight_status give_loaded(rushlight_module** handle, rushlight_value** extra_files, const Load& load) {
  std::unique_ptr<rushlight_value> dict;
  const rushlight_status status = give_module(handle, [&] {
    ExtraFiles files;
    Module module = load(files);
    if (extra_files) dict = std::make_unique<rushlight_value>(Value::dict({files.begin(), files.end()}));
    return module;
  });
  if (status == RUSHLIGHT_OK && extra_files) *extra_files = dict.release();
  return status;
}

}  // namespace

const char* rushlight_version() { return version(); }

int32_t rushlight_get_num_threads() { return get_num_threads(); }

rushlight_status rushlight_set_num_threads(int32_t count) {
  return attempt(RUSHLIGHT_MISUSE, [&] { set_num_threads(count); });
}

void rushlight_manual_seed(int64_t seed) { manual_seed(seed); }

rushlight_status rushlight_load(const char* path, rushlight_module** module, rushlight_value** extra_files) {
  return rushlight_load_on(path, "cpu", module, extra_files);
}

rushlight_status rushlight_load_on(const char* path, const char* device, rushlight_module** module,
                                   rushlight_value** extra_files) {
  return give_loaded(module, extra_files,
                     [&](ExtraFiles& files) { return load(required(path), files, required(device)); });
}

rushlight_status rushlight_load_from_memory(const void* data, size_t size, rushlight_module** module,
                                            rushlight_value** extra_files) {
  return give_loaded(module, extra_files, [&](ExtraFiles& files) {
    return load_from_memory(size > 0 ? required(data) : data, size, files);
  });
}

rushlight_status rushlight_compile(const char* source, rushlight_module** module) {
  return give_module(module, [&] { return compile(required(source)); });
}

rushlight_status rushlight_module_clone(const rushlight_module* module, rushlight_module** clone) {
  return give_module(clone, [&] { return required(module)->module.clone(); });
}

rushlight_status rushlight_module_to(const rushlight_module* module, const char* device, rushlight_module** moved) {
  return give_module(moved, [&] { return Module(required(module)->module).to(required(device)); });
}

rushlight_status rushlight_module_freeze(const rushlight_module* module, const char* const* preserved, size_t count,
                                         rushlight_module** frozen) {
  return give_module(frozen, [&] {
    std::vector<std::string> names;
    for (const char* name : array(preserved, count)) names.emplace_back(required(name));
    return freeze(required(module)->module, names);
  });
}

rushlight_status rushlight_module_save(const rushlight_module* module, const char* path,
                                       const rushlight_value* extra_files) {
  ExtraFiles files;
  const rushlight_status status = attempt(RUSHLIGHT_MISUSE, [&] {
    if (!extra_files) return;
    for (const auto& [name, contents] : extra_files->value.entries()) files[name.to_string()] = contents.to_string();
  });
  if (status != RUSHLIGHT_OK) return status;
  return attempt(RUSHLIGHT_FAILED, [&] { required(module)->module.save(required(path), files); });
}

rushlight_status rushlight_module_run(const rushlight_module* module, const char* method,
                                      rushlight_value* const* arguments, size_t count, rushlight_value** result) {
  return rushlight_module_run_with_keywords(module, method, arguments, count, nullptr, nullptr, 0, result);
}

rushlight_status rushlight_module_run_with_keywords(const rushlight_module* module, const char* method,
                                                    rushlight_value* const* arguments, size_t count,
                                                    const char* const* names, rushlight_value* const* named,
                                                    size_t named_count, rushlight_value** result) {
  return attempt(RUSHLIGHT_FAILED, [&] {
    const Module& callee = required(module)->module;
    const std::vector<Value> values = values_of(arguments, count);
    Keywords keywords;
    for (const Value& item : values_of(named, named_count)) {
      keywords.emplace_back(required(required(names)[keywords.size()]), item);
    }
    Value value = method ? callee.run_method(method, values, keywords) : callee(values, keywords);
    if (result) *result = new rushlight_value(std::move(value));
  });
}

rushlight_status rushlight_module_attr(const rushlight_module* module, const char* name, rushlight_value** value) {
  return attempt(RUSHLIGHT_FAILED, [&] {
    required(value);
    *value = new rushlight_value(required(module)->module.attr(required(name)));
  });
}

rushlight_status rushlight_module_setattr(const rushlight_module* module, const char* name,
                                          const rushlight_value* value) {
  return attempt(RUSHLIGHT_FAILED, [&] { required(module)->module.setattr(required(name), required(value)->value); });
}

rushlight_status rushlight_module_train(const rushlight_module* module, int32_t on) {
  return attempt(RUSHLIGHT_FAILED, [&] { required(module)->module.train(on != 0); });
}

void rushlight_module_free(rushlight_module* module) { delete module; }
