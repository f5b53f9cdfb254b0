// Kernels that were built ahead of time, and calls for real time.
#include "api/c_border.h"

using namespace rushlight;
using namespace rushlight::c;

struct rushlight_bound_call {
  BoundCall call;
};

rushlight_status rushlight_load_kernels(const char* path) {
  return attempt(RUSHLIGHT_FAILED, [&] { load_kernels(required(path)); });
}

rushlight_status rushlight_use_kernels(const rushlight_kernels* kernels) {
  return attempt(RUSHLIGHT_FAILED, [&] { use_kernels(*required(kernels)); });
}

rushlight_status rushlight_bound_call_new(const rushlight_module* module, const char* method,
                                          rushlight_value* const* arguments, size_t count,
                                          rushlight_value* const* outputs, size_t output_count,
                                          rushlight_bound_call** call) {
  return attempt(RUSHLIGHT_FAILED, [&] {
    required(call);
    std::vector<Tensor> tensors;
    for (const rushlight_value* output : array(outputs, output_count)) tensors.push_back(tensor_of(output));
    *call = new rushlight_bound_call{
        {required(module)->module, method ? method : "__call__", values_of(arguments, count), tensors}};
  });
}

rushlight_status rushlight_bound_call_run(rushlight_bound_call* call) {
  return attempt(RUSHLIGHT_FAILED, [&] { required(call)->call.run(); });
}

const char* rushlight_bound_call_obstacle(const rushlight_bound_call* call) {
  return call ? call->call.obstacle() : "is NULL";
}

void rushlight_bound_call_free(rushlight_bound_call* call) { delete call; }
