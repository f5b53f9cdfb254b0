// Generators. The front end turns one into a function that runs from one `yield` to the next (script/generators.h).
#include "graph/recorder.h"
#include "ir/exceptions.h"
#include "ops/python.h"

namespace rl {
namespace {

class Generator final : public Iterator {
 public:
  Generator(Value step, bool cleans_up) : step_(std::move(step)), cleans_up_(cleans_up) {}
  // As in Python, one that is dropped inside a `try` or a `with` leaves it, and an error in doing so is lost.
  ~Generator() override {
    try {
      if (cleans_up_ && started_ && CallFrame::is_running() && std::uncaught_exceptions() == 0) close();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  std::string type_name() const override { return "generator"; }
  Ref<Callable> find_method(Symbol name) override {
    const bool known = name == "send" || name == "throw" || name == "close";
    return known ? find_operator("prim::generator_" + name.text()).as_callable() : nullptr;
  }
  bool next(Value& item) override { return resume({}, {}, item); }

  Value advance(const Value& sent, const Value& thrown) {
    if (!started_ && !sent.is_none()) fail_as(kTypeError, "can't send non-None value to a just-started generator");
    Value item;
    if (!resume(sent, thrown, item)) fail_as("StopIteration", "");
    return item;
  }

  void close() {
    try {
      Value item;
      if (resume({}, exception_type("GeneratorExit"), item)) fail("generator ignored GeneratorExit");
    } catch (const Error& error) {
      if (error.type != "GeneratorExit") throw;
    }
  }

 private:
  // The step gives a tuple of what was yielded, or None at the end.
  bool resume(const Value& sent, const Value& thrown, Value& item) {
    if (running_) fail_as(kValueError, "generator already executing");
    Value step = std::exchange(step_, {});
    if (!thrown.is_none() && (!started_ || step.is_none())) raise(thrown);
    if (step.is_none()) return false;
    started_ = running_ = true;
    Value result;
    try {
      result = call(step, std::vector{sent, thrown});
    } catch (const Error& error) {
      running_ = false;
      if (error.type == "StopIteration") fail("generator raised StopIteration");
      throw;
    }
    running_ = false;
    if (result.is_none()) return false;
    if (result.items().size() != 1) fail_as(kTypeError, "a generator's step must give one item");
    step_ = std::move(step);
    item = result.items()[0];
    return true;
  }

  Value step_;  // None once it has ended
  bool cleans_up_;
  bool started_ = false;
  bool running_ = false;
};

Generator& generator_of(const Value& value) {
  auto* generator = value.object_as<Generator>();
  if (!generator) fail_as(kTypeError, "expected a generator, but got a value of type '{}'", type_name(value));
  Recorder::current().before_effect();
  return *generator;
}

const PythonOperators operators{
    {"prim::generator(Any step, bool cleans_up) -> Any",
     +[](const Value& step, bool cleans_up) { return Value(make_ref<Generator>(step, cleans_up)); }, kImpure},
    {"prim::generator_send(Any self, Any value) -> Any",
     +[](const Value& self, const Value& value) { return generator_of(self).advance(value, {}); }, kImpure},
    {"prim::generator_throw(Any self, Any exception) -> Any",
     +[](const Value& self, const Value& exception) { return generator_of(self).advance({}, exception); }, kImpure},
    {"prim::generator_close(Any self) -> NoneType", +[](const Value& self) { generator_of(self).close(); }},
};

}  // namespace
}  // namespace rl
