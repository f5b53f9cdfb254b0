// An input is source, which is taken both as Python and as an archive's code.

#include <random>

#include "script/lower.h"
#include "support.h"
#include "vm/script_function.h"

namespace rl::fuzz {
namespace {

// An unknown name is None, so that lowering goes on.
class Forgiving final : public Namespace {
 public:
  explicit Forgiving(Dialect dialect) : builtins_(builtin_namespace(dialect)) {}

  Meaning resolve(Symbol name) override {
    const Meaning meaning = builtins_->resolve(name);
    return meaning.kind == Meaning::Kind::Undefined ? Meaning::constant({}) : meaning;
  }

 private:
  Ref<Namespace> builtins_;
};

void use_function(const FunctionSyntax& syntax, Dialect dialect) {
  Forgiving globals(dialect);
  const auto function = make_ref<ScriptFunction>(syntax.name.text());
  const bool compiles = attempt([&] {
    function->define(lower_function(syntax, globals, dialect), {}, true);
    to_text(function->optimized());
    to_source(function->optimized());
  });
  if (compiles) call_with_samples(*function);
}

void use_functions(const Suite& statements) {
  for (const Stmt& statement : statements) {
    if (statement.kind == Stmt::Kind::Class) use_functions(statement.suites[0]);
    if (statement.kind != Stmt::Kind::Def) continue;
    for (const int version : {0, 3}) use_function(*statement.function, {.archive_version = version});
  }
}

// The stretches between the marks, other than empty ones.
std::vector<std::string_view> pieces_of(std::string_view text, std::string_view marks) {
  std::vector<std::string_view> pieces;
  for (size_t begin = 0; (begin = text.find_first_not_of(marks, begin)) != std::string_view::npos;) {
    std::string_view piece = text.substr(begin, text.find_first_of(marks, begin) - begin);
    begin += piece.size();
    piece.remove_prefix(std::min(piece.find_first_not_of(' '), piece.size()));
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

// Puts a word, an argument or a line of one text in the place of one of another, which often still parses.
std::string with_piece_from(std::string_view text, std::string_view donor, unsigned seed) {
  constexpr std::string_view kMarks[] = {"\n", "\n()[]{},:=", "\n()[]{},:=. "};
  std::minstd_rand dice(seed);
  const std::string_view marks = kMarks[dice() % std::size(kMarks)];
  const std::vector<std::string_view> places = pieces_of(text, marks);
  const std::vector<std::string_view> pieces = pieces_of(donor, marks);
  if (places.empty() || pieces.empty()) return std::string(text);
  const std::string_view old = places[dice() % places.size()];
  return std::string(text).replace(old.data() - text.data(), old.size(), pieces[dice() % pieces.size()]);
}

}  // namespace
}  // namespace rl::fuzz

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor, size_t donor_size,
                                            uint8_t* out, size_t room, unsigned seed) {
  using namespace rl::fuzz;
  return with_piece_from(text_at(data, size), text_at(donor, donor_size), seed)
      .copy(reinterpret_cast<char*>(out), room);
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, room);
  return LLVMFuzzerCustomCrossOver(data, size, data, size, data, room, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace rl;
  Suite statements;
  fuzz::attempt([&] { statements = parse_module(make_ref<Source>("input", fuzz::text_at(data, size))); });
  fuzz::use_functions(statements);
  return 0;
}
