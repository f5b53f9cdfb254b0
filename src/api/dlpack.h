#pragma once

#include <cstdint>

// The part of DLPack's binary interface, major version 1, that we use. Distributions' headers predate it.
namespace rl::dlpack {

inline constexpr int32_t kCpu = 1;
inline constexpr int32_t kCuda = 2;
inline constexpr uint64_t kReadOnly = 1;
enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kComplex = 5, kBool = 6 };

struct Array {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct Managed {
  Array array;
  void* context;
  void (*release)(Managed*);
};

struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*release)(Versioned*);
  uint64_t flags;
  Array array;
};

}  // namespace rl::dlpack
