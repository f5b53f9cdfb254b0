#pragma once

#include "graph/recorder.h"
#include "runtime/object.h"

namespace rl {

// Learns what a call depends on and what it does, so that the next like it need not be interpreted. Whatever lets
// state into a call, or out of it, must tell the watcher, or spoil its record.
class Watcher : public FlushObserver {
 public:
  // Null unless this thread's call is being watched.
  static Watcher*& current();
  static void spoil_current() {
    if (Watcher* watcher = current()) watcher->spoil();
  }

  // Marks an object that asks for its state, or else spoils the record.
  struct Asker {
    virtual ~Asker() = default;
  };

  // While one lives, nothing is told. It is for work whose answer is the same in every call.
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
  // A value that is older than the call: a constant or a default.
  virtual void admit(const Value& value) = 0;
  // Reads state that cannot tell of its changes, such as the host's. Each replay asks again, so asking must have no
  // effect. No answer spoils the record.
  using Question = std::optional<Value> (*)(Object& owner, Symbol name);
  virtual std::optional<Value> ask(Object& owner, Symbol name, Question question) = 0;
  // For an operator that reads or changes more than its arguments.
  virtual void on_impure(Symbol op, Arguments arguments) = 0;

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
