#include "base/error.h"

namespace rl {
namespace {

constexpr size_t kFramesShown = 24;

constexpr std::pair<std::string_view, std::string_view> kParents[] = {
    {"ArithmeticError", "Exception"},     {"AssertionError", "Exception"},
    {"AttributeError", "Exception"},      {"Exception", "BaseException"},
    {"GeneratorExit", "BaseException"},   {"IndexError", "LookupError"},
    {"KeyError", "LookupError"},          {"KeyboardInterrupt", "BaseException"},
    {"LookupError", "Exception"},         {"MemoryError", "Exception"},
    {"NameError", "Exception"},           {"NotImplementedError", "RuntimeError"},
    {"OverflowError", "ArithmeticError"}, {"RecursionError", "RuntimeError"},
    {"RuntimeError", "Exception"},        {"StopIteration", "Exception"},
    {"TypeError", "Exception"},           {"UnboundLocalError", "NameError"},
    {"ValueError", "Exception"},          {"ZeroDivisionError", "ArithmeticError"},
    {"_LinAlgError", "RuntimeError"},  // PyTorch's
};

std::string_view parent_of(std::string_view type) {
  for (const auto& [child, parent] : kParents) {
    if (child == type) return parent;
  }
  return {};
}

// A trace's guard has its line in its message, which goes with it into a file.
bool quotes_line(const std::string& message, const Site& site) {
  const std::string& path = site.source->name;
  return message.find(format("File \"{}\", line {},", path.substr(path.rfind('/') + 1), site.line())) !=
         std::string::npos;
}

}  // namespace

Error::Error(std::string_view type, std::string message) : Error(type, std::move(message), CallFrame::stack()) {}

Error::Error(std::string_view type, std::string message, CallStack stack)
    : type(type), message(std::move(message)), stack(std::move(stack)) {}

const char* Error::what() const noexcept {
  try {
    if (!report_.empty()) return report_.c_str();
    report_ = message;
    if (stack.size() > kFramesShown) report_ += format("\n  ({} outer calls left out)", stack.size() - kFramesShown);
    for (size_t i = std::min(stack.size(), kFramesShown); i-- > 0;) {
      if (i > 0 || !quotes_line(message, *stack[0])) report_ += "\n" + stack[i]->excerpt();
    }
    return report_.c_str();
  } catch (const std::exception&) {
    return message.c_str();
  }
}

void throw_error(std::string_view type, std::string message) { throw Error(type, std::move(message)); }

void fail_at(const Ref<const Source>& source, Span span, std::string message) {
  CallStack stack = CallFrame::stack();
  stack.insert(stack.begin(), make_ref<Site>(source, span));
  throw Error(kUnsupported, std::move(message), std::move(stack));
}

bool error_derives_from(std::string_view type, std::string_view base) {
  if (type == base) return true;
  if (type == kMemoryError) return base == "MemoryError" || error_derives_from(kRuntimeError, base);
  // A class of the user's that was saved is named after its bases: "ValueError.Mine".
  if (const size_t dot = type.rfind('.'); dot != std::string_view::npos) {
    return error_derives_from(type.substr(0, dot), base);
  }
  if (!is_builtin_error(type)) return error_derives_from("Exception", base);
  return type != "BaseException" && error_derives_from(parent_of(type), base);
}

bool is_builtin_error(std::string_view type) { return type == "BaseException" || !parent_of(type).empty(); }

}  // namespace rl
