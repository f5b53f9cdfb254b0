#include "graph/verifier.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/words.h"

namespace rl {
namespace {

Node input(Dims shape) { return {Prim::Input, DType::Float32, std::move(shape), {}, InputRange()}; }

// Of a graph whose output is `node`, after two Inputs of the shapes [2, 3] and [3].
std::string fault_of(Node node) {
  const Graph graph{{input({2, 3}), input({3}), std::move(node)}, {2}, {}};
  try {
    verify(graph, "a pass");
    return "";
  } catch (const Error& error) {
    return error.message.substr(error.message.find("after"));
  }
}

TEST(GraphVerifier, AcceptsWhatFits) {
  EXPECT_EQ(fault_of({Prim::Add, DType::Float32, {2, 3}, {0, 0}}), "");
  EXPECT_EQ(fault_of({Prim::View, DType::Float32, {3}, {0}, IndexMap{{1}, 3}}), "");
  EXPECT_EQ(fault_of({Prim::Pad, DType::Float32, {6}, {1}, Padding{{1}, {2}, 0}}), "");
}

TEST(GraphVerifier, NamesThePassTheNodeAndTheFault) {
  const std::pair<Node, const char*> cases[] = {
      {{Prim::Add, DType::Float32, {2, 3}, {0, 1}}, "Add %2 does not fit the shapes of its operands"},
      {{Prim::Add, DType::Int64, {3}, {1, 1}}, "Add %2 does not fit the dtypes of its operands"},
      {{Prim::Neg, DType::Float32, {3}, {2}}, "Neg %2 comes before one of its operands"},
      {{Prim::View, DType::Float32, {3}, {0}, IndexMap{{1}, 4}}, "View %2 does not fit the shapes of its operands"},
      {{Prim::Pad, DType::Float32, {6}, {1}, ConcatAxis{0}}, "Pad %2 has the wrong attributes or number of operands"},
      {{Prim::Concat, DType::Float32, {7}, {1, 1}, ConcatAxis{0}}, "Concat %2 does not fit the shapes of its operands"},
      {input({1}), "Input %2 is an output, but is not computed for that one alone"},
  };
  for (const auto& [node, fault] : cases) EXPECT_EQ(fault_of(node), std::string("after a pass, the ") + fault);
}

TEST(Words, EveryFieldOfANestedValueIsVisited) {
  std::vector<int64_t> words;
  for_each_word(Attributes(Padding{{5}, {6, 7}, 8}), [&](int64_t word) { words.push_back(word); });
  EXPECT_EQ(words, (std::vector<int64_t>{4, 1, 5, 2, 6, 7, 8}));
}

}  // namespace
}  // namespace rl
