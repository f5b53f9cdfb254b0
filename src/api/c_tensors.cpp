#include "api/access.h"
#include "api/c_border.h"
#include "api/dlpack.h"

using namespace rushlight;
using namespace rushlight::c;

namespace {

namespace dlpack = rl::dlpack;

constexpr std::pair<DType, dlpack::TypeCode> kTypeCodes[] = {
    {DType::UInt8, dlpack::kUInt},         {DType::Int8, dlpack::kInt},      {DType::Int16, dlpack::kInt},
    {DType::Int32, dlpack::kInt},          {DType::Int64, dlpack::kInt},     {DType::Float16, dlpack::kFloat},
    {DType::Float32, dlpack::kFloat},      {DType::Float64, dlpack::kFloat}, {DType::Complex64, dlpack::kComplex},
    {DType::Complex128, dlpack::kComplex}, {DType::Bool, dlpack::kBool},     {DType::BFloat16, dlpack::kBFloat},
};

DType dtype_numbered(rushlight_dtype number) {
  if (number < 0 || number > UINT8_MAX) throw Misuse("no dtype has the number " + std::to_string(number));
  return static_cast<DType>(number);
}

Shape shape_from(const int64_t* sizes, int32_t rank) {
  if (rank < 0) throw Misuse("the rank of a tensor is negative");
  const std::span<const int64_t> shape = array(sizes, rank);
  return {shape.begin(), shape.end()};
}

bool& is_read_only(const Tensor& tensor) { return detail::Access::unwrap(tensor).as_any_tensor().storage().read_only; }

// Gives memory back to its owner.
struct Lease {
  Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (release) release();
  }

  std::function<void()> release;
};

// `release` is not called if this throws.
rushlight_value* borrow(Device device, const rushlight_tensor_view& view, std::function<void()> release) {
  const Shape shape = shape_from(view.shape, view.rank);
  const Shape strides = view.strides ? Shape(view.strides, view.strides + view.rank) : Shape();
  const auto lease = std::make_shared<Lease>();
  auto* handle =
      new rushlight_value(Tensor::from_memory(device, view.data, dtype_numbered(view.dtype), shape, strides, lease));
  lease->release = std::move(release);
  return handle;
}

Device device_of(const dlpack::Array& array) {
  if (array.device_type == dlpack::kCuda) return Device::cuda(array.device_id);
  if (array.device_type != dlpack::kCpu) throw Misuse("the DLPack tensor is neither on the CPU nor on an NVIDIA GPU");
  return Device::cpu();
}

rushlight_tensor_view view_of(const dlpack::Array& array) {
  for (const auto& [dtype, code] : kTypeCodes) {
    if (code != array.type_code || 8 * size_of(dtype) != array.type_bits || array.type_lanes != 1) continue;
    char* data = array.data ? static_cast<char*>(array.data) + array.byte_offset : nullptr;
    return {data, array.shape, array.strides, array.rank, static_cast<rushlight_dtype>(dtype)};
  }
  throw Misuse(rl::format("DLPack's dtype of code {}, {} bits and {} lanes is not supported", int{array.type_code},
                          int{array.type_bits}, int{array.type_lanes}));
}

template <class Managed>
rushlight_value* take_over(Managed* managed) {
  return borrow(device_of(managed->array), view_of(managed->array), [managed] {
    if (managed->release) managed->release(managed);
  });
}

template <class Managed>
Managed* hand_out(const rushlight_value* handle) {
  struct Export {
    Managed managed;
    rushlight_value kept;
  };
  const Tensor& tensor = tensor_of(handle);
  const auto* type = std::ranges::find(kTypeCodes, tensor.dtype(), &std::pair<DType, dlpack::TypeCode>::first);
  void* const data = tensor.data();
  auto* exported = new Export{{}, *handle};
  exported->managed.array = {.data = data,
                             .device_type = tensor.device().is_cuda() ? dlpack::kCuda : dlpack::kCpu,
                             .device_id = std::max(tensor.device().index(), 0),
                             .rank = static_cast<int32_t>(handle->shape.size()),
                             .type_code = type->second,
                             .type_bits = static_cast<uint8_t>(8 * size_of(type->first)),
                             .type_lanes = 1,
                             .shape = exported->kept.shape.data(),
                             .strides = exported->kept.strides.data(),
                             .byte_offset = 0};
  exported->managed.context = exported;
  exported->managed.release = [](Managed* managed) { delete static_cast<Export*>(managed->context); };
  return &exported->managed;
}

}  // namespace

rushlight_status rushlight_tensor_zeros(rushlight_dtype dtype, int32_t rank, const int64_t* shape,
                                        rushlight_value** tensor) {
  return give(tensor, [&] { return Tensor::zeros(dtype_numbered(dtype), shape_from(shape, rank)); });
}

rushlight_status rushlight_tensor_from_memory(void* data, rushlight_dtype dtype, int32_t rank, const int64_t* shape,
                                              const int64_t* strides, void (*release)(void* context), void* context,
                                              rushlight_value** tensor) {
  return rushlight_tensor_from_device_memory("cpu", data, dtype, rank, shape, strides, release, context, tensor);
}

rushlight_status rushlight_tensor_from_device_memory(const char* device, void* data, rushlight_dtype dtype,
                                                     int32_t rank, const int64_t* shape, const int64_t* strides,
                                                     void (*release)(void* context), void* context,
                                                     rushlight_value** tensor) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    required(tensor);
    *tensor = borrow(required(device), {data, shape, strides, rank, dtype}, [release, context] {
      if (release) release(context);
    });
  });
}

rushlight_status rushlight_tensor_contiguous(const rushlight_value* tensor, rushlight_value** contiguous) {
  return give(contiguous, [&] { return tensor_of(tensor).contiguous(); });
}

rushlight_status rushlight_tensor_to(const rushlight_value* tensor, const char* device, rushlight_value** moved) {
  return attempt(RUSHLIGHT_FAILED, [&] {
    required(moved);
    *moved = new rushlight_value(tensor_of(tensor).to(required(device)));
  });
}

rushlight_status rushlight_tensor_get_device(const rushlight_value* tensor, int32_t* index) {
  return attempt(RUSHLIGHT_MISUSE, [&] { *required(index) = tensor_of(tensor).device().index(); });
}

rushlight_status rushlight_tensor_get_view(const rushlight_value* tensor, rushlight_tensor_view* view) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    const Tensor& seen = tensor_of(tensor);
    *required(view) = {seen.data(), tensor->shape.data(), tensor->strides.data(),
                       static_cast<int32_t>(tensor->shape.size()), static_cast<rushlight_dtype>(seen.dtype())};
  });
}

rushlight_status rushlight_tensor_from_dlpack(DLManagedTensorVersioned* managed, rushlight_value** tensor) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    auto* versioned = reinterpret_cast<dlpack::Versioned*>(required(managed));
    if (versioned->major != 1) throw Misuse(rl::format("DLPack's version {} is not supported", versioned->major));
    required(tensor);
    *tensor = take_over(versioned);
    is_read_only(tensor_of(*tensor)) = (versioned->flags & dlpack::kReadOnly) != 0;
  });
}

rushlight_status rushlight_tensor_to_dlpack(const rushlight_value* tensor, DLManagedTensorVersioned** managed) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    required(managed);
    auto* versioned = hand_out<dlpack::Versioned>(tensor);
    versioned->major = 1;
    versioned->flags = is_read_only(tensor_of(tensor)) ? dlpack::kReadOnly : 0;
    *managed = reinterpret_cast<DLManagedTensorVersioned*>(versioned);
  });
}

rushlight_status rushlight_tensor_from_legacy_dlpack(DLManagedTensor* managed, rushlight_value** tensor) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    required(tensor);
    *tensor = take_over(reinterpret_cast<dlpack::Managed*>(required(managed)));
  });
}

rushlight_status rushlight_tensor_to_legacy_dlpack(const rushlight_value* tensor, DLManagedTensor** managed) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    required(managed);
    if (is_read_only(tensor_of(tensor))) {
      throw Misuse("the tensor is read-only, which a legacy DLPack tensor cannot say");
    }
    *managed = reinterpret_cast<DLManagedTensor*>(hand_out<dlpack::Managed>(tensor));
  });
}
