// The product of a single row with a large packed matrix, which waits for memory. To many processors, that delivers a
// few long runs side by side faster than one. So a thread cuts its panels into runs, and takes one panel of each at a
// time. With four streams:
//
//   panels 0 to 11    go as    (0, 3, 6, 9), (1, 4, 7, 10), (2, 5, 8, 11)

#include "backends/cpu/kernels/expression.h"
#include "backends/cpu/kernels/generate.h"
#include "backends/cpu/kernels/lines.h"

namespace rl {
namespace {

class StreamGenerator {
 public:
  StreamGenerator(const Kernel& kernel, Nest& nest) : kernel_(kernel), nest_(nest), emitter_(kernel, nest) {}

  void run() {
    const Reg begin = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    const Reg end = nest_.add(Nest::Op::TaskEnd, DType::Int64, 1);
    const Reg apart = (end - begin + (streams_ - 1)) / streams_;
    const Reg results = nest_.scratch(size_of(dtype_) * streams_ * width_);
    const Reg pitch =
        emitter_.stride(TileForm::kRight, kColumns) * size_of(coding_.kind == Coding::Plain ? dtype_ : coding_.codes);
    nest_.loop(begin, begin + apart, nest_.constant(1), [&](Reg first) {
      // A run that has ended repeats the last panel.
      std::vector<Stream> streams(streams_);
      for (int i = 0; i < streams_; ++i) {
        streams[i].panel = emitter_.address(TileForm::kRight) + at_most(first + apart * i, end - 1) * pitch;
        for (int v = 0; v < vectors_; ++v) {
          streams[i].sums.push_back(nest_.variable(nest_.constant(0, dtype_, kernel_.lanes)));
        }
      }
      multiply(streams);
      for (int i = 0; i < streams_ * vectors_; ++i) {
        nest_.store(results, nest_.constant(i * kernel_.lanes), nest_.get(streams[i / vectors_].sums[i % vectors_]));
      }
      nest_.loop(zero_, nest_.constant(streams_), nest_.constant(1), [&](Reg stream) {
        const Reg panel = first + apart * stream;
        nest_.when(panel < end, [&] { finish(panel, results + stream * (size_of(dtype_) * width_)); });
      });
    });
  }

 private:
  static constexpr int kColumns = 0;
  static constexpr int kDepth = 1;

  struct Stream {
    Reg panel;
    std::vector<Reg> sums;
  };

  // Short lines go several at a time, so that each cache line is asked for once.
  void multiply(const std::vector<Stream>& streams) {
    const int64_t line_bytes = decoder_.line_bytes();
    const auto together = static_cast<int>(std::max<int64_t>(Kernel::kCacheLine / line_bytes, 1));
    // Plain lines take so few instructions that the processor runs far enough ahead by itself, if there are several.
    const bool prefetches = coding_.kind != Coding::Plain || streams_ == 1;
    const Reg rest = nest_.whole_steps(zero_, emitter_.extent(kDepth), together, [&](Reg first) {
      for (const Stream& stream : streams) {
        if (prefetches) {
          decoder_.prefetch(stream.panel + first * line_bytes + TileForm::kBytesAhead / streams_, together);
        }
        for (int step = 0; step < together; ++step) take_line(stream, first + step);
      }
    });
    if (together == 1) return;
    nest_.loop(rest, emitter_.extent(kDepth), nest_.constant(1), [&](Reg index) {
      for (const Stream& stream : streams) take_line(stream, index);
    });
  }

  void take_line(const Stream& stream, Reg index) {
    const Reg line = stream.panel + index * decoder_.line_bytes();
    const int64_t size = size_of(coding_.kind == Coding::Plain ? dtype_ : coding_.left);
    const Reg left = emitter_.address(TileForm::kLeft) + index * (coding_.span * size);
    if (coding_.kind == Coding::NibbleDots) {
      const auto at = [&](int access) {
        return emitter_.address(access) + index * emitter_.stride(access, kDepth) * size_of(dtype_);
      };
      const LineDecoder::RoundedRow row{left, at(TileForm::kScales), at(TileForm::kTotals)};
      decoder_.multiply_rounded({&row, 1}, line, stream.sums);
    } else if (coding_.decodes() && coding_.span > 1) {
      decoder_.multiply(left, line, stream.sums);
    } else {
      decoder_.multiply_step({&left, 1}, zero_, line, stream.sums);
    }
  }

  void finish(Reg panel, Reg sums) {
    const auto product = std::ranges::find(kernel_.terms, Prim::Contract, &Kernel::Term::prim) - kernel_.terms.begin();
    const ExpressionEmitter::Point corner = emitter_.moved(emitter_.origin(), kColumns, panel * width_);
    const Reg columns = at_most(emitter_.extent(kColumns) - panel * width_, nest_.constant(width_));
    nest_.vector_loop(zero_, columns, kernel_.lanes, [&](Reg column, Reg mask) {
      ExpressionEmitter::Point point = emitter_.moved(corner, kColumns, column);
      point.mask = mask;
      point.values[product] = nest_.load(dtype_, kernel_.lanes, sums, column);
      emitter_.store_all(point);
    });
  }

  const Kernel& kernel_;
  Nest& nest_;
  ExpressionEmitter emitter_;
  DType dtype_ = std::ranges::find(kernel_.terms, Prim::Contract, &Kernel::Term::prim)->dtype;
  Coding coding_ = kernel_.coding();
  int streams_ = kernel_.as<TileForm>().streams;
  int vectors_ = kernel_.tiling().vectors;
  int width_ = kernel_.panel_width();
  LineDecoder decoder_{nest_, coding_, dtype_, kernel_.lanes, vectors_};
  Reg zero_ = nest_.constant(0);
};

}  // namespace

void generate_streams(const Kernel& kernel, Nest& nest) { StreamGenerator(kernel, nest).run(); }

}  // namespace rl
