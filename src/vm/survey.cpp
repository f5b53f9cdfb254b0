#include "vm/survey.h"

#include "base/hash.h"
#include "runtime/host_containers.h"
#include "runtime/operator.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

constexpr size_t kMostOperations = 1 << 16;
constexpr size_t kMostParts = 16;

uint64_t key_of_read(size_t operations, Symbol name, const Value& value) {
  return mix_hash(mix_hash(mix_hash(0, name.hash()), operations), outline_of(value));
}

}  // namespace

uint64_t outline_of(const Value& value) {
  if (value.member()) return 0;
  if (value.is_int()) return mix_hash(1, value.unmarked().as_int());
  if (value.is_float()) return mix_hash(2, std::bit_cast<uint64_t>(value.unmarked().as_float()));
  if (!value.is_tensor()) return 0;
  const auto& impl = *static_cast<const TensorImpl*>(value.identity());
  uint64_t hash = mix_hash(mix_hash(3, impl.map.offset), impl.storage->count);
  for (const int64_t size : impl.sizes) hash = mix_hash(hash, size);
  for (const int64_t stride : impl.map.strides) hash = mix_hash(hash, stride);
  return hash;
}

std::span<const Value> parts_of(const Value& result) {
  const bool is_own = result.is_tuple() || (result.is_list() && !host_container(result) && !DictView::of(result));
  return is_own && result.items().size() <= kMostParts ? std::span(result.items()) : std::span(&result, 1);
}

class Survey::Surveyor final : public Watcher {
 public:
  Surveyor() { Recorder::current().mode.observer = current() = this; }
  Surveyor(const Surveyor&) = delete;
  Surveyor& operator=(const Surveyor&) = delete;
  ~Surveyor() override { stop(); }

  Value call(const Operator& op, Arguments arguments, bool /*is_only_read*/) override {
    const size_t operation = survey->outlines_.size();
    survey->outlines_.emplace_back();
    if (operation == kMostOperations) spoil();
    Value result = op.call(arguments);
    std::ranges::transform(parts_of(result), std::back_inserter(survey->outlines_[operation]), outline_of);
    return result;
  }

  void spoil() override { is_spoiled = true, stop(); }

  std::optional<Value> ask(const Value& owner, Symbol name, Question question) override {
    std::optional<Value> answer = (Pause(), question(owner, name));
    if (!answer) spoil();
    return answer;
  }

  std::optional<Value> read(const Value& owner, Symbol name, Question question) override {
    std::optional<Value> answer = ask(owner, name, question);
    if (answer) note_read(name, *answer);
    return answer;
  }

  void on_read(const Object& /*instance*/, Symbol name, Value& value) override { note_read(name, value); }

  void store(const Value& owner, Symbol name, const Value& value, Store store) override {
    Pause(), store(owner, name, value);
  }

  void on_data(const Storage& storage) override {
    if (storage.pending_in) spoil();
  }

  void on_items_changed(const Value& /*container*/) override { spoil(); }

  void admit(const Value& /*value*/) override {}
  void on_caught(const Error& /*error*/) override {}
  void on_identity(const Value& /*value*/, Question /*question*/) override {}
  void on_lent(const Value& /*container*/) override {}
  void on_items_read(const Value& /*container*/, const Value* /*only_key*/) override {}
  void on_leaf(const AutogradNode& /*leaf*/) override {}
  void on_impure(Symbol /*op*/, Traits /*traits*/, Arguments /*arguments*/) override {}
  void on_look(const Value& /*number*/) override {}
  void on_seed(Storage& /*seed*/, Device /*device*/) override {}
  void on_made(const Object& /*instance*/) override {}
  void on_stored(const Object& /*instance*/, Symbol /*name*/) override {}
  void on_run(const Job& /*job*/, Device /*device*/, std::span<Storage* const> /*slots*/,
              std::span<Storage* const> /*outputs*/, std::span<const DataCheck> /*checks*/) override {}

  std::shared_ptr<Survey> survey = std::make_shared<Survey>();
  bool is_spoiled = false;

 private:
  void note_read(Symbol name, const Value& value) const {
    if (outline_of(value) != 0) survey->reads_.insert(key_of_read(survey->outlines_.size(), name, value));
  }

  void stop() {
    if (current() == this) current() = nullptr;
    if (RunMode& mode = Recorder::current().mode; mode.observer == this) mode.observer = nullptr;
  }
};

std::shared_ptr<const Survey> Survey::of(const std::function<void()>& call) {
  Surveyor surveyor;
  call();
  return surveyor.is_spoiled ? nullptr : surveyor.survey;
}

bool Survey::agrees(size_t operation, size_t part, const Value& value) const {
  return operation < outlines_.size() && part < outlines_[operation].size() &&
         outlines_[operation][part] == outline_of(value);
}

bool Survey::agrees(size_t operations, Symbol name, const Value& value) const {
  return outline_of(value) == 0 || reads_.contains(key_of_read(operations, name, value));
}

}  // namespace rl
