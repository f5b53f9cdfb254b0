#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "archive/load.h"
#include "archive/report.h"
#include "archive/save.h"
#include "archive/sinks.h"
#include "graph/primitives.h"
#include "runtime/protocol.h"
#include "vm/entry.h"
#include "vm/instance.h"

// A program may ask for any amount of memory. AddressSanitizer's own `new` would end the process.
void* operator new(size_t size) {
  void* memory = std::malloc(size);
  return memory ? memory : throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace rl::fuzz {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPatience{20};

class QuietHost final : public Host {
 public:
  void print(std::string_view /*text*/) override {}
  void warn(std::string_view /*message*/) override {}
  void poll() override {
    if (Clock::now() > end_) throw_error(kUnsupported, "out of time");
  }

 private:
  Clock::time_point end_ = Clock::now() + kPatience;
};

Value sample_of(const Type& type) {
  using Kind = Type::Kind;
  std::vector<Value> parts;
  for (const Type& item : type.items) parts.push_back(sample_of(item));
  switch (type.kind) {
    case Kind::None: return {};
    case Kind::Bool: return true;
    case Kind::Int: return 3;
    case Kind::Float: return 0.5;
    case Kind::Str: return "text";
    case Kind::List: return Value::list(std::move(parts));
    case Kind::Sequence:
    case Kind::Tuple: return Value::tuple(std::move(parts));
    case Kind::Dict: return Value::dict();
    case Kind::Union: return parts.empty() ? Value() : parts[0];
    default: return full({3, 4}, 0.5, DType::Float32);
  }
}

}  // namespace

std::string as_file(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) std::abort();
  return format("/proc/self/fd/{}", file);
}

bool attempt(const std::function<void()>& work) {
  QuietHost host;
  try {
    run_call({.host = &host}, [&] { return work(), Value(); });
    return true;
  } catch (const Error& error) {
    // An input may hold these words too, and a message may quote it.
    std::string_view message = error.message;
    if (message.starts_with("cannot load '")) message.remove_prefix(message.find("': ") + 3);
    if (error.type != kUnsupported || !message.starts_with("internal error in Rushlight")) return false;
    std::fputs(error.what(), stderr);
    std::abort();
  } catch (const std::bad_alloc&) {
    return false;
  } catch (const std::length_error&) {
    return false;
  }
}

void call_with_samples(Callable& function, std::vector<Value> given) {
  attempt([&] {
    const Function* definition = function.definition();
    for (size_t i = given.size(); definition && i < definition->parameters.size(); ++i) {
      const Parameter& parameter = definition->parameters[i];
      if (parameter.kind <= Parameter::Kind::Normal) given.push_back(sample_of(parameter.type));
    }
    function.call({given});
  });
}

void use_archive(std::string_view bytes) {
  if (!attempt([&] { summarize(survey_archive(as_file(bytes))); })) return;
  Value root;
  if (!attempt([&] { root = load_archive(bytes, "input").root; })) return;
  const Class& type = root.object_as<Instance>()->own_class();
  for (const Symbol name : type.declared.methods) {
    if (const Ref<Callable> method = type.method(name)) call_with_samples(*method, {root});
  }
  attempt([&] {
    MemorySink sink;
    SavedArchive(root, nullptr).write(sink, {});
  });
}

}  // namespace rl::fuzz
