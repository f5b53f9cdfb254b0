// The short-time Fourier transform and its inverse.
#include <cmath>

#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/complex/fft.h"
#include "ops/python/python.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Length = std::optional<int64_t>;
using Flag = std::optional<bool>;

struct Framing {
  Framing(std::string_view op, int64_t size, Length hop_length, Length window_length, const Tensor& given, DType dtype)
      : size(size), hop(hop_length.value_or(size / 4)), width(window_length.value_or(size)) {
    if (size <= 0 || hop <= 0 || width <= 0 || width > size) {
      fail("{}: n_fft={}, hop_length={} and win_length={} must be positive, and the last at most n_fft", op, size, hop,
           width);
    }
    if (given && outline_of(given).sizes() != Dims{width}) {
      fail("{}: a window of shape {} does not fit win_length={}", op, outline_of(given).sizes(), width);
    }
    window = parts_of(given ? given : full({width}, 1, dtype));
    for (Tensor* part : {&window.re, &window.im}) {
      if (*part && width < size) *part = pad_axis(*part, 0, margin(), size - width - margin());
    }
  }

  int64_t margin() const { return (size - width) / 2; }
  double unitary_scale() const { return 1 / std::sqrt(static_cast<double>(size)); }

  int64_t size;
  int64_t hop;
  int64_t width;
  Complex window;  // of `size` elements
};

Complex each_part(const Complex& z, const std::function<Tensor(const Tensor&)>& change) {
  return {change(z.re), z.im ? change(z.im) : z.im};
}

Tensor as_tensor(const Complex& z) { return z.im ? joined(z) : z.re; }

Tensor stft(const AnyTensor& x, int64_t size, Length hop, Length width, const AnyTensor& window, bool center,
            const std::string& pad_mode, bool normalized, Flag onesided, Flag return_complex, Flag align_to_window) {
  const Dims shape = outline_of(x).sizes();
  if (!is_floating(x.dtype()) || shape.empty() || shape.size() > 2) {
    fail("stft needs a floating or complex tensor of 1 or 2 dimensions, not {}{}", dtype_of(x), shape);
  }
  const Framing framing("stft", size, hop, width, window, x.dtype());
  const bool is_real = !is_complex(x) && !framing.window.im;
  if (is_real && !return_complex) fail("stft needs return_complex for a real input");
  if (!is_real && onesided.value_or(false)) fail("stft cannot be onesided if the input or the window is complex");
  if (center && align_to_window) fail("stft takes align_to_window only with center=False");
  const Complex frames = each_part(parts_of(x), [&](Tensor part) {
    if (center) {
      part = call_operator("aten::pad", {unsqueeze(part, 0), box(Dims{size / 2, size / 2}), pad_mode}).as_tensor();
      part = select(part, 0, 0);
    }
    if (part.size(-1) < size) fail("stft: n_fft={} is more than the signal's length, {}", size, part.size(-1));
    if (align_to_window.value_or(false)) part = pad_axis(part, part.rank() - 1, framing.margin(), framing.margin());
    return windows(part, -1, size, framing.hop);
  });
  const Tensor spectra = transform_axis(as_tensor(frames * framing.window), -1, size,
                                        onesided.value_or(is_real) ? Spectrum::ToHalf : Spectrum::Whole, false,
                                        normalized ? framing.unitary_scale() : 1);
  const Tensor pairs = transpose(spectra, -2, -3);
  return return_complex.value_or(true) ? from_pairs(pairs) : pairs;
}

// The operator under Python's function, which has padded the signal already.
Tensor uncentered_stft(const AnyTensor& x, int64_t size, Length hop, Length width, const AnyTensor& window,
                       bool normalized, Flag onesided, Flag return_complex, Flag align_to_window) {
  return stft(x, size, hop, width, window, false, "", normalized, onesided, return_complex, align_to_window);
}

// Before there were complex tensors, the result was their pairs.
Tensor archived_stft(const AnyTensor& x, int64_t size, Length hop, Length width, const AnyTensor& window,
                     bool normalized, Flag onesided, Flag return_complex, Flag align_to_window) {
  const bool is_complex_result = return_complex.value_or(is_complex(x) || (window && is_complex(window)));
  return uncentered_stft(x, size, hop, width, window, normalized, onesided, is_complex_result, align_to_window);
}

// Adds up frames [rows, count, size] that start `hop` apart. Piece p of each frame lands p hops later, and rows that
// are read one hop shorter than they were written move each piece by that much.
Tensor overlap_add(const Tensor& frames, int64_t hop) {
  const int64_t rows = frames.size(0);
  const int64_t count = frames.size(1);
  const int64_t pieces = ceil_div(frames.size(2), hop);
  const int64_t hops = count + pieces - 1;
  const Tensor cut = reshape(pad_axis(frames, 2, 0, pieces * hop - frames.size(2)), {rows, count, pieces, hop});
  const Tensor spaced = reshape(pad_axis(transpose(cut, 1, 2), 2, 0, pieces), {rows, pieces * (hops + 1) * hop});
  const Tensor skewed = reshape(slice(spaced, 1, 0, pieces * hops * hop), {rows, pieces, hops * hop});
  return slice(sum_over(skewed, {1}), 1, 0, (count - 1) * hop + frames.size(2));
}

Tensor istft(const AnyTensor& x, int64_t size, Length hop, Length width, const AnyTensor& window, bool center,
             bool normalized, Flag onesided, Length length, bool return_complex) {
  constexpr double kLeastOverlap = 1e-11;
  const Dims shape = outline_of(x).sizes();
  if (!is_complex(x)) fail_as(kTypeError, "istft needs a complex tensor, not one of dtype {}", x.dtype());
  if (shape.size() < 2 || shape.size() > 3 || x.numel() == 0) {
    fail("istft needs a tensor of 2 or 3 dimensions that is not empty, not one of shape {}", shape);
  }
  const Framing framing("istft", size, hop, width, window, x.dtype());
  if (framing.hop > framing.width) fail("istft: hop_length={} is more than win_length={}", framing.hop, framing.width);
  const int64_t count = shape.back();
  const int64_t bins = shape[shape.size() - 2];
  const bool is_half = onesided.value_or(bins != size);
  if (bins != (is_half ? size / 2 + 1 : size)) fail("istft: {} frequencies do not fit n_fft={}", bins, size);
  if (return_complex ? is_half : static_cast<bool>(framing.window.im)) {
    fail("istft: a complex result cannot come from a onesided input, and a complex window needs return_complex");
  }
  const Tensor spectra = from_pairs(transpose(reshape(pairs_of(x), {-1, bins, count, 2}), 1, 2));
  const Tensor frames = transform_axis(spectra, -1, size, return_complex ? Spectrum::Whole : Spectrum::FromHalf, true,
                                       normalized ? framing.unitary_scale() : 1 / static_cast<double>(size));
  const int64_t whole = (count - 1) * framing.hop + size;
  const int64_t start = center ? size / 2 : 0;
  const int64_t wanted = length.value_or(whole - 2 * start);
  if (wanted <= 0) fail("istft: the result would have the length {}", wanted);
  const auto added = [&](const Tensor& part) {
    return slice(overlap_add(part, framing.hop), 1, start, start + wanted);
  };
  const Complex envelope = each_part(framing.window * framing.window,
                                     [&](const Tensor& part) { return added(expand(part, {1, count, size})); });
  raise_where(magnitude(envelope) < kLeastOverlap, number(0), kRuntimeError, [](int64_t /*witness*/) {
    return "istft: the windows add up to zero at some sample, so the signal cannot be recovered there";
  });
  return as_tensor(each_part(each_part(parts_of(frames) * framing.window, added) / envelope, [&](const Tensor& part) {
    const Tensor signal = pad_axis(part, 1, 0, wanted - part.size(1));
    return shape.size() == 2 ? select(signal, 0, 0) : signal;
  }));
}

Tensor archived_istft(const AnyTensor& x, int64_t size, Length hop, Length width, const AnyTensor& window, bool center,
                      bool normalized, Flag onesided, Length length, bool return_complex) {
  const bool is_pairs = !is_complex(x) && x.rank() > 0 && x.size(-1) == 2;
  return istft(is_pairs ? from_pairs(x) : Tensor(x), size, hop, width, window, center, normalized, onesided, length,
               return_complex);
}

#define RL_FRAMES "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
#define RL_STFT \
  "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None) -> Tensor"
#define RL_ISTFT                                                                                                   \
  "bool center=True, bool normalized=False, bool? onesided=None, int? length=None, bool return_complex=False) -> " \
  "Tensor"

const Operators operators{
    {"stft" RL_FRAMES "bool center=True, str pad_mode='reflect', " RL_STFT, stft, OnComplex::AsItIs},
    {"stft" RL_FRAMES RL_STFT, uncentered_stft, OnComplex::AsItIs},
    {"script::stft" RL_FRAMES RL_STFT, archived_stft, OnComplex::AsItIs},
    {"istft" RL_FRAMES RL_ISTFT, istft, OnComplex::AsItIs},
    {"script::istft" RL_FRAMES RL_ISTFT, archived_istft, OnComplex::AsItIs},
};

#undef RL_FRAMES
#undef RL_STFT
#undef RL_ISTFT

}  // namespace
}  // namespace rl
