// The driver's interface: contexts, memory, streams, modules and graphs.
#include <fstream>

#include "nvidia.h"
#include "ptx.h"

using namespace simulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct CUfunc_st {
  Kernel kernel;
};
struct CUmod_st {
  CUfunc_st function;
};
struct CUgraphNode_st {
  CUgraph graph;
  size_t index;
};
struct CUgraph_st {
  std::vector<std::vector<Work>> steps;
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
};
struct CUgraphExec_st {
  CUgraph graph;
  std::vector<std::vector<Work>> steps;
};

namespace {

thread_local int pushed_contexts = 0;
thread_local bool has_runtimes_context = false;

template <class Body>
CUresult anywhere(const Body& body) {
  return serve(CUDA_ERROR_LAUNCH_FAILED, body);
}

template <class Body>
CUresult in_context(const Body& body) {
  return anywhere([&](Gpu& gpu) {
    require_context();
    return body(gpu);
  });
}

void* as_pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

Event& event_of(CUevent event) { return *reinterpret_cast<Event*>(event); }

// The parameters are copied now.
Work launch_of(const CUDA_KERNEL_NODE_PARAMS& node) {
  const Kernel& kernel = node.func->kernel;
  require(node.gridDimX > 0 && node.gridDimX <= INT32_MAX && node.gridDimY * node.gridDimZ == 1,
          "the grid is a line of blocks");
  require(node.blockDimX > 0 && node.blockDimX <= kernel.most_threads && node.blockDimY * node.blockDimZ == 1,
          "a block is a line of no more threads than the kernel allows");
  require(kernel.parameter_count * sizeof(uint64_t) <= 4096, "a kernel's parameters take up to 4 KB");
  std::vector<uint64_t> parameters(kernel.parameter_count);
  for (size_t i = 0; i < parameters.size(); ++i) parameters[i] = *static_cast<uint64_t*>(node.kernelParams[i]);
  return [&kernel, parameters, blocks = node.gridDimX, threads = node.blockDimX] {
    run(kernel, blocks, threads, parameters);
  };
}

// Only chains are simulated, so that no node can run before one that it needs.
void add_node(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, size_t count, std::vector<Work> work) {
  require(graph->nodes.empty() ? count == 0 : count == 1 && *before == graph->nodes.back().get(),
          "each node follows the last");
  *node = graph->nodes.emplace_back(new CUgraphNode_st{graph, graph->steps.size()}).get();
  graph->steps.push_back(std::move(work));
}

void replace_node(CUgraphExec executable, CUgraphNode node, std::vector<Work> work) {
  require(node->graph == executable->graph && work.size() == executable->steps[node->index].size(),
          "an update keeps the graph's shape");
  ++Gpu::get().numbers["graph_updates"];
  executable->steps[node->index] = std::move(work);
}

}  // namespace

void simulator::require_context() { require(pushed_contexts > 0 || has_runtimes_context, "no context is current"); }

void simulator::use_runtimes_context() { has_runtimes_context = true; }

CUresult cuInit(unsigned /*flags*/) { return Gpu::get().numbers["gpus"] > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDriverGetVersion(int* version) {
  return anywhere([&](Gpu& gpu) { *version = static_cast<int>(gpu.numbers["driver_version"]); });
}

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == CUDA_ERROR_LAUNCH_FAILED ? Gpu::get().last_fault.c_str() : "simulated error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return anywhere([&](Gpu& gpu) { *count = static_cast<int>(gpu.numbers["gpus"]); });
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  return anywhere([&](Gpu& /*gpu*/) { *device = index; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  return anywhere([&](Gpu& gpu) {
    const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    require(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, "the simulator lacks the attribute");
    *value = static_cast<int>(is_major ? gpu.numbers["capability"] / 10 : gpu.numbers["capability"] % 10);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return anywhere([&](Gpu& gpu) { *context = reinterpret_cast<CUcontext>(&gpu); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice /*device*/, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext /*context*/) {
  return anywhere([](Gpu& /*gpu*/) { ++pushed_contexts; });
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  return anywhere([](Gpu& /*gpu*/) { require(pushed_contexts-- > 0, "no context has been pushed"); });
}

CUresult cuCtxSynchronize() {
  return in_context([](Gpu& gpu) { gpu.wait_for_all(); });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return in_context([&](Gpu& gpu) {
    require(size > 0, "an allocation is not empty");
    return (*address = gpu.allocate(size)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned flags) {
  return in_context([&](Gpu& gpu) {
    require((flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0, "the simulator has only mapped memory of the host's");
    *address = gpu.allocate_mapped(size);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&](Gpu& gpu) { gpu.free(address); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t count, CUstream stream) {
  return in_context([&](Gpu& gpu) {
    require(gpu.holds(to) && !gpu.holds(reinterpret_cast<uint64_t>(from)), "an upload goes from the host to the GPU");
    ++gpu.numbers["uploads"];
    gpu.copy(as_pointer(to), from, count, stream);
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t count, CUstream stream) {
  return in_context([&](Gpu& gpu) {
    require(gpu.holds(from) && !gpu.holds(reinterpret_cast<uint64_t>(to)), "a download goes from the GPU to the host");
    gpu.copy(to, as_pointer(from), count, stream);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t count, CUstream stream) {
  return in_context([&](Gpu& gpu) {
    require(gpu.holds(to) && gpu.holds(from), "a copy stays on the GPU");
    gpu.copy(as_pointer(to), as_pointer(from), count, stream);
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return in_context([&](Gpu& /*gpu*/) { *stream = reinterpret_cast<CUstream>(new char); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return in_context([&](Gpu& gpu) { gpu.wait(gpu.record(stream)); });
}

CUresult cuStreamQuery(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return in_context([&](Gpu& gpu) {
    *status = gpu.stream(stream).captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return in_context([&](Gpu& gpu) {
    require(stream && !gpu.stream(stream).captured, "this stream cannot be captured");
    gpu.stream(stream).captured.emplace();
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return in_context([&](Gpu& gpu) {
    std::optional<std::vector<Work>> work = std::exchange(gpu.stream(stream).captured, std::nullopt);
    require(work.has_value(), "the stream is not being captured");
    CUgraphNode node = nullptr;
    add_node(&node, *graph = new CUgraph_st, nullptr, 0, std::move(*work));
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return in_context([&](Gpu& /*gpu*/) { *event = reinterpret_cast<CUevent>(new Event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&](Gpu& gpu) { event_of(event).record(gpu, stream); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return in_context([&](Gpu& /*gpu*/) { *milliseconds = event_of(start).milliseconds_until(event_of(end)); });
}

// Every driver has the first version too.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuEventDestroy(CUevent event) {
  return in_context([&](Gpu& /*gpu*/) { delete &event_of(event); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return in_context([&](Gpu& /*gpu*/) {
    const std::string ptx = static_cast<const char*>(image);
    *module = new CUmod_st{{parse(ptx)}};
    if (const char* folder = std::getenv("SIMULATOR_PTX_DIR")) {
      std::ofstream(fmt::format("{}/{}.ptx", folder, (*module)->function.kernel.name)) << ptx;
    }
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return in_context([&](Gpu& /*gpu*/) {
    require(module->function.kernel.name == name, "the module has no such kernel");
    *function = &module->function;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  return in_context([&](Gpu& gpu) {
    ++gpu.numbers["launches"];
    gpu.enqueue(stream, launch_of({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                                   parameters, extra, nullptr, nullptr}));
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return in_context([&](Gpu& /*gpu*/) { *graph = new CUgraph_st; });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return in_context([&](Gpu& /*gpu*/) { delete graph; });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return in_context([&](Gpu& /*gpu*/) { add_node(node, graph, before, count, {launch_of(*kernel)}); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, size_t count,
                                  CUgraph child) {
  return in_context([&](Gpu& /*gpu*/) { add_node(node, graph, before, count, child->steps.at(0)); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return in_context([&](Gpu& gpu) {
    ++gpu.numbers["graphs"];
    *executable = new CUgraphExec_st{graph, graph->steps};
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return in_context([&](Gpu& /*gpu*/) { replace_node(executable, node, {launch_of(*kernel)}); });
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child) {
  return in_context([&](Gpu& /*gpu*/) { replace_node(executable, node, child->steps.at(0)); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return in_context([&](Gpu& gpu) {
    require(!gpu.stream(stream).captured, "a graph cannot be launched in a stream that is being captured");
    ++gpu.numbers["launches"];
    for (const std::vector<Work>& step : executable->steps) {
      for (const Work& work : step) gpu.enqueue(stream, work);
    }
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return in_context([&](Gpu& /*gpu*/) { delete executable; });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
