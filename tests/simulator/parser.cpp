#include <algorithm>
#include <cstring>
#include <sstream>
#include <unordered_map>

#include "ptx.h"

namespace simulator {
namespace {

#define SIMULATOR_ENTRY(name) {#name, op_##name},
const std::unordered_map<std::string, Operation> kOperations{SIMULATOR_OPERATIONS(SIMULATOR_ENTRY)};

const std::unordered_map<std::string, int> kComparisons{
    {"eq", kEqual},   {"ne", kLess | kGreater},  {"lt", kLess},       {"le", kLess | kEqual},
    {"gt", kGreater}, {"ge", kGreater | kEqual}, {"nan", kUnordered}, {"num", kLess | kEqual | kGreater},
};

const std::unordered_map<std::string, bool Instruction::*> kFlags{
    {"shared", &Instruction::is_shared}, {"param", &Instruction::is_parameter}, {"volatile", &Instruction::is_volatile},
    {"wide", &Instruction::is_wide},     {"hi", &Instruction::is_high},         {"l", &Instruction::is_left},
    {"cas", &Instruction::is_exchange},  {"NaN", &Instruction::keeps_nan},
};

// These change nothing here, or name the only form that is simulated.
constexpr std::string_view kUsual[] = {"global", "nc", "lo", "uni",    "sync", "idx", "add",
                                       "to",     "v2", "v4", "approx", "r",    "wrap"};

std::vector<std::string> split(const std::string& text, const char* marks) {
  std::vector<std::string> parts;
  for (size_t at = text.find_first_not_of(marks); at != std::string::npos; at = text.find_first_not_of(marks, at)) {
    at += parts.emplace_back(text.substr(at, text.find_first_of(marks, at) - at)).size();
  }
  return parts;
}

void add_modifier(Instruction& instruction, const std::string& word) {
  const std::string bare = word.ends_with('u') ? word.substr(0, word.size() - 1) : word;
  if (word == "pred" || (std::strchr("busf", word[0]) && word.size() > 1 &&
                         word.find_first_not_of("0123456789", 1) == std::string::npos)) {
    Type& type = instruction.type.kind ? instruction.source : instruction.type;
    type = {word[0], word == "pred" ? 1 : std::stoi(word.substr(1))};
  } else if (instruction.operation == op_setp && kComparisons.contains(bare)) {
    instruction.outcomes = kComparisons.at(bare) | (bare != word ? kUnordered : 0);
  } else if (word == "rn" || (instruction.operation == op_cvt && word[0] == 'r')) {
    instruction.rounding = word[1];
    instruction.rounds_to_whole = word.size() == 3;
  } else if (kFlags.contains(word)) {
    instruction.*kFlags.at(word) = true;
  } else if (std::ranges::count(kUsual, word) == 0) {
    fail("the simulator lacks the modifier {}, in: {}", word, instruction.text);
  }
}

class Parser {
 public:
  Kernel run(const std::string& ptx) {
    std::istringstream lines(ptx);
    for (std::string line; std::getline(lines, line);) {
      for (const std::string& statement : split(line.substr(0, line.find("//")), ";")) read(statement);
    }
    for (const auto& [place, label] : branches_) kernel_.instructions[place].offset = labels_.at(label);
    return std::move(kernel_);
  }

 private:
  void read(std::string text) {
    // Braces at the start open and close scopes, which only give names to temporaries.
    text.erase(0, text.find_first_not_of(" \t{})"));
    const std::vector<std::string> words = split(text, " \t,()[]{}+");
    if (words.empty()) return;
    if (words[0].ends_with(':')) {
      labels_[words[0].substr(0, words[0].size() - 1)] = std::ssize(kernel_.instructions);
    } else if (words[0][0] == '.') {
      read_directive(words);
    } else {
      read_instruction(text, words);
    }
  }

  void read_directive(const std::vector<std::string>& words) {
    const std::string& kind = words[0];
    if (kind == ".visible" && words[1] == ".entry") {
      kernel_.name = words[2];
    } else if (kind == ".param") {
      require(words[1].ends_with("64"), "each parameter has 64 bits");
      place_of(words.back());
      ++kernel_.parameter_count;
    } else if (kind == ".maxntid") {
      kernel_.most_threads = std::stoi(words[1]);
    } else if (kind == ".shared") {
      require(kernel_.shared_bytes == 0, "a kernel has one array in shared memory, which lies at 0");
      kernel_.shared_bytes = std::stoul(words.back());
    } else if (kind != ".version" && kind != ".target" && kind != ".address_size" && kind != ".reg" &&
               kind != ".pragma") {
      fail("the simulator lacks the directive {}", kind);
    }
  }

  void read_instruction(const std::string& text, std::span<const std::string> words) {
    Instruction instruction{.operation = op_ret, .text = text};
    if (const std::string& guard = words[0]; guard[0] == '@') {
      instruction.is_negated = guard[1] == '!';
      instruction.guard = place_of(guard.substr(guard.find('%')));
      words = words.subspan(1);
    }
    const std::vector<std::string> parts = split(words[0], ".");
    if (!kOperations.contains(parts[0])) fail("the simulator lacks the instruction {}", text);
    instruction.operation = kOperations.at(parts[0]);
    for (const std::string& word : std::span(parts).subspan(1)) add_modifier(instruction, word);

    if (const size_t open = text.find('{'); open != std::string::npos) {
      instruction.list_length = static_cast<int>(split(text.substr(open, text.find('}') - open), ",").size());
      instruction.list_is_first = text.find(',') > open;
    }
    std::string operands = text.substr(text.find(words[0]) + words[0].size());
    if (const size_t plus = operands.find('+'); plus != std::string::npos) {
      instruction.offset = std::stoll(operands.substr(plus + 1));
      operands.erase(plus, operands.find(']') - plus);
    }
    if (instruction.operation == op_bra) branches_.emplace_back(kernel_.instructions.size(), words[1]);
    for (const std::string& word : split(operands, " \t,[]{}")) instruction.operands.push_back(place_of(word));
    instruction.operands.resize(std::max<size_t>(instruction.operands.size(), 5));
    kernel_.instructions.push_back(std::move(instruction));
  }

  int place_of(const std::string& word) {
    const auto [entry, is_new] = places_.try_emplace(word, kernel_.registers.size());
    if (!is_new) return entry->second;
    if (word[0] == '%' && word.find('.') != std::string::npos) fail("the simulator lacks the register {}", word);
    const bool is_float = word.starts_with("0f") || word.starts_with("0d");
    const bool is_number = std::isdigit(word[0]) || word[0] == '-';
    kernel_.registers.push_back(is_float    ? std::stoull(word.substr(2), nullptr, 16)
                                : is_number ? std::stoull(word, nullptr, 0)
                                            : 0);
    return entry->second;
  }

  Kernel kernel_;
  std::unordered_map<std::string, int> places_{{"%tid.x", Kernel::kThread}, {"%ctaid.x", Kernel::kBlock}};
  std::unordered_map<std::string, int64_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

}  // namespace

Kernel parse(const std::string& ptx) { return Parser().run(ptx); }

}  // namespace simulator
