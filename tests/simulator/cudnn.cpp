// cuDNN's graph interface. It offers four engines for any graph: one whose plan it then refuses, one that is not
// deterministic, one more with tensor cores, and a plain one.
#include "descriptors.h"

using namespace simulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

constexpr int64_t kWorkspace = 1000;

enum Engine : uint8_t { kRefused, kNotDeterministic, kWithTensorCores, kPlain, kEngines };

template <class Body>
cudnnStatus_t served(const Body& body) {
  return serve(CUDNN_STATUS_BAD_PARAM, body);
}

Descriptor& own(cudnnBackendDescriptor_t descriptor) { return *static_cast<Descriptor*>(descriptor); }

size_t size_of(cudnnBackendAttributeType_t form) {
  switch (form) {
    case CUDNN_TYPE_BOOLEAN: return sizeof(bool);
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return sizeof(int64_t);
    default: return sizeof(int);
  }
}

void check_array(const Descriptor& array) {
  const std::vector<int64_t> sizes = array.integers(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const std::vector<int64_t> strides = array.integers(CUDNN_ATTR_TENSOR_STRIDES);
  require(sizes.size() == strides.size(), "each axis has a stride");
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    require(sizes[axis] > 0 && strides[axis] > 0, "sizes and strides are positive");
  }
}

}  // namespace

size_t cudnnGetVersion() { return Gpu::get().numbers["cudnn_version"]; }

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return Gpu::get().last_fault.c_str(); }

void cudnnGetLastErrorString(char* message, size_t /*size*/) { *message = 0; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return served([&](Gpu& /*gpu*/) { *handle = new cudnnContext; });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return served([&](Gpu& /*gpu*/) { handle->stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t* descriptor) {
  return served([&](Gpu& /*gpu*/) { *descriptor = new Descriptor{kind}; });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return served([&](Gpu& /*gpu*/) { delete &own(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t form, int64_t count, const void* values) {
  return served([&](Gpu& /*gpu*/) {
    require(!own(descriptor).is_finished && count > 0,
            "an attribute is set to something, before its descriptor is finished");
    const auto* bytes = static_cast<const std::byte*>(values);
    own(descriptor).attributes[name] = {form, {bytes, bytes + count * size_of(form)}};
    if (form != CUDNN_TYPE_BACKEND_DESCRIPTOR) return;
    for (const Descriptor* other : own(descriptor).all<const Descriptor*>(name, form)) {
      require(other->is_finished, "a descriptor is finished before another names it");
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return served([&](Gpu& /*gpu*/) {
    Descriptor& made = own(descriptor);
    if (made.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR) check_array(made);
    check_operation(made);
    if (made.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      const Descriptor& configuration = made.other(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
      if (configuration.engine == kRefused) return CUDNN_STATUS_NOT_SUPPORTED;
      std::tie(made.engine, made.graph) = std::tie(configuration.engine, configuration.graph);
    }
    made.is_finished = true;
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*form*/, int64_t room, int64_t* count,
                                       void* values) {
  return served([&](Gpu& /*gpu*/) {
    const Descriptor& asked = own(descriptor);
    require(asked.is_finished, "a descriptor is finished before it is read");
    const auto give = [&](int64_t place, int engine, const Descriptor* graph) {
      Descriptor& given = own(static_cast<void**>(values)[place]);
      given = {given.kind, {}, true, engine, graph};
    };
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
      *count = kEngines;
      for (int i = 0; i < std::min(room, *count); ++i) give(i, i, &asked.other(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
      give(0, asked.engine, asked.graph);
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
      auto* const notes = static_cast<cudnnBackendNumericalNote_t*>(values);
      notes[0] = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
      notes[1] = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
      *count = asked.engine == kNotDeterministic ? 2 : asked.engine == kWithTensorCores;
    } else {
      require(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, "the simulator lacks the attribute");
      *static_cast<int64_t*>(values) = kWorkspace;
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  return served([&](Gpu& gpu) {
    require_context();
    require(own(plan).is_finished && own(pack).is_finished, "a plan and its addresses are finished before they run");
    void* const workspace = own(pack).one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR);
    gpu.numbers["launches"] += !gpu.stream(handle->stream).captured;
    gpu.enqueue(handle->stream, [workspace, graph = own(plan).graph, engine = own(plan).engine,
                                 bindings = bind(*own(plan).graph, own(pack))] {
      run_graph(*graph, bindings, engine != kPlain);
      use_workspace(workspace, kWorkspace, 128);
    });
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
