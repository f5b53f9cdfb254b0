// A member of an IntEnum or a StrEnum is both a plain number or string, to the operators, and an object. A Value has no
// room for a second pointer, so it holds a counted 32-bit index into a global table of Memberships, each of which
// points to the object.

#include <array>
#include <mutex>
#include <unordered_map>

#include "runtime/object.h"
#include "runtime/references.h"

namespace rl {
namespace {

constexpr uint32_t kBlockSize = 4096;

class Membership final : public Object {
 public:
  Membership(Ref<Object> object, Value plain) : object(std::move(object)), plain(std::move(plain)) {}
  ~Membership() override;

  std::string type_name() const override { return "membership"; }
  void list_references(References& references) const override { references.add(object); }

  Ref<Object> object;
  Value plain;  // shared by all Values of this member, so that `is` also holds for strings
  uint32_t number = 0;
};

struct Memberships {
  using Block = std::array<Membership*, kBlockSize>;

  // Needs no lock if the caller holds a reference to that entry, since blocks never move.
  Membership*& operator[](uint32_t number) { return (*blocks[number / kBlockSize])[number % kBlockSize]; }

  uint32_t take_number() {
    if (!free_numbers.empty()) {
      const uint32_t number = free_numbers.back();
      free_numbers.pop_back();
      return number;
    }
    if (next_number == kBlockSize * kBlockSize) fail_as(kMemoryError, "too many members of enums are alive");
    if (!blocks[next_number / kBlockSize]) blocks[next_number / kBlockSize] = std::make_unique<Block>();
    // Reserve now, so that ~Membership can return its number without allocating.
    if (free_numbers.capacity() < next_number) free_numbers.reserve(size_t{2} * next_number);
    return next_number++;
  }

  std::recursive_mutex mutex;
  std::array<std::unique_ptr<Block>, kBlockSize> blocks;
  std::unordered_map<const Object*, Membership*> by_object;
  std::vector<uint32_t> free_numbers;
  uint32_t next_number = 1;
};

Memberships& memberships() {
  static auto& all = *new Memberships;
  return all;
}

Membership::~Membership() {
  Memberships& all = memberships();
  const std::lock_guard lock(all.mutex);
  if (number != 0) all.free_numbers.push_back(number);
  // Another thread may have registered a new Membership for the object since this one's count fell to zero.
  if (const auto place = all.by_object.find(object.get()); place != all.by_object.end() && place->second == this) {
    all.by_object.erase(place);
  }
}

}  // namespace

Value Value::as_member(const Ref<Object>& object) const {
  if (mark()) return looked_at().as_member(object);
  Memberships& all = memberships();
  const std::lock_guard lock(all.mutex);
  const auto place = all.by_object.find(object.get());
  Membership* membership = place != all.by_object.end() && place->second->retain_if_alive() ? place->second : nullptr;
  if (!membership) {
    Value plain = *this;
    if (plain.member_ != 0) plain = all[plain.member_]->plain;
    Ref<Membership> made = make_ref<Membership>(object, std::move(plain));
    made->number = all.take_number();
    all.by_object[object.get()] = all[made->number] = made.get();
    membership = made.detach();
  }
  Value member = membership->plain;
  member.member_ = membership->number;
  return member;
}

Object* Value::find_member(uint32_t number) { return memberships()[number]->object.get(); }

Object& Value::find_membership(uint32_t number) { return *memberships()[number]; }

void Value::retain_member(uint32_t number) {
  if (number < kFirstMark) memberships()[number]->retain();
}

void Value::release_member(uint32_t number) {
  if (number < kFirstMark) memberships()[number]->release();
}

}  // namespace rl
