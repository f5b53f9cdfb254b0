#pragma once

#include <cstring>

#include "arrays.h"
#include "nvidia.h"

// What cuDNN's graph interface is made of.
namespace simulator {

struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t form;
    std::vector<std::byte> bytes;
  };

  bool has(cudnnBackendAttributeName_t name) const { return attributes.contains(name); }

  template <class Value>
  std::vector<Value> all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t form) const {
    const auto found = attributes.find(name);
    if (found == attributes.end() || found->second.form != form) {
      fail("attribute {} is missing, or of another type", static_cast<int>(name));
    }
    std::vector<Value> values(found->second.bytes.size() / sizeof(Value));
    std::memcpy(static_cast<void*>(values.data()), found->second.bytes.data(), found->second.bytes.size());
    return values;
  }
  template <class Value>
  Value one(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t form) const {
    return all<Value>(name, form).at(0);
  }
  std::vector<int64_t> integers(cudnnBackendAttributeName_t name) const { return all<int64_t>(name, CUDNN_TYPE_INT64); }
  const Descriptor& other(cudnnBackendAttributeName_t name) const {
    return *one<const Descriptor*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  }

  cudnnBackendDescriptorType_t kind;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes = {};
  bool is_finished = false;
  int engine = 0;  // of an engine, a configuration or a plan
  const Descriptor* graph = nullptr;
};

// The address of each array that is stored, or the value of one that the host gives, by its id.
struct Bindings {
  std::map<int64_t, void*> addresses;
  std::map<int64_t, float> numbers;
};

// Raises unless the operation's arrays fit together.
void check_operation(const Descriptor& operation);
// Reads what the host gives now, since the work may run later.
Bindings bind(const Descriptor& graph, const Descriptor& pack);
void run_graph(const Descriptor& graph, const Bindings& bindings, bool uses_tensor_cores);

}  // namespace simulator
