#include "archive/native_classes.h"

#include <algorithm>

#include "base/text.h"
#include "runtime/packed_weights.h"

namespace rl {
namespace {

constexpr std::string_view kNativePackage = "__torch__.torch.classes.";

// Each with the settings that its state has between the bias and the bounds of the result.
constexpr std::pair<std::string_view, std::string_view> kPackedWeights[] = {
    {"LinearOpContext", ""},
    {"Conv2dOpContext", "List[int], List[int], List[int], int, "},
    {"TransposeConv2dOpContext", "List[int], List[int], List[int], List[int], int, "},
};

}  // namespace

bool is_missing_class(std::string_view name) {
  return name.starts_with(kNativePackage) && name.rfind('.') >= kNativePackage.size() && !packed_kind(name) &&
         std::ranges::none_of(kPackedWeights, [&](const auto& known) {
           return name == format("{}.{}", kPackedWeightsPackage, known.first);
         });
}

std::string why_missing(std::string_view name) { return format("the native class {} is not supported", name); }

bool leads_to_native_class(const std::string& package) {
  return package.starts_with(kNativePackage) || kNativePackage == package + ".";
}

Ref<const Source> packed_weights_source() {
  std::string text;
  for (const auto& [name, settings] : kPackedWeights) {
    const std::string state = format("Tuple[Tensor, Optional[Tensor], {}Optional[number], Optional[number]]", settings);
    text += format(
        "class {}:\n"
        "  state : {}\n"
        "  def __getstate__(self) -> {}:\n"
        "    return self.state\n"
        "  def __setstate__(self, state: Any) -> NoneType:\n"
        "    self.state = state\n",
        name, state, state);
  }
  return make_ref<Source>("<packed weights>", text);
}

}  // namespace rl
