#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <variant>

// Flattens plain data into integers, for hashes and digests. It finds the fields of a struct by itself, so that one
// that is added later cannot be left out:
//
//   struct Padding { Dims low; Dims high; int64_t fill; };
//   for_each_word(Padding{{1}, {2}, 7}, sink);   // 1 1, 1 2, 7: each array follows its length
namespace rl {

struct AnyField {
  template <class T>
  operator T() const;
};

template <class T, class... Fields>
constexpr int count_fields() {
  if constexpr (requires { T{Fields()..., AnyField()}; }) {
    return count_fields<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

template <class T, class Visit>
void visit_fields(const T& value, const Visit& visit) {
  constexpr int kCount = count_fields<T>();
  if constexpr (kCount == 1) {
    const auto& [a] = value;
    visit(a);
  } else if constexpr (kCount == 2) {
    const auto& [a, b] = value;
    visit(a, b);
  } else if constexpr (kCount == 3) {
    const auto& [a, b, c] = value;
    visit(a, b, c);
  } else if constexpr (kCount == 4) {
    const auto& [a, b, c, d] = value;
    visit(a, b, c, d);
  } else if constexpr (kCount == 5) {
    const auto& [a, b, c, d, e] = value;
    visit(a, b, c, d, e);
  } else if constexpr (kCount == 6) {
    const auto& [a, b, c, d, e, f] = value;
    visit(a, b, c, d, e, f);
  } else if constexpr (kCount == 7) {
    const auto& [a, b, c, d, e, f, g] = value;
    visit(a, b, c, d, e, f, g);
  } else if constexpr (kCount == 8) {
    const auto& [a, b, c, d, e, f, g, h] = value;
    visit(a, b, c, d, e, f, g, h);
  } else if constexpr (kCount == 9) {
    const auto& [a, b, c, d, e, f, g, h, i] = value;
    visit(a, b, c, d, e, f, g, h, i);
  } else {
    static_assert(std::is_empty_v<T>, "add a case for this many fields");
  }
}

template <class T, class Sink>
void for_each_word(const T& value, const Sink& sink) {
  if constexpr (std::integral<T> || std::is_enum_v<T>) {
    sink(static_cast<int64_t>(value));
  } else if constexpr (requires { value.begin(); }) {
    sink(static_cast<int64_t>(value.size()));
    for (const auto& item : value) for_each_word(item, sink);
  } else if constexpr (requires { *value; }) {
    for_each_word(*value, sink);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    sink(static_cast<int64_t>(value.index()));
    std::visit([&](const auto& held) { for_each_word(held, sink); }, value);
  } else {
    visit_fields(value, [&](const auto&... fields) { (for_each_word(fields, sink), ...); });
  }
}

}  // namespace rl
