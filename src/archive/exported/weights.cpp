#include "archive/exported/weights.h"

#include <algorithm>
#include <bit>

#include "archive/exported/json.h"
#include "graph/devices.h"
#include "runtime/complex.h"
#include "runtime/refusal.h"

namespace rl::exported {
namespace {

constexpr int64_t kStridedLayout = 7;
constexpr const char* kNoData = "a tensor was saved with no data, as a fake or meta tensor is";

Value refuse(const std::string& reason, std::set<std::string>* unsupported) {
  if (!unsupported) throw_error(kUnsupported, reason);
  unsupported->insert(reason);
  return make_ref<Refusal>(reason);
}

void check_byte_order(const Zip& zip) {
  const std::string order = zip.contains("byteorder") ? zip.read_text("byteorder") : "little";
  if (order != (std::endian::native == std::endian::big ? "big" : "little")) {
    fail_as(kUnsupported, "a .pt2 file from a machine of another byte order is not supported");
  }
}

Device device_for(const LoadOptions& options, const std::string& saved_on) {
  return options.device ? *options.device : usable_device_or_cpu(saved_on);
}

Dims dims_in(const std::vector<Value>& numbers) {
  if (numbers.size() > kMaxRank) fail("a tensor has {} dimensions", numbers.size());
  Dims dims;
  for (const Value& number : numbers) dims.push_back(field(number, "as_int").as_int());
  return dims;
}

class TableReader {
 public:
  TableReader(const Zip& zip, const LoadOptions& options) : zip_(zip), options_(options) {}

  Tensor read_tensor(const std::string& record, const Value& form, bool is_parameter) {
    if (field(form, "layout").as_int() != kStridedLayout) fail_as(kUnsupported, "sparse tensors are not supported");
    const DType dtype = dtype_numbered(field(form, "dtype").as_int());
    const Dims sizes = dims_in(list_field(form, "sizes"));
    IndexMap map{dims_in(list_field(form, "strides")), field(field(form, "storage_offset"), "as_int").as_int()};
    const auto is_impossible = [](int64_t step) { return step < 0 || step > kMaxElements; };
    if (is_impossible(map.offset) || std::ranges::any_of(map.strides, is_impossible)) {
      fail("a tensor has the impossible strides {} or offset {}", map.strides, map.offset);
    }
    if (sizes.contains(0)) map.offset = 0;
    // Tied weights are one tensor, so that they have one gradient.
    Tensor& tensor = tensors_[format("{} {} {} {} {} {}", dtype, sizes, map.strides, map.offset, is_parameter, record)];
    if (tensor) return tensor;

    const Ref<Storage> storage = read_storage(record, part_type(dtype), device_name(field(form, "device")));
    if (storage->count == 0 && !sizes.contains(0)) throw_error(kUnsupported, kNoData);
    tensor = Tensor(storage, sizes, map);
    if (is_complex(dtype)) {
      const Tensor view = with_outline(from_pairs(Tensor(storage, {storage->count / 2, 2}, {{2, 1}})), sizes, map);
      tensor = Tensor(storage, view.sizes(), view.impl()->map);
      tensor.impl()->domain = Domain::Complex;
    }
    tensor.impl()->requires_grad =
        is_parameter && field(form, "requires_grad").as_bool() && is_floating(tensor.dtype());
    return tensor;
  }

 private:
  Ref<Storage> read_storage(const std::string& record, DType dtype, const std::string& saved_on) {
    Ref<Storage>& storage = storages_[record];
    if (!storage) {
      Ref<Buffer> buffer = zip_.read(record);
      if (dtype == DType::Bool) {
        for (std::byte& byte : std::span(buffer->data(), buffer->size())) byte = std::byte(byte != std::byte{});
      }
      const Device device = device_for(options_, saved_on);
      if (is_gpu(device)) buffer = copy_memory(buffer->data(), buffer->size(), Device::Cpu, device);
      storage = Tensor::storage_over(std::move(buffer), dtype);
    }
    if (storage->dtype != dtype) fail("'{}' is used as both {} and {}", record, storage->dtype, dtype);
    return storage;
  }

  const Zip& zip_;
  const LoadOptions& options_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, Ref<Storage>> storages_;
};

// A checkpoint is a zip of its own.
class CheckpointReader final : PickleContext {
 public:
  CheckpointReader(const Ref<Buffer>& file, const LoadOptions& options, std::set<std::string>* unsupported)
      : zip_(file), options_(options), unsupported_(unsupported) {
    zip_.enter("archive/");
    // Inflating twice would get round the limit on that.
    uint64_t bytes = 0;
    for (const std::string& name : zip_.names_under("")) bytes += zip_.size_of(name);
    if (bytes > static_cast<uint64_t>(file->size())) fail("the weights are compressed, as torch.save's never are");
    check_byte_order(zip_);
  }

  Value read() { return unpickle(text_of(*zip_.read("data.pkl")), *this); }

 private:
  Ref<Buffer> storage(const std::string& key, DType /*dtype*/) override { return zip_.read("data/" + key); }
  Device device_for(const std::string& saved, bool /*is_number*/) override {
    return exported::device_for(options_, saved);
  }
  Value type(const std::string& name) override { return unsupported(format("the class {} is not supported", name)); }
  void restore(const Value& object, const Value& /*state*/) override {
    if (!object.object_as<Refusal>()) fail("the weights hold something other than tensors");
  }
  Value host_tensor(const HostTensor& tensor) override {
    return unsupported(tensor.storage ? format("the dtype {} is not supported", tensor.dtype) : kNoData);
  }
  Value unsupported(const std::string& reason) override { return refuse(reason, unsupported_); }

  Zip zip_;
  const LoadOptions& options_;
  std::set<std::string>* unsupported_;
};

}  // namespace

Weights read_weight_table(const Zip& zip, const std::string& record, const LoadOptions& options,
                          std::set<std::string>* unsupported) {
  check_byte_order(zip);
  const std::string folder = record.substr(0, record.rfind('/') + 1);
  const Value table = read_json(zip, record);
  TableReader reader(zip, options);
  Weights weights;
  for (const auto& [name, entry] : field(table, "config").as_dict().entries()) {
    auto& [tensor, is_parameter] = weights[name.as_str()];
    try {
      is_parameter = field(entry, "is_param").as_bool();
      if (field(entry, "use_pickle").as_bool()) {
        fail_as(kUnsupported, "a pickled object, such as a subclass of Tensor, is not supported");
      }
      tensor = reader.read_tensor(folder + text_field(entry, "path_name"), field(entry, "tensor_meta"), is_parameter);
    } catch (Error& error) {
      if (error.is_external()) throw;
      error.message = format("the weight '{}': {}", name.as_str(), error.message);
      if (error.type != kUnsupported) throw;
      tensor = refuse(error.message, unsupported);
    }
  }
  return weights;
}

Weights read_pickled_weights(const Zip& zip, const std::string& record, const LoadOptions& options,
                             std::set<std::string>* unsupported) {
  const Ref<Buffer> file = zip.read(record);
  Weights weights;
  if (file->size() == 0) return weights;
  const Value table = CheckpointReader(file, options, unsupported).read();
  for (const auto& [name, tensor] : table.as_dict().entries()) {
    if (!tensor.is_tensor() && !tensor.object_as<Refusal>()) fail("the weight '{}' is not a tensor", name.as_str());
    weights[name.as_str()] = {tensor, tensor.is_tensor() && tensor.as_stored_tensor().impl()->requires_grad};
  }
  return weights;
}

}  // namespace rl::exported
