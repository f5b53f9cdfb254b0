#include "export/translator/exactness.h"

#include "export/translator/context.h"

namespace rl::translation {

void Exactness::add_parameter(const Value& value, bool is_annotated_as_tensor) {
  if (auto* unknown = value.object_as<Residual>()) unknown->parameter = static_cast<int>(parameters_.size());
  parameters_.push_back({is_annotated_as_tensor});
}

void Exactness::note_tensor_use(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  if (!unknown || unknown->parameter < 0 || unknown->type.kind != Kind::Tensor) return;
  // The prelude has chosen its operators by the assumed type, and a use in a branch may not happen. Neither is proof.
  if (!point_.in_prelude() && builder_.is_unconditional()) parameters_[unknown->parameter].must_be_tensor = true;
}

void Exactness::note_type_test(const Residual& value) {
  if (value.parameter >= 0 && !point_.in_prelude()) parameters_[value.parameter].is_type_tested = true;
}

bool Exactness::is_exact_parameter(size_t index) const {
  return parameters_[index].must_be_tensor && !parameters_[index].is_type_tested;
}

}  // namespace rl::translation
