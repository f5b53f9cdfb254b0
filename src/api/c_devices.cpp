#include "api/c_border.h"

using namespace rushlight;
using namespace rushlight::c;

void rushlight_set_cuda_settings(void* stream, uint32_t flags) {
  set_cuda_settings({.stream = stream,
                     .tf32_products = (flags & RUSHLIGHT_CUDA_TF32_PRODUCTS) != 0,
                     .tf32_convolutions = (flags & RUSHLIGHT_CUDA_NO_TF32_CONVOLUTIONS) == 0,
                     .deterministic = (flags & RUSHLIGHT_CUDA_DETERMINISTIC) != 0,
                     .captures = (flags & RUSHLIGHT_CUDA_NO_CAPTURES) == 0});
}

rushlight_status rushlight_synchronize(const char* device) {
  return attempt(RUSHLIGHT_FAILED, [&] { synchronize(required(device)); });
}
