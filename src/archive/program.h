#pragma once

#include "runtime/value.h"

// Our own form of a program, which docs/contributing/file-format.md describes: its objects and its IR, as tuples of
// plain values that a pickle can hold.
namespace rl {

inline constexpr int kProgramVersion = 2;
inline constexpr const char* kProgramVersionRecord = "rushlight/version";
inline constexpr const char* kProgramRecord = "rushlight/program.pkl";

// The names that a saved program has for the members of five enums, in their order.
inline constexpr std::string_view kOpNames[] = {
    "Constant", "Operator", "GetAttr", "SetAttr", "GetGlobal", "CallFunction", "CallMethod",
    "Unpack",   "Closure",  "If",      "For",     "While",     "Try",          "Finally",
    "Yield",    "Continue", "Break",   "Return",  "Raise",     "Unreachable",
};
inline constexpr std::string_view kParameterKindNames[] = {"positional", "normal", "rest", "keyword", "keywords"};
inline constexpr std::string_view kRoleNames[] = {"parameter", "buffer",   "submodule",
                                                  "attribute", "constant", "internal"};
inline constexpr std::string_view kFlavorNames[] = {"plain", "Size", "OrderedDict", "defaultdict", "frozenset"};
inline constexpr std::string_view kTypeNames[] = {
    "Any",   "None",   "Bool", "Int",      "Float", "Scalar", "Str", "DType", "Device", "Slice",
    "Range", "Tensor", "List", "Sequence", "Tuple", "Dict",   "Set", "Union", "Class",
};

// Takes a snapshot's root.
Value encode_program(const Value& root);
// Raises for anything that encode_program would not have given.
Value decode_program(const Value& encoded);
// Raises as decode_program would, and leaves the tensors as they are.
void check_program(const Value& encoded);

}  // namespace rl
