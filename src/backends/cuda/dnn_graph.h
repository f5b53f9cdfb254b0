#pragma once

#include "backends/cuda/vendor_step.h"

// cuDNN takes its work as a small graph of operations on arrays, and finds kernels for the patterns that it knows:
//
//   DnnGraph graph;
//   const DnnArray x = graph.at(0, dtype, sizes, strides), y = graph.at(1, dtype, sizes, strides);
//   graph.pointwise(dnn::kMultiply, {x, graph.number(2)}, y);
//   step = std::move(graph).build(context, {});
namespace rl::cuda {

// It is set, then finished, and may then be read.
class Descriptor {
 public:
  explicit Descriptor(int kind);

  Handle get() const { return handle_.get(); }
  // The value's C++ type must be that of the form.
  template <class Value>
  Descriptor& set(int attribute, int form, const Value& value) {
    return set_all(attribute, form, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(int attribute, const Dims& values) {
    return set_all(attribute, dnn::kIntegerForm, std::ssize(values), values.data());
  }
  Descriptor& set(int attribute, Handle other) { return set(attribute, dnn::kDescriptorForm, other); }
  Descriptor& set_all(int attribute, int form, int64_t count, const void* values);
  Descriptor& finish();
  // False if cuDNN does not support what it describes.
  bool try_to_finish();
  // Gives the number of values.
  int64_t read(int attribute, int form, int64_t room, void* values) const;

 private:
  Owned handle_;
};

struct DnnArray {
  Handle handle = nullptr;
  Dims sizes = {};
};

int dnn_type_of(DType dtype);

class DnnGraph {
 public:
  struct Wishes {
    bool allows_tensor_cores = true;
    bool is_deterministic = false;
  };

  // At one of the step's addresses, and so many bytes on.
  DnnArray at(size_t address, DType dtype, const Dims& sizes, const Dims& strides, int64_t offset = 0);
  // Row-major float32s in the workspace.
  DnnArray scratch(const Dims& sizes);
  DnnArray number(double value);
  // One that is never stored. It is row-major unless it has strides.
  DnnArray temporary(const Dims& sizes, DType dtype = DType::Float32, const Dims& strides = {});

  // Each gives its result, which is a temporary unless it is named.
  DnnArray pointwise(int mode, std::initializer_list<DnnArray> operands, DnnArray result = {},
                     DType math = DType::Float32);
  DnnArray indices(const DnnArray& like, int64_t axis);
  DnnArray product(const DnnArray& left, const DnnArray& right, DnnArray result = {});
  DnnArray reduce(int mode, const DnnArray& source, const DnnArray& result);
  // The source's elements where they lie, as the result's sizes and strides see them.
  DnnArray reshape(const DnnArray& source, const DnnArray& result);
  // Ones with the probability, and otherwise zeros.
  DnnArray random_mask(const Dims& sizes, double probability, const DnnArray& seed, const DnnArray& offset);
  // For any other descriptor, which it finishes.
  Handle keep(Descriptor descriptor);
  void add_operation(Descriptor operation) { operations_.push_back(keep(std::move(operation))); }

  // Whether cuDNN has an engine for it. That compiles nothing.
  bool is_supported(Context& context, const Wishes& wishes);
  // Null if it has none.
  std::unique_ptr<VendorStep> build(Context& context, const Wishes& wishes) &&;

 private:
  class Step;

  // Where an array that is stored lies.
  struct Place {
    enum Kind : uint8_t { Address, Workspace, Number } kind;
    int64_t id;
    size_t address = 0;
    int64_t offset = 0;
    float number = 0;
  };

  DnnArray describe(DType dtype, const Dims& sizes, const Dims& strides, std::optional<Place> place);
  Handle describe_graph(Context& context);
  // Gives each suitable configuration to `take`, best first, until that says that it has had enough.
  void offer_engines(Handle graph, const Wishes& wishes, const std::function<bool(Descriptor&)>& take);

  std::vector<Descriptor> descriptors_;
  std::vector<Handle> operations_;
  std::vector<Place> places_;
  int64_t array_count_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace rl::cuda
