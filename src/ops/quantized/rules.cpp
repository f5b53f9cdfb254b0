// The ordinary operators on quantized tensors. A rule runs the plain function on the codes, the steps or the values,
// and marks its result. An operator with no rule refuses a quantized tensor, as does one whose rule leaves one in
// place.
#include <cmath>

#include "ops/python/python.h"
#include "ops/quantized/quantized.h"
#include "ops/tensor/memory_format.h"

namespace rl {
namespace {

constexpr double kLevels = 256;

// The first argument, which must be the only tensor that holds elements.
Tensor subject_of(RealCall& call) {
  const auto is_tensor = [](const Value& value) { return value.is_tensor(); };
  if (!call.arguments[0].is_quantized_tensor() || call.find("other") || std::ranges::any_of(call.rest, is_tensor)) {
    refuse_quantized();
  }
  Tensor x = call.arguments[0].as_stored_tensor();
  if (Value* dtype = call.find("dtype"); dtype && !dtype->is_none()) {
    const bool is_optional = call.schema->arguments[dtype - call.arguments.data()].has_default;
    if (!is_optional || dtype->as_any_dtype() != dtype_of(x)) refuse_quantized();
    *dtype = {};
  }
  return x;
}

// For a rule that needs one scale, and codes that take a byte or more.
Quantized uniform_subject_of(RealCall& call) {
  const Tensor x = subject_of(call);
  if (quantizer_of(x).is_by_channel() || dtype_of(x) == DType::QUInt4x2) refuse_quantized();
  return Quantized(x);
}

// For one that goes through float32, which holds no code of 32 bits exactly.
Quantized narrow_subject_of(RealCall& call) {
  Quantized x = uniform_subject_of(call);
  if (dtype_of(x) == DType::QInt32) refuse_quantized();
  return x;
}

// In a result of several kinds of tensor, the values come first.
Value run_on_codes(RealCall& call, const Tensor& x) {
  const Value original = std::exchange(call.arguments[0], codes_of(x));
  const auto marked = [&](const Value& codes) {
    return codes.is(call.arguments[0]) ? original : Value(from_codes(codes.as_tensor(), x.impl()->quantizer));
  };
  Value result = call.run();
  if (!result.is_sequence()) return result.is_none() ? result : marked(result);
  std::vector<Value> items = result.items();
  const size_t count = call.schema->result.kind == Type::Kind::Tuple ? 1 : items.size();
  for (Value& item : std::span(items).first(count)) item = marked(item);
  return Value::tuple(std::move(items));
}

// For an operator that only picks and moves elements.
Value on_codes(RealCall& call) { return run_on_codes(call, uniform_subject_of(call)); }

// The same where each element keeps its place, and so its channel.
Value on_whole(RealCall& call) { return run_on_codes(call, subject_of(call)); }

// A quantized tensor's copy is contiguous by default.
Value copying(RealCall& call) {
  if (Value* layout = call.find("memory_format"); layout->is_none()) {
    *layout = static_cast<int>(MemoryFormat::Contiguous);
  }
  return on_whole(call);
}

Value codes_in(const Value& value) { return value.is_quantized_tensor() ? codes_of(value.as_stored_tensor()) : value; }

Value as_view(RealCall& call) {
  Value* const model = call.find("other");
  if (!model) return on_codes(call);
  *model = codes_in(*model);
  if (!call.arguments[0].is_quantized_tensor()) return call.run();
  return run_on_codes(call, Quantized(call.arguments[0].as_stored_tensor()));
}

// For one that changes the shape of the very tensor, which is unmarked meanwhile.
Value reshaping(RealCall& call) {
  struct Unmarked {
    ~Unmarked() { tensor.impl()->quantizer = std::move(quantizer); }

    Tensor tensor;
    SharedQuantizer quantizer = std::exchange(tensor.impl()->quantizer, nullptr);
  };
  const Unmarked subject{uniform_subject_of(call)};
  return call.run();
}

// For a question whose answer the codes share.
Value of_codes(RealCall& call) {
  for (Value& argument : call.arguments) argument = codes_in(argument);
  return call.run();
}

// For an operator that scales with its input, such as a mean.
Value on_steps(RealCall& call) {
  const Quantized x = uniform_subject_of(call);
  call.arguments[0] = x.real_codes() - x.zero_point();
  return from_steps(call.run().as_tensor(), x.impl()->quantizer);
}

// For an operator whose result is not quantized.
Value of_values(RealCall& call) {
  for (Value& argument : call.arguments) {
    if (argument.is_quantized_tensor()) argument = dequantized(argument.as_stored_tensor());
  }
  return call.run();
}

Value on_values(RealCall& call) {
  const Quantized x = narrow_subject_of(call);
  return quantize(of_values(call).as_tensor(), x.impl()->quantizer);
}

// For a function whose values lie between `lowest` and 1, and get all the codes.
template <int lowest>
Value into_unit_range(RealCall& call) {
  const Quantized x = narrow_subject_of(call);
  const double scale = (1 - lowest) / kLevels;
  return quantize(of_values(call).as_tensor(),
                  x.rescaled(scale, lowest_code(dtype_of(x)) - std::lround(lowest / scale)));
}

int64_t code_for(double value, const Quantized& x) {
  const double steps = std::nearbyint(static_cast<float>(value) * (1 / static_cast<float>(x.scale())));
  if (std::isnan(steps)) refuse_quantized();
  return std::llround(std::clamp<double>(steps + x.zero_point(), lowest_code(dtype_of(x)), highest_code(dtype_of(x))));
}

// Either bound may be None.
Value clamped(RealCall& call, const Value& low, const Value& high) {
  const Quantized x = uniform_subject_of(call);
  if (low.is_tensor() || high.is_tensor() || (low.is_none() && high.is_none())) refuse_quantized();
  Tensor codes = codes_of(x);
  if (!low.is_none()) codes = maximum(codes, code_for(low.as_float(), x));
  if (!high.is_none()) codes = minimum(codes, code_for(high.as_float(), x));
  return from_new_codes(codes, x.impl()->quantizer);
}

Value between_arguments(RealCall& call) { return clamped(call, call.arguments[1], call.arguments[2]); }
Value above_zero(RealCall& call) { return clamped(call, 0, {}); }
Value up_to_six(RealCall& call) { return clamped(call, 0, 6); }

// For an operator that stores a number or a tensor in some elements of its first argument.
Value storing(RealCall& call) {
  const Quantized x = narrow_subject_of(call);
  const SharedQuantizer& quantizer = x.impl()->quantizer;
  if (const Value* adds = call.find("accumulate"); adds && adds->as_bool()) refuse_quantized();
  for (const char* name : {"value", "values", "src"}) {
    Value* const source = call.find(name);
    if (!source) continue;
    if (source->is_number()) {
      *source = code_for(source->as_float(), x);
    } else if (!source->is_quantized_tensor()) {
      *source = codes_of(quantize(cast(source->as_tensor(), DType::Float32), quantizer));
    } else if (are_equal(source->as_stored_tensor().impl()->quantizer, quantizer)) {
      *source = codes_in(*source);
    }
  }
  return run_on_codes(call, x);
}

// The parts take the quantizer of the first.
Value joining(RealCall& call) {
  const auto parts = unbox(call.arguments[0], As<std::vector<Quantized>>());
  if (parts.empty()) refuse_quantized();
  const SharedQuantizer& quantizer = parts[0].impl()->quantizer;
  std::vector<Value> codes;
  for (const Quantized& part : parts) {
    if (dtype_of(part) != quantizer->dtype) refuse_quantized();
    codes.emplace_back(codes_of(requantize(part, quantizer)));
  }
  call.arguments[0] = Value::tuple(std::move(codes));
  return from_codes(call.run().as_tensor(), quantizer);
}

Value parametric_relu(RealCall& call) {
  const Quantized x = narrow_subject_of(call);
  return call_operator("quantized::prelu", {call.arguments[0], call.arguments[1], x.scale(), x.zero_point()});
}

Value unless_training(RealCall& call) {
  if (call.find("train")->as_bool()) refuse_quantized();
  return on_whole(call);
}

Value are_same(RealCall& call) {
  const auto quantizer = [&](size_t index) { return call.arguments[index].as_stored_tensor().impl()->quantizer; };
  return are_equal(quantizer(0), quantizer(1)) ? of_codes(call) : Value(false);
}

Value own_dtype(RealCall& call) {
  const DType dtype = dtype_of(call.arguments[0].as_stored_tensor());
  return call.schema->result.kind == Type::Kind::Int ? Value(static_cast<int64_t>(dtype)) : Value(dtype);
}

Value yes(RealCall& /*call*/) { return true; }

constexpr std::pair<std::string_view, Value (*)(RealCall&)> kRules[] = {
    {"as_strided channel_shuffle flip index index_select max max_pool1d max_pool2d max_pool3d min pixel_shuffle "
     "pixel_unshuffle reflection_pad1d reflection_pad2d repeat sort tile topk ",
     on_codes},
    {"clone ", copying},
    {"alias contiguous cpu data detach to ", on_whole},
    {"element_size is_complex is_conj is_floating_point itemsize nbytes requires_grad ", of_codes},
    {"__interpolate __upsample __upsample_bilinear __upsample_nearest "
     "_adaptive_avg_pool2d _adaptive_avg_pool3d _upsample_nearest_exact1d _upsample_nearest_exact2d "
     "_upsample_nearest_exact3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d "
     "avg_pool3d grid_sampler grid_sampler_2d leaky_relu mean std upsample_bilinear2d upsample_nearest1d "
     "upsample_nearest2d upsample_nearest3d ",
     on_steps},
    {"constant_pad_nd gelu pad roi_align threshold ", on_values},
    {"hardsigmoid sigmoid ", into_unit_range<0>},
    {"tanh ", into_unit_range<-1>},
    {"Bool Float Int eq ge gt item le lt ne nms ", of_values},
    {"clamp clip hardtanh ", between_arguments},
    {"relu ", above_zero},
    {"prelu ", parametric_relu},
    {"relu6 ", up_to_six},
    {"_set_item copy_ fill_ index_put index_put_ masked_fill ", storing},
    {"cat concat concatenate stack ", joining},
    {"dropout feature_dropout ", unless_training},
    {"equal ", are_same},
    {"dtype ", own_dtype},
    {"is_quantized ", yes},
};

[[maybe_unused]] const bool is_registered = [] {
  for (const auto& [names, rule] : kRules) {
    for (std::string_view rest = names; !rest.empty(); rest.remove_prefix(rest.find(' ') + 1)) {
      register_quantized_rule(rest.substr(0, rest.find(' ')), rule);
    }
  }
  register_quantized_rule(OnComplex::View, as_view);
  register_quantized_rule(OnComplex::ViewOfOwn, reshaping);
  register_quantized_rule(OnComplex::Metadata, of_codes);
  return true;
}();

}  // namespace
}  // namespace rl
