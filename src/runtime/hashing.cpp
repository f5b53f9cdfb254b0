// CPython's hash algorithms, so that hash(x) is the same in compiled code, except for objects that hash by address.
#include "runtime/hashing.h"

#include <bit>
#include <cmath>

#include "runtime/containers.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using Kind = Value::Kind;

// A number's hash is its value modulo this prime, so equal ints and floats hash alike.
constexpr int kPrimeBits = 61;
constexpr uint64_t kPrime = (uint64_t{1} << kPrimeBits) - 1;

// Python keeps -1 for errors.
uint64_t other_than_error(uint64_t hash, uint64_t substitute = -2) { return hash == UINT64_MAX ? substitute : hash; }

uint64_t with_sign(uint64_t hash, bool negative) { return other_than_error(negative ? -hash : hash); }

uint64_t hash_int(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  return with_sign((value < 0 ? -bits : bits) % kPrime, value < 0);
}

uint64_t hash_float(double value) {
  constexpr int kDigits = 53;
  if (!std::isfinite(value)) return std::isnan(value) ? 0 : with_sign(314159, value < 0);
  int exponent = 0;
  const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(value), &exponent), kDigits));
  // 2^61 is 1 modulo the prime, so the exponent counts modulo 61.
  const int shift = ((exponent - kDigits) % kPrimeBits + kPrimeBits) % kPrimeBits;
  return with_sign(static_cast<uint64_t>((static_cast<unsigned __int128>(digits) << shift) % kPrime), value < 0);
}

// One round of xxHash for each item.
uint64_t hash_tuple(std::span<const Value> items) {
  constexpr uint64_t kPrime1 = 11400714785074694791U;
  constexpr uint64_t kPrime2 = 14029467366897019727U;
  constexpr uint64_t kPrime5 = 2870177450012600261U;
  const RecursionGuard guard;
  uint64_t hash = kPrime5;
  for (const Value& item : items) hash = std::rotl(hash + hash_of(item) * kPrime2, 31) * kPrime1;
  return other_than_error(hash + (items.size() ^ kPrime5 ^ 3527539), 1546275796);
}

uint64_t hash_frozen_set(const std::vector<Value>& members) {
  const RecursionGuard guard;
  uint64_t hash = (members.size() + 1) * 1927868237;
  for (const Value& member : members) {
    const uint64_t own = hash_of(member);
    hash ^= (own ^ 89869747 ^ (own << 16)) * 3644798167;
  }
  hash ^= (hash >> 11) ^ (hash >> 25);
  return other_than_error(hash * 69069 + 907133923, 590923713);
}

uint64_t hash_range(const Range& range) {
  const uint64_t size = range.size();
  const Value parts[] = {static_cast<int64_t>(size % kPrime), size > 0 ? Value(range.start) : Value(),
                         size > 1 ? Value(range.step) : Value()};
  return hash_tuple(parts);
}

}  // namespace

HostHashes host_hashes;

size_t hash_of(const Value& value) {
  if (value.is_number()) return value.is_float() ? hash_float(value.as_float()) : hash_int(value.as_int());
  switch (value.kind()) {
    case Kind::None: return host_hashes.of_none;
    case Kind::Str: return other_than_error(host_hashes.of_text(value.as_str()));
    case Kind::Tuple: return hash_tuple(value.items());
    case Kind::Range: return hash_range(value.as_range());
    case Kind::Set:
      if (flavor_of(value) == Flavor::Frozen) return hash_frozen_set(collect(value));
      [[fallthrough]];
    case Kind::List:
    case Kind::Dict:
    case Kind::Slice: fail_as(kTypeError, "unhashable type: '{}'", type_name(value));
    case Kind::Object:
      if (const std::optional<Value> hash = call_special("__hash__", {value})) return other_than_error(hash->as_int());
      [[fallthrough]];
    default: return std::hash<const void*>()(value.identity());
  }
}

}  // namespace rl
