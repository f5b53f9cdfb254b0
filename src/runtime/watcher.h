#pragma once

#include "graph/recorder.h"
#include "runtime/object.h"
#include "runtime/operator_traits.h"

namespace rl {

class Operator;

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
    // If it stands for an object of the host's, that one's address, by which a record knows it without keeping it
    // alive.
    virtual const void* address() const { return nullptr; }
    // Whether the running call has made it, and has kept it to itself.
    virtual bool is_fresh() const { return false; }
    // For a replay that must give a fresh object like it: `mould().allocate()` makes a blank one, whose `state()` is
    // then filled in. The mould is null if that would not do.
    virtual Ref<Object> mould() const { return nullptr; }
    virtual std::span<Value> state() { return {}; }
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
  // The owner may be a pair, for a question about two things.
  using Question = std::optional<Value> (*)(const Value& owner, Symbol name);
  virtual std::optional<Value> ask(const Value& owner, Symbol name, Question question) = 0;
  // The same for an attribute whose value only goes to the program. It may come back marked, in place of being guarded.
  virtual std::optional<Value> read(const Value& owner, Symbol name, Question question) = 0;
  // Changes such state, as each replay does after its launches. Later questions by that owner and name need no guard.
  using Store = void (*)(const Value& owner, Symbol name, const Value& value);
  virtual void store(const Value& owner, Symbol name, const Value& value, Store store) = 0;
  // For a leaf whose gradient or hooks are used, where the leaf keeps them itself.
  virtual void on_leaf(const AutogradNode& leaf) = 0;
  // For an operator that reads or changes more than its arguments.
  virtual void on_impure(Symbol op, Traits traits, Arguments arguments) = 0;

  // For an error that the program is about to handle.
  virtual void on_caught(const Error& error) = 0;
  // For `id(value)`, which the question gives.
  virtual void on_identity(const Value& value, Question question) = 0;

  // These take a list, a dict or a set. on_lent is for one that is about to become the host's, though none of the
  // host's code will see it. The others come before a use of one that is the host's.
  virtual void on_lent(const Value& container) = 0;
  virtual void on_items_read(const Value& container, const Value* only_key) = 0;
  virtual void on_items_changed(const Value& container) = 0;

  // Calls an operator for the interpreter, and may mark a number that comes from a tensor's data (Value::marked).
  // `is_only_read` says that all the program does with the result is to take a number out of it.
  virtual Value call(const Operator& op, Arguments arguments, bool is_only_read) = 0;
  // For a marked value, perhaps of an earlier call, on which anything may now depend.
  virtual void on_look(const Value& number) = 0;

  // For a storage that draw_seed() has just filled.
  virtual void on_seed(Storage& seed, Device device) = 0;

  // These take an Instance. An attribute that it lacks is read as Unbound. What is read may get a mark.
  virtual void on_made(const Object& instance) = 0;
  virtual void on_read(const Object& instance, Symbol name, Value& value) = 0;
  virtual void on_stored(const Object& instance, Symbol name) = 0;
};

// The answer, which becomes a guard if the call is being recorded.
inline std::optional<Value> ask_watched(const Value& owner, Symbol name, Watcher::Question question) {
  Watcher* watcher = Watcher::current();
  return watcher ? watcher->ask(owner, name, question) : question(owner, name);
}

inline Value admit_to_watcher(Value value) {
  if (Watcher* watcher = Watcher::current()) watcher->admit(value);
  return value;
}

}  // namespace rl
