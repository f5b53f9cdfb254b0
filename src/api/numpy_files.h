#pragma once

#include "api/access.h"

// What reading and writing NumPy's files share.
namespace rushlight::detail {

// Runs `work`, and puts `context` before the message of whatever it raises.
template <class Work>
auto within(const std::string& context, const Work& work) {
  try {
    return detail::guarded(work);
  } catch (const Error& error) {
    throw Error(error.type(), context + ": " + error.what());
  }
}

// A .npy file is the one followed by the other. The second takes a contiguous tensor of the CPU's.
std::string header_for(const Tensor& tensor);
std::string_view bytes_of(const Tensor& dense);

}  // namespace rushlight::detail
