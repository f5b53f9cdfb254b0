#include <algorithm>

#include "api/c_border.h"

using namespace rushlight;
using namespace rushlight::c;

namespace {

// The handles of one call of a C function. It may store one that it was lent, or one handle twice, so each is freed
// once.
class Handles {
 public:
  explicit Handles(size_t places) : stored(places) {}
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles() {
    for (const std::unique_ptr<rushlight_value>& handle : lent_) std::ranges::replace(stored, handle.get(), nullptr);
    std::ranges::sort(stored);
    std::for_each(stored.begin(), std::unique(stored.begin(), stored.end()), rushlight_value_free);
  }

  std::vector<rushlight_value*> lend(const std::vector<Value>& values) {
    std::vector<rushlight_value*> handles;
    for (const Value& value : values) {
      handles.push_back(lent_.emplace_back(std::make_unique<rushlight_value>(value)).get());
    }
    return handles;
  }

  std::vector<Value> results() const {
    std::vector<Value> values;
    for (const rushlight_value* handle : stored) values.push_back(handle ? handle->value : Value());
    return values;
  }

  std::vector<rushlight_value*> stored;

 private:
  std::vector<std::unique_ptr<rushlight_value>> lent_;
};

OperatorFunction wrapped(rushlight_operator_function function, void* context) {
  return [=](const std::vector<Value>& arguments) {
    Handles handles(1);
    call_back(
        [&] { return function(context, handles.lend(arguments).data(), arguments.size(), handles.stored.data()); });
    return handles.results()[0];
  };
}

OperatorBackward wrapped(rushlight_operator_backward backward, void* context) {
  if (!backward) return nullptr;
  return
      [=](const std::vector<Value>& arguments, const std::vector<Value>& outputs, const std::vector<Value>& gradients) {
        Handles handles(arguments.size());
        call_back([&] {
          return backward(context, handles.lend(arguments).data(), arguments.size(), handles.lend(outputs).data(),
                          handles.lend(gradients).data(), outputs.size(), handles.stored.data());
        });
        return handles.results();
      };
}

}  // namespace

rushlight_status rushlight_register_operator(const char* schema, rushlight_operator_function function,
                                             rushlight_operator_backward backward, void* context) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    register_operator(required(schema), wrapped(required(function), context), wrapped(backward, context));
  });
}

rushlight_status rushlight_fail(const char* message) {
  return attempt(RUSHLIGHT_FAILED, [&] { throw Error("RuntimeError", required(message)); });
}

rushlight_status rushlight_load_plugin(const char* path) {
  return attempt(RUSHLIGHT_FAILED, [&] { load_plugin(required(path)); });
}
