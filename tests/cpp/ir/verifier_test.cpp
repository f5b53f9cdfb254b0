#include <gtest/gtest.h>

#include "script/lower.h"

namespace rl {
namespace {

// The body is a Constant, an If and a Return.
Function sample() {
  const Suite statements =
      parse_module(make_ref<Source>("sample", "def f(x):\n  y = 1\n  if x:\n    y = x + y\n  return y\n"));
  return lower_function(*statements[0].function, *builtin_namespace());
}

std::string complaint_about(const Function& function) {
  try {
    verify(function, "a test");
    return "";
  } catch (const Error& error) {
    return error.message;
  }
}

TEST(Verifier, AcceptsWhatLoweringMakes) { EXPECT_EQ(complaint_about(sample()), ""); }

TEST(Verifier, RefusesAValueUsedOutsideItsBlock) {
  Function function = sample();
  std::vector<Instruction>& body = function.body.instructions;
  body[2].inputs = body[1].blocks[0].instructions[0].outputs;
  EXPECT_NE(complaint_about(function).find("defined before it is used"), std::string::npos);
}

TEST(Verifier, RefusesABranchThatYieldsTooLittle) {
  Function function = sample();
  function.body.instructions[1].blocks[1].instructions.back().inputs.clear();
  EXPECT_NE(complaint_about(function).find("inputs, outputs and blocks"), std::string::npos);
}

TEST(Verifier, RefusesABlockWithNoEnd) {
  Function function = sample();
  function.body.instructions.pop_back();
  EXPECT_NE(complaint_about(function).find("terminator"), std::string::npos);
}

}  // namespace
}  // namespace rl
