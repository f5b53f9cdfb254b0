#include "executed_source.h"

#include <cstdio>
#include <cstring>
#include <deque>
#include <filesystem>
#include <mutex>

namespace rl {
namespace {

constexpr size_t kMostBytes = 16 << 20;

struct Record {
  std::mutex mutex;
  std::deque<std::pair<std::string, std::string>> texts;  // with their file names, oldest first
  size_t bytes = 0;
};

Record& record() {
  static auto& all = *new Record;
  return all;
}

void keep(std::string_view file, std::string_view text) {
  const std::lock_guard lock(record().mutex);
  auto& texts = record().texts;
  if (!texts.empty() && texts.back().first == file && texts.back().second == text) return;
  texts.emplace_back(file, text);
  for (record().bytes += text.size(); record().bytes > kMostBytes; texts.pop_front()) {
    record().bytes -= texts.front().second.size();
  }
}

// A hook written in Python would slow every audited event in the process, `id` among them.
int on_audit_event(const char* event, PyObject* arguments, void* /*data*/) {
  if (std::strcmp(event, "compile") != 0 || PyTuple_GET_SIZE(arguments) != 2) return 0;
  PyObject* const source = PyTuple_GET_ITEM(arguments, 0);
  PyObject* const name = PyTuple_GET_ITEM(arguments, 1);
  if (!PyBytes_Check(source) || !PyUnicode_Check(name)) return 0;
  const char* file = PyUnicode_AsUTF8(name);
  if (!file) {
    PyErr_Clear();
    return 0;
  }
  // Our own checks compile under these names.
  if (std::strcmp(file, "<rushlight>") == 0 || std::strcmp(file, "<unknown>") == 0) return 0;
  if (std::error_code ignored; std::filesystem::exists(file, ignored)) return 0;
  const std::string_view text(PyBytes_AS_STRING(source), PyBytes_GET_SIZE(source));
  if (text.find("def") != std::string_view::npos || text.find("lambda") != std::string_view::npos) keep(file, text);
  return 0;
}

nb::list texts_compiled_as(const nb::str& file) {
  const std::string name = python_text(file);
  std::vector<std::string> found;
  {
    const std::lock_guard lock(record().mutex);
    for (const auto& [own, text] : record().texts) {
      if (own == name) found.push_back(text);
    }
  }
  nb::list texts;
  for (const std::string& text : found) texts.append(nb::bytes(text.data(), text.size()));
  return texts;
}

// Python keeps nothing of a program that it reads from a pipe, but the last of it is still in the C library's buffer.
nb::bytes buffered_input() {
#ifdef __GLIBC__
  if (stdin->_IO_buf_base) return nb::bytes(stdin->_IO_buf_base, stdin->_IO_buf_end - stdin->_IO_buf_base);
#endif
  return nb::bytes("");
}

}  // namespace

void bind_executed_source(nb::module_& module) {
  if (PySys_AddAuditHook(on_audit_event, nullptr) != 0) PyErr_Clear();
  module.def("texts_compiled_as", texts_compiled_as);
  module.def("buffered_input", buffered_input);
}

}  // namespace rl
