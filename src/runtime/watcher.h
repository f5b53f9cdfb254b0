#pragma once

#include "graph/recorder.h"
#include "runtime/object.h"
#include "runtime/operator_traits.h"

namespace rl {

// Observes a call that is being recorded for replay (vm/replay.h): what it reads, and what it changes. Any code that
// reads or changes outside state must tell the watcher, or else "spoil" the record, which means that it is not
// replayed.
class Watcher : public FlushObserver {
 public:
  // Null unless this thread's call is being recorded.
  static Watcher*& current();
  static void spoil_current() {
    if (Watcher* watcher = current()) watcher->spoil();
  }

  // A marker base for objects that read their state through ask(), or call spoil() themselves where they cannot.
  struct Asker {
    virtual ~Asker() = default;
  };

  // Suspends recording, for work whose result is the same in every call.
  class Pause {
   public:
    Pause() : paused_(std::exchange(current(), nullptr)) {}
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { current() = paused_; }

   private:
    Watcher* paused_;
  };

  virtual void spoil() = 0;
  // Declares a value that existed before the call and did not come from its arguments: a constant or a default.
  virtual void admit(const Value& value) = 0;
  // Reads state that has no version to check, such as the host's. Each replay runs the question again and compares the
  // answer, so it must have no side effects. If it returns nothing, the record is spoiled.
  using Question = std::optional<Value> (*)(Object& owner, Symbol name);
  virtual std::optional<Value> ask(Object& owner, Symbol name, Question question) = 0;
  // For an operator that reads or changes more than its arguments.
  virtual void on_impure(Symbol op, Traits traits, Arguments arguments) = 0;

  // For a storage that draw_seed() has just filled.
  virtual void on_seed(Storage& seed) = 0;

  // These take an Instance. An attribute that it lacks is read as Unbound.
  virtual void on_made(const Object& instance) = 0;
  virtual void on_read(const Object& instance, Symbol name, const Value& value) = 0;

  virtual void on_stored(const Object& instance, Symbol name) = 0;
};

inline Value admit_to_watcher(Value value) {
  if (Watcher* watcher = Watcher::current()) watcher->admit(value);
  return value;
}

}  // namespace rl
