#include "tensor_memory.h"

#include <nanobind/ndarray.h>

#include "autograd/tape.h"
#include "base/options.h"
#include "dlpack.h"
#include "gpu_host.h"
#include "graph/overlap.h"
#include "graph/primitives.h"
#include "runtime/complex.h"
#include "runtime/quantized.h"

namespace rl {
namespace {

constexpr struct {
  DType dtype;
  dlpack::TypeCode code;
  std::string_view formats;  // of the buffer protocol
} kTypeCodes[] = {
    {DType::Float32, dlpack::kFloat, "f"},     {DType::Int64, dlpack::kInt, "lq"},
    {DType::Float64, dlpack::kFloat, "d"},     {DType::Bool, dlpack::kBool, "?"},
    {DType::Int32, dlpack::kInt, "il"},        {DType::UInt8, dlpack::kUInt, "B"},
    {DType::Float16, dlpack::kFloat, "e"},     {DType::BFloat16, dlpack::kBFloat, ""},
    {DType::Int16, dlpack::kInt, "h"},         {DType::Int8, dlpack::kInt, "b"},
    {DType::Complex64, dlpack::kComplex, "F"}, {DType::Complex128, dlpack::kComplex, "D"},
};

dlpack::TypeCode code_of(DType dtype) {
  return std::ranges::find_if(kTypeCodes, [&](const auto& entry) { return entry.dtype == dtype; })->code;
}

// A tensor over the owner's memory. Its storage spans only the elements that the tensor can reach.
Tensor tensor_over(void* first, DType dtype, Dims sizes, Dims strides, nb::handle owner, Device device = Device::Cpu) {
  if (is_complex(dtype)) {
    for (int64_t& stride : strides) stride *= 2;
    sizes.push_back(2);
    strides.push_back(1);
    const Tensor pairs = tensor_over(first, part_type(dtype), std::move(sizes), std::move(strides), owner, device);
    pairs.impl()->domain = Domain::Complex;
    return pairs;
  }
  IndexMap map{std::move(strides)};
  const auto [low, high] = check_shape(sizes) == 0 ? std::pair<int64_t, int64_t>{0, -1} : reach_of(sizes, map);
  map.offset = -low;
  auto buffer = make_ref<ForeignBuffer>(static_cast<std::byte*>(first) + low * size_of(dtype),
                                        (high - low + 1) * size_of(dtype), device, nb::borrow(owner));
  return {Tensor::storage_over(std::move(buffer), dtype), std::move(sizes), std::move(map)};
}

const dlpack::ExchangeTable* exchange_table(const Torch& torch) {
  static const auto* const table = dlpack::exchange_table_of(torch.tensor_type.ptr());
  return table;
}

// As NumPy's one letter for the dtype, or 0.
char letter_of(std::string_view format) {
  return format == "Zf" ? 'F' : format == "Zd" ? 'D' : format.size() == 1 ? format[0] : '\0';
}

// Keeps our memory, sizes and strides alive for as long as PyTorch uses them.
struct Export {
  explicit Export(const Tensor& tensor) : sizes(outline_of(tensor).sizes()), strides(outline_of(tensor).strides()) {
    const dlpack::Array array{tensor.data(),
                              is_gpu(tensor.device()) ? dlpack::kCuda : dlpack::kCpu,
                              std::max(index_of(tensor.device()), 0),
                              static_cast<int32_t>(sizes.size()),
                              code_of(dtype_of(tensor)),
                              static_cast<uint8_t>(8 * size_of(dtype_of(tensor))),
                              1,
                              sizes.data(),
                              strides.data(),
                              0};
    // Read the buffer after data(), which gives a pending tensor one.
    buffer = tensor.storage().buffer;
    versioned = {1, 0, this, [](dlpack::Versioned* self) { delete static_cast<Export*>(self->context); }, 0, array};
    managed = {array, this, [](dlpack::Managed* self) { delete static_cast<Export*>(self->context); }};
  }

  Ref<Buffer> buffer;
  Dims sizes;
  Dims strides;
  dlpack::Versioned versioned{};
  dlpack::Managed managed{};
};

// Absent for any other tensor. Codes of 4 bits are copied, and the rest are shared.
Tensor from_quantized(const Torch& torch, nb::handle object) {
  const nb::object parts = border_function("quantized_parts")(object);
  if (parts.is_none()) return {};
  const DType dtype = any_dtype_from_code(nb::cast<int64_t>(torch.dtype_codes[object.attr("dtype")]));
  Tensor codes = from_torch(torch, parts[0]);
  if (dtype == DType::QUInt4x2) {
    Dims sizes;
    for (const nb::handle size : object.attr("shape")) sizes.push_back(nb::cast<int64_t>(size));
    // The border expects each import to lie in a ForeignBuffer.
    codes = from_torch(torch, to_torch(torch, unpack_nibbles(codes, sizes)));
    codes.storage().read_only = true;
  }
  codes.impl()->quantizer =
      parts[3].is_none()
          ? by_tensor(dtype, nb::cast<double>(parts[1]), nb::cast<int64_t>(parts[2]))
          : by_channel(dtype, from_torch(torch, parts[1]), from_torch(torch, parts[2]), nb::cast<int64_t>(parts[3]));
  return codes;
}

nb::object to_quantized(const Torch& torch, const Tensor& tensor) {
  const Quantizer& quantizer = quantizer_of(tensor);
  const nb::object codes =
      to_torch(torch, quantizer.dtype == DType::QUInt4x2 ? pack_nibbles(tensor) : codes_of(tensor));
  const nb::tuple parameters =
      quantizer.is_by_channel()
          ? nb::make_tuple(to_torch(torch, quantizer.scales), to_torch(torch, quantizer.zero_points), quantizer.axis)
          : nb::make_tuple(quantizer.scale, quantizer.zero_point, nb::none());
  return border_function("make_quantized")(codes, to_python_str(to_text(quantizer.dtype)), to_list(tensor.sizes()),
                                           *parameters);
}

}  // namespace

std::optional<int64_t> version_of(nb::handle tensor) {
  static const nb::handle is_inference = python_name(Symbol("is_inference"));
  static const nb::handle version = python_name(Symbol("_version"));
  if (tensor.attr(is_inference)().is(Py_True)) return std::nullopt;
  return nb::cast<int64_t>(nb::getattr(tensor, version));
}

ForeignBuffer::~ForeignBuffer() {
  if (!Py_IsInitialized()) {
    owner.release();
    pinned.release();
    return;
  }
  const nb::gil_scoped_acquire lock;
  owner.reset();
  pinned.reset();
}

bool ForeignBuffer::has_changed() const {
  return saved_version && in_python([&] { return version_of(owner) != saved_version || !is_still_pinned(); });
}

bool ForeignBuffer::is_still_pinned() const {
  if (!pinned.is_valid()) return false;
  // That is what fix_memory gives for memory that cannot move.
  if (is_numpy_array(pinned)) return true;
  const auto* start = reinterpret_cast<std::byte*>(nb::cast<uintptr_t>(pinned.attr("data_ptr")()));
  return size() == 0 ||
         (start && data() >= start && data() + size() <= start + nb::cast<int64_t>(pinned.attr("nbytes")()));
}

Tensor from_torch(const Torch& torch, nb::handle object) {
  static const nb::handle is_neg = python_name(Symbol("is_neg"));
  static const nb::handle requires_grad = python_name(Symbol("requires_grad"));
  const bool plain = object.type().is(torch.tensor_type) || object.type().is(torch.parameter_type);
  const dlpack::ExchangeTable* table = exchange_table(torch);
  if ((!plain || !table) && !border_function("why_foreign")(object).is_none()) return {};
  // DLPack drops PyTorch's lazy negation bit.
  if (object.attr(is_neg)().is(Py_True)) {
    Tensor resolved = from_torch(torch, object.attr("resolve_neg")());
    if (resolved) resolved.storage().read_only = true;
    return resolved;
  }
  dlpack::Array array{};
  nb::object capsule;
  if (table && table->borrow(object.ptr(), &array) != 0) {
    PyErr_Clear();
    return from_quantized(torch, object);
  }
  if (!table) {
    if (object.attr("is_quantized").is(Py_True)) return from_quantized(torch, object);
    capsule = torch.module.attr("to_dlpack")(object);
    array = static_cast<dlpack::Managed*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->array;
  }
  const auto* type = std::ranges::find_if(kTypeCodes, [&](const auto& entry) {
    return entry.code == array.type_code && 8 * size_of(entry.dtype) == array.type_bits;
  });
  const Dims sizes(array.shape, array.shape + array.rank);
  const bool is_on_gpu = array.device_type == dlpack::kCuda && computes_on_gpus();
  if ((array.device_type != dlpack::kCpu && !is_on_gpu) || type == std::end(kTypeCodes) ||
      (!array.data && product(sizes) > 0)) {
    return {};
  }
  const Device device = is_on_gpu ? usable_device(with_index(Device::Cuda, array.device_id)) : Device::Cpu;
  Tensor tensor = tensor_over(
      static_cast<std::byte*>(array.data) + array.byte_offset, type->dtype, sizes,
      array.strides ? Dims(array.strides, array.strides + array.rank) : contiguous_strides(sizes), object, device);
  if (is_complex(tensor) && object.attr("is_conj")().is(Py_True)) tensor.impl()->domain = Domain::Conjugate;
  const bool is_leaf = nb::getattr(object, requires_grad).is(Py_True);
  // In an overlapping tensor, such as an expanded one, each element needs its own gradient. So import a dense copy.
  if (is_leaf && grad_enabled() && tensor.numel() > 0 && overlapping_axis(tensor.sizes(), tensor.strides())) {
    tensor = from_torch(torch, object.attr("detach")().attr("contiguous")());
    tensor.storage().read_only = true;
  }
  tensor.impl()->requires_grad = is_leaf;
  tensor.impl()->is_from_host = true;
  return tensor;
}

Tensor from_numpy(nb::handle object) {
  if (std::string_view(Py_TYPE(object.ptr())->tp_name) == "MaskedArray") {
    fail_as(kUnsupported, "a MaskedArray is not supported");
  }
  const nb::object memory = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!memory.is_valid()) {
    PyErr_Clear();
  } else if (const Py_buffer& view = *PyMemoryView_GET_BUFFER(memory.ptr()); letter_of(view.format)) {
    const auto* type = std::ranges::find_if(kTypeCodes, [&](const auto& entry) {
      return entry.formats.find(letter_of(view.format)) != std::string_view::npos &&
             size_of(entry.dtype) == view.itemsize;
    });
    Dims strides(view.strides, view.strides + view.ndim);
    const auto is_aligned = [&](int64_t bytes) { return bytes % view.itemsize == 0; };
    if (type != std::end(kTypeCodes) && reinterpret_cast<intptr_t>(view.buf) % size_of(part_type(type->dtype)) == 0 &&
        std::ranges::all_of(strides, is_aligned)) {
      for (int64_t& stride : strides) stride /= view.itemsize;
      Tensor tensor = tensor_over(view.buf, type->dtype, Dims(view.shape, view.shape + view.ndim), strides, memory);
      tensor.storage().read_only = view.readonly != 0;
      return tensor;
    }
  }
  return from_numpy(border_function("native_array")(object));
}

bool can_share(const Tensor& tensor) {
  return !tensor.storage().read_only &&
         std::ranges::none_of(tensor.strides(), [](int64_t stride) { return stride < 0; });
}

nb::object in_domain_of(const Tensor& tensor, const nb::object& stored) {
  return domain_of(tensor) == Domain::Conjugate ? stored.attr("conj")() : stored;
}

nb::object to_torch(const Torch& torch, const Tensor& tensor) {
  if (is_quantized(tensor)) return to_quantized(torch, tensor);
  auto* exported = new Export(can_share(tensor) ? tensor : from_pairs(contiguous_copy(tensor), domain_of(tensor)));
  const dlpack::ExchangeTable* table = exchange_table(torch);
  if (!table) {
    const nb::object capsule = nb::steal(PyCapsule_New(&exported->managed, "dltensor", nullptr));
    return in_domain_of(tensor, torch.module.attr("from_dlpack")(capsule));
  }
  PyObject* result = nullptr;
  if (table->give(&exported->versioned, &result) != 0) throw nb::python_error();
  return in_domain_of(tensor, nb::steal(result));
}

nb::object to_torch_result(const Torch& torch, const Tensor& tensor) {
  const bool is_plain =
      is_gpu(tensor.device()) && can_share(tensor) && !is_complex(tensor) && !tensor.storage().is_weight;
  const nb::handle storage = is_plain && tensor.data() ? torch_storage_of(*tensor.storage().buffer) : nb::handle();
  if (!storage) return to_torch(torch, tensor);
  return cuda_function("tensor_over")(storage, to_python_str(to_text(tensor.dtype())), tensor.offset(),
                                      to_list(tensor.sizes()), to_list(tensor.strides()));
}

nb::object to_numpy(const Tensor& tensor) {
  if (is_gpu(tensor.device())) return to_numpy(from_pairs(to_device(tensor, Device::Cpu), domain_of(tensor)));
  if (tensor.dtype() == DType::BFloat16) fail_as(kTypeError, "NumPy has no bfloat16; convert the result with float()");
  const Tensor outline = outline_of(tensor);
  const std::vector<size_t> shape(outline.sizes().begin(), outline.sizes().end());
  const nb::capsule owner(Ref<Buffer>(tensor.storage().buffer).detach(),
                          [](void* buffer) noexcept { static_cast<Buffer*>(buffer)->release(); });
  const nb::dlpack::dtype dtype{code_of(dtype_of(tensor)), static_cast<uint8_t>(8 * size_of(dtype_of(tensor))), 1};
  const nb::object array =
      nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, outline.strides().data(), dtype).cast();
  if (tensor.storage().read_only) array.attr("setflags")(false);
  return in_domain_of(tensor, array);
}

bool is_torch_tensor(nb::handle object) {
  const Torch* torch = Torch::get();
  return torch && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor_type.ptr()));
}

bool is_numpy_array(nb::handle object) {
  for (const PyTypeObject* type = Py_TYPE(object.ptr()); type; type = type->tp_base) {
    if (std::string_view(type->tp_name) == "numpy.ndarray") return true;
  }
  return false;
}

nb::object torch_view(const Tensor& tensor) { return to_torch(*Torch::get(), tensor); }

}  // namespace rl
