#include "archive/load.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "archive/code.h"
#include "archive/exported/package.h"
#include "archive/identify.h"
#include "archive/native_classes.h"
#include "archive/pickle.h"
#include "archive/program.h"
#include "graph/devices.h"
#include "graph/recorder.h"
#include "runtime/container_types.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"

namespace rl {
namespace {

constexpr std::string_view kExtraFolder = "extra/";

// A value may be reached along very many paths.
using Seen = std::unordered_set<const RefCounted*>;

bool has_foreign_byte_order(const Zip& zip) {
  const std::string order = zip.contains("byteorder") ? zip.read_text("byteorder") : "little";
  if (order != "little" && order != "big") fail("the archive's byte order is neither 'little' nor 'big'");
  return (order == "big") != (std::endian::native == std::endian::big);
}

void mark_constants(const Value& value, Seen& seen) {
  if (!value.identity() || !seen.insert(value.identity()).second) return;
  const RecursionGuard guard;
  if (value.is_tensor()) {
    value.as_stored_tensor().storage().mark_constant();
  } else if (value.is_sequence()) {
    for (const Value& item : value.items()) mark_constants(item, seen);
  } else if (value.is_dict()) {
    for (const auto& [key, item] : value.as_dict().entries()) mark_constants(item, seen);
  } else if (const auto* instance = value.object_as<Instance>()) {
    for (const auto& [name, attribute] : instance->attributes()) mark_constants(attribute, seen);
  }
}

std::map<std::string, std::string> extra_files_of(const Zip& zip, std::string_view folder = kExtraFolder) {
  std::map<std::string, std::string> files;
  for (const std::string& record : zip.names_under(std::string(folder))) {
    files[record.substr(folder.size())] = zip.read_text(record);
  }
  return files;
}

class Loader final : PickleContext {
 public:
  Loader(Zip zip, LoadOptions options, bool only_surveys)
      : zip_(std::move(zip)),
        code_(zip_, archive_version(zip_)),
        swap_bytes_(has_foreign_byte_order(zip_)),
        options_(std::move(options)),
        only_surveys_(only_surveys) {}

  Archive load() {
    const bool is_ours = zip_.contains(kProgramVersionRecord) || zip_.contains(kProgramRecord);
    const Value constants = is_ours ? Value::tuple() : read_pickle("constants");
    code_.set_constants(constants.items());
    Archive archive{is_ours ? read_program() : read_pickle("data"), {}, is_ours ? 0 : archive_version(zip_), {}};
    archive.unsupported = std::move(unsupported_);
    if (!archive.root.object_as<Instance>()) fail("the archive holds a '{}', not a module", type_name(archive.root));
    code_.define_functions();
    archive.extra_files = extra_files_of(zip_);
    // What __setstate__ computed must be in memory before it can be constant.
    Recorder::current().flush();
    Seen seen;
    mark_constants(constants, seen);
    mark_constants(archive.root, seen);
    return archive;
  }

 private:
  Value read_pickle(const std::string& name) {
    storage_folder_ = name + "/";
    return unpickle(text_of(*zip_.read(name + ".pkl")), *this);
  }

  Value read_program() {
    const std::string version = zip_.read_text(kProgramVersionRecord);
    // Each version only adds to the one before.
    bool is_known = false;
    for (int known = 1; known <= kProgramVersion; ++known) is_known |= version == format("{}\n", known);
    if (!is_known) {
      fail_as(kUnsupported, "the archive has Rushlight's format version {}, but we read up to {}; update Rushlight",
              version.substr(0, std::min<size_t>(version.find('\n'), 20)), kProgramVersion);
    }
    storage_folder_.clear();
    return decode_program(unpickle(text_of(*zip_.read(kProgramRecord)), *this));
  }

  Ref<Buffer> storage(const std::string& key, DType dtype) override {
    // Our own program shares the storages of both of PyTorch's pickles.
    const char* either = zip_.contains("constants/" + key) ? "constants/" : "data/";
    Ref<Buffer> buffer = zip_.read((storage_folder_.empty() ? either : storage_folder_) + key);
    const int64_t width = size_of(dtype);
    for (int64_t at = 0; swap_bytes_ && at + width <= buffer->size(); at += width) {
      std::reverse(buffer->data() + at, buffer->data() + at + width);
    }
    return buffer;
  }

  Device device_for(const std::string& saved, bool is_number) override {
    if (!options_.device) return usable_device_or_cpu(saved);
    // A trace does its sums of sizes with such constants, and on a GPU each result would have to be waited for.
    return is_number && saved == "cpu" && storage_folder_ == "constants/" ? Device::Cpu : *options_.device;
  }

  Value type(const std::string& name) override {
    if (is_missing_class(name)) {
      const std::string place = code_.first_mention(name);
      return unsupported((place.empty() ? "" : place + ": ") + why_missing(name));
    }
    Value found = code_.find(name);
    if (found.is_none()) fail("the archive lacks the source of class {}", name);
    return found;
  }

  Value unsupported(const std::string& reason) override {
    if (!only_surveys_) throw_error(kUnsupported, reason);
    unsupported_.insert(reason);
    return make_ref<Refusal>(reason);
  }

  Value host_tensor(const HostTensor& tensor) override {
    const Value made = options_.make_host_tensor ? options_.make_host_tensor(tensor) : Value();
    return made.is_none() ? PickleContext::host_tensor(tensor) : made;
  }

  void restore(const Value& object, const Value& state) override {
    if (object.object_as<Refusal>()) return;
    auto* instance = object.object_as<Instance>();
    if (!instance) fail("the pickle gives a state to a value of type '{}'", type_name(object));
    Class& type = instance->own_class();
    // With no __getstate__, the attributes were saved as they are.
    const Ref<Callable> set_state = type.method(Symbol("__getstate__")) ? type.method(Symbol("__setstate__")) : nullptr;
    if (set_state && only_surveys_) return instance->store(Symbol("__state__"), state);
    if (set_state) {
      code_.define_functions();
      call(set_state, std::vector<Value>{object, state});
    }
    for (const auto& [name, role, declared, dropped] : type.declared.members) {
      if (role == Outline::Role::Constant) continue;
      std::optional<Value> value;
      if (set_state) {
        value = instance->find_attribute(name);
        if (!value && declared.contains({})) value = Value();
      } else if (const Value* saved = state.as_dict().find(name.text())) {
        value = *saved;
      }
      if (!value) fail("an object of class {} lacks its attribute '{}'", type.name(), name);
      if (Seen seen; value->is_sequence() || value->is_dict()) name_tuples(*value, declared, seen);
      declare_type(*value, declared);
      instance->set_attribute(name, std::move(*value));
    }
  }

  // A pickle holds named tuples as plain ones, so only the declaration tells.
  void name_tuples(const Value& value, const Type& type, Seen& seen) {
    const auto is_new = [&] { return seen.insert(value.identity()).second; };
    if (type.kind == Type::Kind::Union) {
      for (const Type& option : type.items) name_tuples(value, option, seen);
    } else if (type.kind == Type::Kind::List && value.is_list() && is_new()) {
      for (const Value& item : value.items()) name_tuples(item, type.items[0], seen);
    } else if (type.kind == Type::Kind::Dict && value.is_dict() && is_new()) {
      for (const auto& [key, item] : value.as_dict().entries()) name_tuples(item, type.items[1], seen);
    } else if (type.kind == Type::Kind::Tuple && value.is_tuple() && value.items().size() == type.items.size()) {
      for (size_t i = 0; i < type.items.size(); ++i) name_tuples(value.items()[i], type.items[i], seen);
      if (type.name.empty()) return;
      // Nobody else has seen the tuple yet.
      const_cast<Tuple&>(value.as_tuple()).type = Ref<TupleType>(code_.find(type.name).object_as<TupleType>());
    }
  }

  Zip zip_;
  CodeLoader code_;
  bool swap_bytes_;
  LoadOptions options_;
  bool only_surveys_;
  std::set<std::string> unsupported_;
  std::string storage_folder_;
};

Archive read_archive(Ref<Buffer> file, const LoadOptions& options, bool only_surveys = false) {
  Zip zip = open_archive(std::move(file));
  if (!is_package(zip)) return Loader(std::move(zip), options, only_surveys).load();
  Archive archive = exported::load_package(zip, options, only_surveys);
  archive.extra_files = extra_files_of(zip, zip.contains(kPackageRecord) ? kExtraFolder : "extra_files/");
  Seen seen;
  mark_constants(archive.root, seen);
  return archive;
}

[[noreturn]] void blame_file(const std::string& name, const Error& error) {
  if (error.host_exception) throw error;
  // A TypeError, say, comes of what the file holds, and is no mistake of the caller's.
  const bool keeps_type = error.type == kUnsupported || error.is_external() || error.type == kValueError;
  throw Error(keeps_type ? error.type : kRuntimeError, format("cannot load '{}': {}", name, error.message),
              error.stack);
}

}  // namespace

Archive load_archive(const std::string& path, const LoadOptions& options) {
  try {
    return read_archive(read_file(path), options);
  } catch (const Error& error) {
    blame_file(path, error);
  }
}

Archive survey_archive(const std::string& path) {
  try {
    return read_archive(read_file(path), {}, /*only_surveys=*/true);
  } catch (const Error& error) {
    blame_file(path, error);
  }
}

Archive load_archive(std::string_view bytes, const std::string& name, const LoadOptions& options) {
  try {
    Ref<Buffer> file = Buffer::allocate(static_cast<int64_t>(bytes.size()));
    bytes.copy(reinterpret_cast<char*>(file->data()), bytes.size());
    return read_archive(std::move(file), options);
  } catch (const Error& error) {
    blame_file(name, error);
  }
}

}  // namespace rl
