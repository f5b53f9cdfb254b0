#include "commands.h"
#include "text.h"

namespace rushlight::cli {
namespace {

std::string text_of(const Value& dict, const std::string& name) { return key_text(field(dict, name)); }

std::string section(const std::string& title, const Value& entries, std::string (*line_of)(const Value&)) {
  const std::vector<Value> items = entries.items();
  std::string text = "\n" + title + (items.empty() ? ": none\n" : ":\n");
  for (const Value& item : items) text += "  " + printable(line_of(item)) + "\n";
  return text;
}

bool has_shape(const Value& weight) { return field(weight, "shape").kind() != Value::Kind::None; }

std::string weight_line(const Value& weight) {
  return text_of(weight, "name") + ": " +
         (has_shape(weight) ? text_of(weight, "dtype") + " " + text_of(weight, "shape") : text_of(weight, "note"));
}

std::string weights_section(const std::string& title, const Value& weights) {
  uint64_t total = 0;
  for (const Value& weight : weights.items()) {
    if (!has_shape(weight)) continue;
    uint64_t elements = 1;
    for (const Value& size : field(weight, "shape").items()) elements *= size.to_int();
    total += elements;
  }
  const std::string count = " (" + std::to_string(total) + (total == 1 ? " element)" : " elements)");
  return section(weights.items().empty() ? title : title + count, weights, weight_line);
}

std::string method_line(const Value& method) { return text_of(method, "signature"); }

std::string file_line(const Value& file) { return text_of(file, "name") + ": " + text_of(file, "bytes") + " bytes"; }

std::string gap_line(const Value& gap) {
  return text_of(gap, "file") + ":" + text_of(gap, "line") + ": " + text_of(gap, "reason");
}

std::string custom_line(const Value& op) {
  return text_of(op, "name") + (field(op, "registered").to_bool() ? ": registered" : ": not registered");
}

}  // namespace

Answer inspect_command(const Request& request) {
  const Value summary = inspect(request.model);
  const Value custom = field(summary, "custom_operators");
  const Value gaps = field(summary, "missing_operators");
  const Value refusals = field(summary, "cannot_be_loaded");
  return {summary,
          "module: " + printable(text_of(summary, "module")) + "\nformat: " + text_of(summary, "format") + "\n" +
              section("methods", field(summary, "methods"), method_line) +
              weights_section("parameters", field(summary, "parameters")) +
              weights_section("buffers", field(summary, "buffers")) +
              section("extra files", field(summary, "extra_files"), file_line) +
              (custom.items().empty() ? "" : section("custom operators", custom, custom_line)) +
              section(gaps.items().empty() ? "missing operators" : "missing operators (each raises if it is reached)",
                      gaps, gap_line) +
              (refusals.items().empty() ? "" : section("cannot be loaded", refusals, key_text))};
}

}  // namespace rushlight::cli
