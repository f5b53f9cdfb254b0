#include "backends/cuda/dnn_graph.h"

#include "backends/cuda/kernel.h"

namespace rl::cuda {
namespace {

constexpr int64_t kScratchAlignment = 256;

Owned create(int kind) {
  Handle handle = nullptr;
  cudnn().cudnnBackendCreateDescriptor(kind, &handle);
  return {handle, cudnn().cudnnBackendDestroyDescriptor.attempt};
}

bool suits(const Descriptor& configuration, const DnnGraph::Wishes& wishes) {
  constexpr int64_t kMostNotes = 32;
  const Descriptor engine(dnn::kEngine);
  Handle handle = engine.get();
  configuration.read(dnn::kConfigurationEngine, dnn::kDescriptorForm, 1, static_cast<void*>(&handle));
  int notes[kMostNotes] = {};
  return std::none_of(notes, notes + engine.read(dnn::kEngineNotes, dnn::kNoteForm, kMostNotes, notes), [&](int note) {
    return note == dnn::kNarrowsOperands || (note == dnn::kUsesTensorCores && !wishes.allows_tensor_cores) ||
           (note == dnn::kIsNotDeterministic && wishes.is_deterministic);
  });
}

}  // namespace

Descriptor::Descriptor(int kind) : handle_(create(kind)) {}

Descriptor& Descriptor::set_all(int attribute, int form, int64_t count, const void* values) {
  cudnn().cudnnBackendSetAttribute(get(), attribute, form, count, values);
  return *this;
}

Descriptor& Descriptor::finish() {
  cudnn().cudnnBackendFinalize(get());
  return *this;
}

bool Descriptor::try_to_finish() { return cudnn().cudnnBackendFinalize.attempt(get()) == 0; }

int64_t Descriptor::read(int attribute, int form, int64_t room, void* values) const {
  int64_t count = 0;
  cudnn().cudnnBackendGetAttribute(get(), attribute, form, room, &count, values);
  return room > 0 ? std::min(count, room) : count;
}

int dnn_type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return dnn::kFloat16;
    case DType::BFloat16: return dnn::kBFloat16;
    case DType::Float32: return dnn::kFloat32;
    case DType::Int32: return dnn::kInt32;
    case DType::Int64: return dnn::kInt64;
    case DType::Bool: return dnn::kBool;
    default: return dnn::kFloat64;
  }
}

class DnnGraph::Step final : public VendorStep {
 public:
  Step(Context& context, DnnGraph graph, Descriptor plan, int64_t own_bytes)
      : context_(context), graph_(std::move(graph)), plan_(std::move(plan)) {
    workspace_bytes = graph_.scratch_bytes_ + own_bytes;
    needs_aligned_operands = true;
  }

  void enqueue(std::span<const int64_t> addresses, Handle stream) override {
    Dims ids;
    std::vector<void*> pointers;
    for (Place& place : graph_.places_) {
      ids.push_back(place.id);
      const int64_t start = place.kind == Place::Address ? addresses[place.address] : addresses.back();
      pointers.push_back(place.kind == Place::Number ? &place.number : as_pointer(start + place.offset));
    }
    Descriptor given(dnn::kAddresses);
    given.set(dnn::kAddressIds, ids)
        .set_all(dnn::kAddressPointers, dnn::kPointerForm, std::ssize(pointers),
                 static_cast<const void*>(pointers.data()))
        .set(dnn::kAddressOfWorkspace, dnn::kPointerForm, as_pointer(addresses.back() + graph_.scratch_bytes_))
        .finish();
    cudnn().cudnnSetStream(context_.dnn(), stream);
    cudnn().cudnnBackendExecute(context_.dnn(), plan_.get(), given.get());
  }

 private:
  Context& context_;
  DnnGraph graph_;
  Descriptor plan_;
};

Handle DnnGraph::keep(Descriptor descriptor) { return descriptors_.emplace_back(std::move(descriptor)).finish().get(); }

DnnArray DnnGraph::describe(DType dtype, const Dims& sizes, const Dims& strides, std::optional<Place> place) {
  Descriptor array(dnn::kArray);
  array.set(dnn::kArrayType, dnn::kTypeForm, dnn_type_of(dtype))
      .set(dnn::kArraySizes, sizes)
      .set(dnn::kArrayStrides, strides)
      .set(dnn::kArrayId, Dims{++array_count_})
      .set(dnn::kArrayAlignment, Dims{kWidestAccess});
  if (!place) array.set(dnn::kArrayIsVirtual, dnn::kBoolForm, true);
  if (place && place->kind == Place::Number) array.set(dnn::kArrayIsOnHost, dnn::kBoolForm, true);
  if (place) places_.emplace_back(*place).id = array_count_;
  return {keep(std::move(array)), sizes};
}

DnnArray DnnGraph::at(size_t address, DType dtype, const Dims& sizes, const Dims& strides, int64_t offset) {
  return describe(dtype, sizes, strides, Place{Place::Address, 0, address, offset});
}

DnnArray DnnGraph::scratch(const Dims& sizes) {
  const int64_t bytes = round_up(rl::product(sizes) * size_of(DType::Float32), kScratchAlignment);
  const int64_t offset = std::exchange(scratch_bytes_, scratch_bytes_ + bytes);
  return describe(DType::Float32, sizes, contiguous_strides(sizes), Place{Place::Workspace, 0, 0, offset});
}

DnnArray DnnGraph::number(double value) {
  const Dims ones{1, 1, 1, 1};
  return describe(DType::Float32, ones, ones, Place{Place::Number, 0, 0, 0, static_cast<float>(value)});
}

DnnArray DnnGraph::temporary(const Dims& sizes, DType dtype, const Dims& strides) {
  return describe(dtype, sizes, strides.empty() ? contiguous_strides(sizes) : strides, std::nullopt);
}

DnnArray DnnGraph::pointwise(int mode, std::initializer_list<DnnArray> operands, DnnArray result, DType math) {
  if (!result.handle) result = temporary(operands.begin()->sizes, math);
  Descriptor details(dnn::kPointwise);
  details.set(dnn::kPointwiseMode, dnn::kPointwiseModeForm, mode)
      .set(dnn::kPointwiseType, dnn::kTypeForm, dnn_type_of(math));
  Descriptor operation(dnn::kPointwiseOperation);
  operation.set(dnn::kPointwiseDetails, keep(std::move(details))).set(dnn::kPointwiseResult, result.handle);
  constexpr int kOperands[] = {dnn::kPointwiseFirst, dnn::kPointwiseSecond, dnn::kPointwiseThird};
  for (const int* attribute = kOperands; const DnnArray& operand : operands) {
    operation.set(*attribute++, operand.handle);
  }
  add_operation(std::move(operation));
  return result;
}

DnnArray DnnGraph::indices(const DnnArray& like, int64_t axis) {
  DnnArray result = temporary(like.sizes, DType::Int32);
  Descriptor details(dnn::kPointwise);
  details.set(dnn::kPointwiseMode, dnn::kPointwiseModeForm, dnn::kIndex)
      .set(dnn::kPointwiseType, dnn::kTypeForm, dnn::kFloat32)
      .set(dnn::kPointwiseAxis, Dims{axis});
  Descriptor operation(dnn::kPointwiseOperation);
  operation.set(dnn::kPointwiseDetails, keep(std::move(details)))
      .set(dnn::kPointwiseFirst, like.handle)
      .set(dnn::kPointwiseResult, result.handle);
  add_operation(std::move(operation));
  return result;
}

DnnArray DnnGraph::product(const DnnArray& left, const DnnArray& right, DnnArray result) {
  Dims sizes = left.sizes;
  sizes.back() = right.sizes.back();
  if (!result.handle) result = temporary(sizes);
  Descriptor details(dnn::kProduct);
  details.set(dnn::kProductType, dnn::kTypeForm, dnn::kFloat32);
  Descriptor operation(dnn::kProductOperation);
  operation.set(dnn::kProductDetails, keep(std::move(details)))
      .set(dnn::kProductLeft, left.handle)
      .set(dnn::kProductRight, right.handle)
      .set(dnn::kProductResult, result.handle);
  add_operation(std::move(operation));
  return result;
}

DnnArray DnnGraph::reduce(int mode, const DnnArray& source, const DnnArray& result) {
  Descriptor details(dnn::kReduction);
  details.set(dnn::kReductionMode, dnn::kReductionModeForm, mode)
      .set(dnn::kReductionType, dnn::kTypeForm, dnn::kFloat32);
  Descriptor operation(dnn::kReductionOperation);
  operation.set(dnn::kReductionDetails, keep(std::move(details)))
      .set(dnn::kReductionSource, source.handle)
      .set(dnn::kReductionResult, result.handle);
  add_operation(std::move(operation));
  return result;
}

DnnArray DnnGraph::reshape(const DnnArray& source, const DnnArray& result) {
  Descriptor operation(dnn::kReshapeOperation);
  operation.set(dnn::kReshapeSource, source.handle).set(dnn::kReshapeResult, result.handle);
  add_operation(std::move(operation));
  return result;
}

DnnArray DnnGraph::random_mask(const Dims& sizes, double probability, const DnnArray& seed, const DnnArray& offset) {
  DnnArray result = temporary(sizes);
  Descriptor details(dnn::kRandom);
  details.set(dnn::kRandomDistribution, dnn::kDistributionForm, dnn::kBernoulli)
      .set(dnn::kRandomProbability, dnn::kDoubleForm, probability);
  Descriptor operation(dnn::kRandomOperation);
  operation.set(dnn::kRandomDetails, keep(std::move(details)))
      .set(dnn::kRandomSeed, seed.handle)
      .set(dnn::kRandomOffset, offset.handle)
      .set(dnn::kRandomResult, result.handle);
  add_operation(std::move(operation));
  return result;
}

// Null if cuDNN refuses it. Its sizes are fixed: kernels that cuDNN 9.19 shares between sizes give wrong attention.
Handle DnnGraph::describe_graph(Context& context) {
  Descriptor graph(dnn::kGraph);
  graph
      .set_all(dnn::kGraphOperations, dnn::kDescriptorForm, std::ssize(operations_),
               static_cast<const void*>(operations_.data()))
      .set(dnn::kGraphHandle, dnn::kHandleForm, context.dnn());
  return graph.try_to_finish() ? descriptors_.emplace_back(std::move(graph)).get() : nullptr;
}

void DnnGraph::offer_engines(Handle graph, const Wishes& wishes, const std::function<bool(Descriptor&)>& take) {
  for (const int mode : {dnn::kQuickGuesses, dnn::kLastResorts}) {
    Descriptor heuristics(dnn::kHeuristics);
    if (!graph || !heuristics.set(dnn::kHeuristicsGraph, graph)
                       .set(dnn::kHeuristicsMode, dnn::kHeuristicsModeForm, mode)
                       .try_to_finish()) {
      continue;
    }
    const int64_t room = heuristics.read(dnn::kHeuristicsResults, dnn::kDescriptorForm, 0, nullptr);
    if (room == 0) continue;
    std::vector<Descriptor> configurations;
    std::vector<Handle> handles(room);
    for (Handle& handle : handles) handle = configurations.emplace_back(dnn::kConfiguration).get();
    const int64_t count =
        heuristics.read(dnn::kHeuristicsResults, dnn::kDescriptorForm, room, static_cast<void*>(handles.data()));
    for (Descriptor& configuration : std::span(configurations).first(count)) {
      if (suits(configuration, wishes) && take(configuration)) return;
    }
  }
}

bool DnnGraph::is_supported(Context& context, const Wishes& wishes) {
  bool has_engine = false;
  offer_engines(describe_graph(context), wishes, [&](Descriptor& /*configuration*/) { return has_engine = true; });
  return has_engine;
}

// The best by cuDNN's own estimate, since timing them would give other bits from run to run. One that needs a huge
// workspace, as FFTs may, is the last resort.
std::unique_ptr<VendorStep> DnnGraph::build(Context& context, const Wishes& wishes) && {
  constexpr int64_t kLargeWorkspace = int64_t{1} << 30;
  Handle graph = describe_graph(context);
  std::optional<Descriptor> chosen;
  int64_t least = INT64_MAX;
  offer_engines(graph, wishes, [&](Descriptor& configuration) {
    Descriptor plan(dnn::kPlan);
    plan.set(dnn::kPlanConfiguration, configuration.get()).set(dnn::kPlanHandle, dnn::kHandleForm, context.dnn());
    if (!plan.try_to_finish()) return false;
    int64_t bytes = 0;
    plan.read(dnn::kPlanWorkspace, dnn::kIntegerForm, 1, &bytes);
    if (bytes >= least) return false;
    least = bytes;
    chosen = std::move(plan);
    descriptors_.push_back(std::move(configuration));
    return bytes <= kLargeWorkspace;
  });
  return chosen ? std::make_unique<Step>(context, std::move(*this), std::move(*chosen), least) : nullptr;
}

}  // namespace rl::cuda
