#pragma once

#include "base/source.h"

// The classes that PyTorch and its extensions write in C++, for which an archive holds no source.
namespace rl {

// Whether it is such a class, and not one that we have.
bool is_missing_class(std::string_view name);
std::string why_missing(std::string_view name);
// Whether a package holds such classes, or packages that do.
bool leads_to_native_class(const std::string& package);

// The weights of a model that was optimized for mobile devices. The operators of ops/legacy/backend_forms.cpp read
// them.
inline constexpr std::string_view kPackedWeightsPackage = "__torch__.torch.classes.xnnpack";
Ref<const Source> packed_weights_source();

}  // namespace rl
