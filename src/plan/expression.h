#pragma once

#include <array>
#include <functional>
#include <span>

#include "plan/group.h"

namespace rl {

// One value of a kernel's expression, after its operands. `index` is the place of an Input, a Gather or an Iota, the
// argument of a Scalar, the bits of a Literal, or the reduction of a Scan. A Gather's operands are its offset and that
// offset's limit.
struct Term {
  Prim prim;
  DType dtype;
  std::array<int, 3> operands = {-1, -1, -1};
  int64_t index = 0;

  bool has_place() const { return prim == Prim::Input || prim == Prim::Gather || prim == Prim::Iota; }
  // What a reduction or a Scan folds with.
  Prim combiner() const {
    const Prim plain = combiner_of(prim == Prim::Scan ? static_cast<Prim>(index) : prim);
    return dtype != DType::Bool ? plain : plain == Prim::Max ? Prim::Or : Prim::And;
  }
  bool is_function() const { return kind_of(prim) == PrimKind::RealMath && prim > Prim::Sqrt; }
  // Whether it is more than an instruction or two.
  bool is_heavy() const {
    return is_function() || prim == Prim::Pow || prim == Prim::Rem || prim == Prim::Gather || prim == Prim::Scan;
  }
};

// What the kernel of a group computes at each point of its domain, on any device. For y = relu(x + 1):
//
//   terms    Input(place 0), Scalar(0), Add(0, 1), Scalar(1), Max(2, 3)
//   stores   term 4 to place 1
struct Expression {
  // Memory that is read or written, or an index that is counted.
  struct Place {
    NodeId buffer;  // none for an index
    int64_t size;   // of an element
    int64_t offset;
  };
  struct ScalarArgument {
    NodeId node;  // none if the bits are known
    int64_t bits;
  };
  struct Store {
    int term;
    int access;  // its place
  };
  // The first store goes on from its place by an offset, which is clamped to a limit.
  struct Scatter {
    Prim combiner;
    int offset_term;
    int limit_term;
  };

  RecycledVector<Term> terms;
  RecycledVector<Place> places;
  RecycledVector<Dims> strides;  // of each place, over the group's domain
  RecycledVector<ScalarArgument> scalars;
  RecycledVector<Store> stores;
  std::optional<Scatter> scatter;
};

// A kernel with inner axes goes over each row once for each level of reductions, as a softmax does for its maximum, its
// sum and its results.
struct RowPasses {
  RowPasses(std::span<const Term> terms, const std::function<bool(int64_t place)>& place_varies_inside);

  std::vector<bool> varies_inside;  // of each term
  std::vector<int> passes_before;   // the term is known
};

class ExpressionBuilder {
 public:
  ExpressionBuilder(const Graph& graph, const std::vector<Home>& homes, const Group& group);

  // These two are for a device's own places, such as the operands of a contraction.
  int add_place(NodeId buffer, DType dtype, IndexMap map);
  int place_of(const Group::Item& item);
  // Adds all that the group stores, with the terms that those need. A contraction is a term with no operands.
  void add_stores();

  Expression expression;

 private:
  int add_term(Term term);
  int add_scalar(DType dtype, Expression::ScalarArgument argument);
  int term_of(int index);

  const Graph& graph_;
  const std::vector<Home>& homes_;
  const Group& group_;
  RecycledVector<int> terms_;  // of each item
};

}  // namespace rl
