#pragma once

#include <string_view>
#include <utility>

#include "base/dtype.h"

namespace rl {

enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Float = 'G',
  Int4 = 'J',
  Int1 = 'K',
  Int2 = 'M',
  None = 'N',
  PersistentId = 'Q',
  Reduce = 'R',
  Text = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  Get1 = 'h',
  Get4 = 'j',
  Put1 = 'q',
  Put4 = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Protocol = 0x80,
  NewObject = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  True = 0x88,
  False = 0x89,
  Long = 0x8a,
};

inline constexpr std::pair<std::string_view, DType> kStorageTypes[] = {
    {"torch.ByteStorage", DType::UInt8},
    {"torch.CharStorage", DType::Int8},
    {"torch.ShortStorage", DType::Int16},
    {"torch.IntStorage", DType::Int32},
    {"torch.LongStorage", DType::Int64},
    {"torch.HalfStorage", DType::Float16},
    {"torch.FloatStorage", DType::Float32},
    {"torch.DoubleStorage", DType::Float64},
    {"torch.BoolStorage", DType::Bool},
    {"torch.BFloat16Storage", DType::BFloat16},
    {"torch.ComplexFloatStorage", DType::Complex64},
    {"torch.ComplexDoubleStorage", DType::Complex128},
    {"torch.QInt8Storage", DType::QInt8},
    {"torch.QUInt8Storage", DType::QUInt8},
    {"torch.QInt32Storage", DType::QInt32},
    {"torch.QUInt4x2Storage", DType::QUInt4x2},
};

}  // namespace rl
