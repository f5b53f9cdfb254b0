#pragma once

#include <optional>
#include <span>

#include "rushlight/rushlight.h"
#include "rushlight/rushlight_c.h"

// The border between the C interface and the C++ one.

struct rushlight_module {
  rushlight::Module module;
};

// It also holds what C is given pointers to.
struct rushlight_value {
  explicit rushlight_value(rushlight::Value given);

  rushlight::Value value;
  std::string text;
  std::optional<rushlight::Tensor> tensor;
  rushlight::Shape shape;
  rushlight::Shape strides;
};

namespace rushlight::c {

// A fault in a call itself, as opposed to one in a model or a file.
struct Misuse : Error {
  explicit Misuse(const std::string& report) : Error("ValueError", report) {}
};

// Keeps the exception that is being handled for rushlight_last_error. An ordinary Error gives the status `usual`.
rushlight_status note_failure(rushlight_status usual) noexcept;

template <class Body>
rushlight_status attempt(rushlight_status usual, const Body& body) noexcept {
  try {
    body();
    return RUSHLIGHT_OK;
  } catch (...) {
    return note_failure(usual);
  }
}

// Runs a function of the program's, and throws the failure that it reports.
void call_back(const std::function<rushlight_status()>& function);

template <class T>
T* required(T* pointer) {
  if (!pointer) throw Misuse("a pointer that is required is NULL");
  return pointer;
}

template <class T>
std::span<T> array(T* first, size_t count) {
  return {count > 0 ? required(first) : first, count};
}

// Stores a new handle for what `make` gives. Whatever goes wrong in that is the caller's fault.
template <class Make>
rushlight_status give(rushlight_value** handle, const Make& make) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    required(handle);
    *handle = new rushlight_value(make());
  });
}

const Tensor& tensor_of(const rushlight_value* handle);
std::vector<Value> values_of(rushlight_value* const* handles, size_t count);

}  // namespace rushlight::c
