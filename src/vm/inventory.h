#pragma once

#include <unordered_map>
#include <unordered_set>

#include "vm/replay.h"
#include "vm/replayer.h"

namespace rl {

// The part of a recording (recording.cpp) that keeps track of values. It knows three kinds: those that were there
// before the call and that the record holds, those that each call brings, and those that it makes. The last two get
// Forms, by which a replay matches or builds them.
class Inventory : public Watcher {
 protected:
  using Form = Replay::Form;

  static constexpr std::string_view kRecordsGradients = "records gradients";

  // A replay compares all of a host's container, which is not worth it if the call reads only a little of a large one.
  static constexpr size_t kMostUnreadItems = 64;

  static size_t length_of(const Value& container);
  // As a tuple. Nothing unless the object is fresh.
  static std::optional<Value> state_of(const Value& object, Symbol name);

  void note_obstacle(std::string_view reason);
  // For what the record is to hold.
  void note_old(const Value& value, int depth);
  // For what each call brings, and for what it gives back.
  Form incoming(const Value& value, int depth);
  Form outgoing(const Value& value, int depth);
  // The same as `incoming`, for a list or a dict whose items matter.
  Form items_form(const Value& container, int depth);
  // How a replay finds what a question is about, or a store goes to.
  Form owner_form(const Value& owner);
  // For a held tensor that turns out to be replaced by each call.
  Form state_form(const Value& tensor);
  // Its place among the memories.
  int memory_of(Storage& storage);
  // A question about such a value needs no guard.
  bool is_made_here(const Value& value) const;
  // Whether the record holds it, or a form has matched it.
  bool is_noted(const Value& value) const;
  bool is_under_old_tensor(const Storage& storage) const;

  std::shared_ptr<Replay> made_ = std::make_shared<Replay>();
  Replay& replay_ = *made_;
  bool is_spoiled_ = false;
  bool has_written_ = false;
  bool is_inner_ = false;  // the call is made by other compiled code
  ReplayObstacle obstacle_;
  bool is_from_caller_ = false;  // what is being given a form is an argument, or was reached through one
  int spent_count_ = 0;
  bool has_history_to_spend_ = false;  // a result's own node is intact, though all behind it is spent
  // What was there before the call. They are held, so that no address means two things.
  std::unordered_map<const void*, Replay::Weight> old_tensors_;
  std::vector<std::pair<Value, Value>> old_states_;  // of the fresh objects
  std::unordered_set<const Storage*> old_storages_;
  std::unordered_set<const Storage*> inspected_;
  // What each call brings or makes.
  std::vector<Replay::Weight> own_tensors_;
  std::vector<Replay::Contents> own_containers_;
  std::vector<Value> hosts_;                // the containers of the host's, among all that are compared
  std::unordered_set<const void*> unread_;  // large containers of the host's, whose items need no guard so far
  std::unordered_map<const void*, Value> identified_;  // what the call has made, and has taken the address of
  std::unordered_set<const Storage*> varying_;
  std::unordered_map<uint32_t, int> marks_;  // of the values that a replay works out, with their slots
  std::unordered_map<const void*, std::pair<int, Value>> matched_;  // with their slots
  std::unordered_map<const void*, size_t> memory_places_;

 private:
  // Instances report for themselves. Of the rest, only code, classes and the members of enums have no state.
  void note_old_object(const Value& value, int depth);
  // Notes a container as it is now, and gives its items. With too many, or with one that cannot be read, there are
  // none.
  std::vector<Value> note_contents(const Value& container, std::vector<Replay::Contents>& notes);
  Form view_form(const Value& value);
  Form made_form(const Value& value, int depth);
  Form container_form(const Value& value, const std::vector<Value>& items, int depth,
                      Form (Inventory::*form_of)(const Value&, int));
  // Gives the form a slot, by which later ones can name what it matches.
  Form with_slot(Form form, const Value& value);
  std::optional<Form> matched_form(const Value& value) const;
  // Nothing if a backward pass could still go from the tensor to a leaf.
  std::optional<Replay::SpentHistory> spent_history(const TensorImpl& impl);

  std::unordered_map<const void*, Value> old_values_;
  std::unordered_map<const void*, int> admissions_;
  size_t form_count_ = 0;
  std::unordered_set<const void*> formed_;
  std::unordered_map<const void*, size_t> view_places_;
  std::unordered_map<const void*, size_t> made_places_;
};

}  // namespace rl
