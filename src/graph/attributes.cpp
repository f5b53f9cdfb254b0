#include "graph/attributes.h"

#include "base/text.h"

namespace rl {
namespace {

struct Printer {
  template <class T>
  std::string operator()(const Boxed<T>& boxed) const {
    return (*this)(*boxed);
  }
  std::string operator()(std::monostate /*none*/) const { return ""; }
  std::string operator()(const InputRange& input) const {
    if (input.folded >= 0) return format("folded={}", input.folded);
    return format("slot={}", input.slot) +
           (input.argument == kNoNode ? format(" first={}", input.first) : format(" argument=%{}", input.argument)) +
           (input.is_whole ? " whole" : "") + (input.is_constant() ? " constant" : "");
  }
  std::string operator()(const Fill& fill) const {
    return fill.argument == kNoNode ? format("bits={:#x}", static_cast<uint64_t>(fill.bits))
                                    : format("argument=%{}", fill.argument);
  }
  std::string operator()(const IndexMap& map) const { return format("strides={} offset={}", map.strides, map.offset); }
  std::string operator()(const Padding& padding) const {
    return format("low={} high={} bits={:#x}", padding.low, padding.high, static_cast<uint64_t>(padding.fill_bits));
  }
  std::string operator()(ConcatAxis concat) const { return format("axis={}", concat.axis); }
  std::string operator()(Running running) const { return format("reduction={}", running.reduction); }
  std::string operator()(const Scattering& scattering) const {
    return format("{} combiner={}", (*this)(scattering.map), scattering.combiner);
  }
  std::string operator()(Routine routine) const {
    return format("routine={} option={}", to_text(routine.kind), routine.option);
  }
  std::string operator()(AttentionPass pass) const {
    constexpr const char* kPasses[] = {"forward", "query_gradient", "key_and_value_gradient"};
    return format("pass={} causal={}", kPasses[pass.kind], pass.is_causal);
  }
  std::string operator()(SortOrder order) const {
    return format("method={} descending={} place={}", static_cast<int>(order.method), order.descending, order.place);
  }
  std::string operator()(const ConvGeometry& conv) const {
    return format("strides={} padding={} dilations={} groups={}", conv.strides, conv.padding, conv.dilations,
                  conv.groups);
  }
  std::string operator()(const VendorCall& call) const {
    constexpr const char* kKinds[] = {"product",         "convolution", "input_gradient",
                                      "weight_gradient", "attention",   "attention_gradients"};
    return kKinds[call.kind] + (call.geometry.strides.empty() ? "" : " " + (*this)(call.geometry)) +
           (call.attention.is_causal ? " causal" : "") + (call.has_bias ? " bias" : "") +
           (call.has_addend ? " addend" : "") + (call.has_channels_last ? " channels_last" : "");
  }
  std::string operator()(Contraction contraction) const {
    return (contraction.takes_dots() ? "dots" : format("panel_width={}", contraction.panel_width)) +
           (contraction.padded_operand < 0 ? "" : format(" padded_operand={}", contraction.padded_operand)) +
           (contraction.group_size == 0 ? "" : format(" group_size={}", contraction.group_size)) +
           (*this)(contraction.coding);
  }
  std::string operator()(const Coding& coding) const {
    constexpr const char* kKinds[] = {"plain", "codes", "nibbles", "dots", "nibble_dots"};
    if (coding.kind == Coding::Plain) return "";
    std::string text = format(" {}={} span={}", kKinds[coding.kind], coding.codes, coding.span);
    for (const auto& [prim, dtype] : coding.operations) text += prim == Prim::Copy ? "" : format(" {}={}", prim, dtype);
    return text;
  }
  std::string operator()(WinogradMatrix matrix) const {
    constexpr const char* kTransforms[] = {"input", "weight", "output"};
    return format("transform={} tile={}{}", kTransforms[matrix.transform], matrix.tile,
                  matrix.is_whole ? " whole" : "");
  }
};

}  // namespace

int64_t Coding::code_bytes() const { return kind == Nibbles || kind == NibbleDots ? span / 2 : span * size_of(codes); }

int64_t Coding::column_bytes() const {
  int64_t bytes = code_bytes();
  for (const auto& [prim, dtype] : operations) bytes += prim == Prim::Copy || prim == Prim::Cast ? 0 : size_of(dtype);
  return bytes;
}

std::string_view to_text(Routine::Kind kind) {
  constexpr std::string_view kNames[] = {"lu",   "lu_solve", "inv", "lu_unpack", "solve_triangular", "cholesky", "qr",
                                         "svd",  "eigh",     "eig", "lstsq",     "matrix_exp",       "fft",      "ifft",
                                         "rfft", "irfft"};
  return kNames[kind];
}

std::string to_text(const Attributes& attributes) { return std::visit(Printer(), attributes); }

}  // namespace rl
