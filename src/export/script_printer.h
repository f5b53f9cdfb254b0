#pragma once

#include "export/type_table.h"
#include "export/typed_ir.h"

namespace rl {

// Begins the parameters of a printed method. The name of its class is not known until all the methods are printed.
inline constexpr std::string_view kSelfPlaceholder = "(self: __class__";

// The method as TorchScript source, indented for the body of a class.
std::string print_method(const typed::Method& method, TypeTable& types);

}  // namespace rl
