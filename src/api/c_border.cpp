#include "api/c_border.h"

namespace {

using rushlight::Error;

// Copying an Error cannot throw, so a lack of memory can always be noted.
thread_local std::optional<Error> last_failure;
thread_local uint64_t failure_count = 0;

const Error out_of_memory("MemoryError", "out of memory");

rushlight_status classify(rushlight_status usual) {
  try {
    throw;
  } catch (const rushlight::c::Misuse& error) {
    last_failure = error;
    return RUSHLIGHT_MISUSE;
  } catch (const Error& error) {
    last_failure = error;
    const std::string_view type = error.type();
    if (type == "Cancelled") return RUSHLIGHT_CANCELLED;
    return type == "Unsupported" ? RUSHLIGHT_UNSUPPORTED : type == "MemoryError" ? RUSHLIGHT_OUT_OF_MEMORY : usual;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    last_failure.emplace("RuntimeError", error.what());
  } catch (...) {
    last_failure.emplace("RuntimeError", "an unknown exception");
  }
  return usual;
}

}  // namespace

rushlight_value::rushlight_value(rushlight::Value given) : value(std::move(given)) {
  if (value.kind() == rushlight::Value::Kind::String) text = value.to_string();
  if (value.kind() != rushlight::Value::Kind::Tensor) return;
  tensor = value.to_tensor();
  shape = tensor->shape();
  strides = tensor->strides();
}

rushlight_status rushlight::c::note_failure(rushlight_status usual) noexcept {
  ++failure_count;
  try {
    return classify(usual);
  } catch (...) {
    last_failure = out_of_memory;
    return RUSHLIGHT_OUT_OF_MEMORY;
  }
}

void rushlight::c::call_back(const std::function<rushlight_status()>& function) {
  const uint64_t before = failure_count;
  const rushlight_status status = function();
  if (status == RUSHLIGHT_OK) return;
  if (failure_count != before) throw Error(last_failure->type(), last_failure->what());
  throw Error("RuntimeError", "the function failed with status " + std::to_string(status));
}

const rushlight::Tensor& rushlight::c::tensor_of(const rushlight_value* handle) {
  if (!required(handle)->tensor) throw Error("TypeError", "the value is not a tensor");
  return *handle->tensor;
}

std::vector<rushlight::Value> rushlight::c::values_of(rushlight_value* const* handles, size_t count) {
  std::vector<Value> values;
  for (const rushlight_value* handle : array(handles, count)) values.push_back(required(handle)->value);
  return values;
}

const char* rushlight_last_error() { return last_failure ? last_failure->what() : ""; }

const char* rushlight_last_error_type() { return last_failure ? last_failure->type() : ""; }
