#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/object.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

// What the fuzzers share. Any error is a fine answer to an input, apart from an internal one.
namespace rl::fuzz {

inline std::string_view text_at(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// The path of a file with these bytes, until the next call.
std::string as_file(std::string_view bytes);

// Runs `work` for a short time at most. Whether it ended well.
bool attempt(const std::function<void()>& work);

// Calls a function with arguments that fit its annotations, after those that are given.
void call_with_samples(Callable& function, std::vector<Value> given = {});

// Inspects an archive, loads it, calls its methods and saves it again.
void use_archive(std::string_view bytes);

}  // namespace rl::fuzz
