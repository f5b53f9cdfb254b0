// Generators. The front end turns one into a function that runs from one `yield` to the next (script/generators.h).
#include "graph/recorder.h"
#include "ops/python/python.h"
#include "runtime/exceptions.h"
#include "runtime/finalizer.h"
#include "runtime/references.h"

namespace rl {
namespace {

class Generator final : public Iterator, public Finalizer {
 public:
  Generator(Value step, bool cleans_up) : step_(std::move(step)), cleans_up_(cleans_up) { ++live_generators; }
  ~Generator() override {
    if (is_due() && CallFrame::is_running()) finalize();
    --live_generators;
  }

  // As in Python, one that is dropped inside a `try` or a `with` leaves it.
  bool is_due() const override { return cleans_up_ && started_ && !step_.is_none(); }
  void finalize() noexcept override {
    try {
      close();
    } catch (const std::exception&) {
      step_ = {};
    }
  }

  std::string type_name() const override { return "generator"; }
  Ref<Callable> find_method(Symbol name) override {
    if (name == "__result__") return find_operator("prim::delegate_result").as_callable();
    const bool known = name == "send" || name == "throw" || name == "close";
    return known ? find_operator("prim::generator_" + name.text()).as_callable() : nullptr;
  }
  void list_references(References& references) const override { references.add(step_); }
  bool next(Value& item) override { return resume({}, {}, item); }

  Value advance(const Value& sent, const Value& thrown) {
    if (!started_ && !sent.is_none()) fail_as(kTypeError, "can't send non-None value to a just-started generator");
    Value item;
    if (resume(sent, thrown, item)) return item;
    raise(call(exception_type("StopIteration"), result_.is_none() ? std::vector<Value>() : std::vector{result_}));
  }

  // What it has returned, until it is resumed again.
  Value take_result() { return std::exchange(result_, {}); }

  void close() {
    try {
      Value item;
      if (resume({}, exception_type("GeneratorExit"), item)) fail("generator ignored GeneratorExit");
    } catch (const Error& error) {
      if (error.type != "GeneratorExit") throw;
    }
  }

  // The step gives a tuple of what was yielded. At the end it gives a list of what is returned, or None.
  bool resume(const Value& sent, const Value& thrown, Value& item) {
    result_ = {};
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
    if (result.is_list()) {
      result_ = result.items()[0];
      return false;
    }
    step_ = std::move(step);
    item = result.items()[0];
    return true;
  }

 private:
  Value step_;  // None once it has ended
  Value result_;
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

// Takes `yield from source` one item further, with what the outer generator was sent or thrown. Gives `end` when the
// source has ended.
Value delegate(const Value& source, const Value& end, const Value& sent, const Value& thrown) {
  Recorder::current().before_effect();
  const auto has = [&](const char* name) { return source.is_object() && find_attribute(source, Symbol(name)); };
  const auto invoke = [&](const char* name, const std::vector<Value>& arguments) {
    return call(get_attribute(source, Symbol(name)), std::vector(arguments));
  };
  if (!thrown.is_none() && exception_of(thrown)->error.type == "GeneratorExit") {
    if (has("close")) invoke("close", {});
    raise(thrown);
  }
  if (auto* generator = source.object_as<Generator>()) {
    Value item;
    return generator->resume(sent, thrown, item) ? item : end;
  }
  if (!thrown.is_none() && !has("throw")) raise(thrown);
  try {
    return thrown.is_none() ? invoke("send", {sent}) : invoke("throw", {thrown});
  } catch (const Error& error) {
    if (error.type != "StopIteration") throw;
    return end;
  }
}

// The value of `yield from source`.
Value delegate_result(const Value& source) {
  if (auto* generator = source.object_as<Generator>()) return generator->take_result();
  if (source.is_object() && !source.object_as<Iterator>()) {
    fail_as(kUnsupported, "the value of yielding from a '{}' is not supported", type_name(source));
  }
  return {};
}

const PythonOperators operators{
    {"prim::delegate(Any source, Any end, Any sent, Any thrown) -> Any", delegate, kImpure},
    {"prim::delegate_result(Any source) -> Any", delegate_result, kImpure},
    {"prim::generator(Any step, bool cleans_up) -> Any",
     +[](const Value& step, bool cleans_up) { return Value(make_ref<Generator>(step, cleans_up)); },
     kImpure | kRepeatable},
    {"prim::generator_send(Any self, Any value) -> Any",
     +[](const Value& self, const Value& value) { return generator_of(self).advance(value, {}); }, kImpure},
    {"prim::generator_throw(Any self, Any exception) -> Any",
     +[](const Value& self, const Value& exception) { return generator_of(self).advance({}, exception); }, kImpure},
    {"prim::generator_close(Any self) -> NoneType", +[](const Value& self) { generator_of(self).close(); }},
};

}  // namespace
}  // namespace rl
