#include "archive/pickle.h"

#include <gtest/gtest.h>

#include <cstring>

#include "runtime/protocol.h"

namespace rl {
namespace {

using namespace std::string_literals;

// Every storage holds the bytes 0 to 5, and there are no classes.
class SixBytes final : public PickleContext {
 public:
  Ref<Buffer> storage(const std::string& /*key*/, DType /*dtype*/) override {
    Ref<Buffer> buffer = Buffer::allocate(6);
    std::memcpy(buffer->data(), "\0\1\2\3\4\5", 6);
    return buffer;
  }
  Value type(const std::string& name) override { fail("no class {}", name); }
  void restore(const Value& /*instance*/, const Value& /*state*/) override { fail("no instances"); }
};

Value read(const std::string& body) {
  SixBytes context;
  return unpickle("\x80\2" + body + ".", context);
}

std::string refusal(const std::string& body) {
  try {
    return "accepted " + repr(read(body));
  } catch (const Error& error) {
    return error.message;
  }
}

std::string number(int32_t value) {
  std::string bytes = "J";
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

std::string text(const std::string& value) { return "X" + number(static_cast<int>(value.size())).substr(1) + value; }

std::string tensor(int offset, int size, int stride, const std::string& type = "Byte", int count = 6) {
  const std::string storage =
      "(" + text("storage") + "ctorch\n" + type + "Storage\n" + text("0") + text("cuda:0") + number(count) + "tQ";
  return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + number(offset) + number(size) + "\x85" + number(stride) +
         "\x85\x89}tR";
}

TEST(Pickle, ReadsPlainValues) {
  const std::string body =
      "(N\x88K\xff"s + number(-2) + "\x8a\2\0\x80"s + "G\x3f\xf8\0\0\0\0\0\0"s + "](K\1K\2e}" + text("a") + ")st";
  EXPECT_EQ(repr(read(body)), "(None, True, 255, -2, -32768, 1.5, [1, 2], {'a': ()})");
}

TEST(Pickle, KeepsIdentity) {
  const Value pair = read("]q\7h\7\x86");
  EXPECT_TRUE(pair.items()[0].is(pair.items()[1]));
}

TEST(Pickle, TensorsShareTheirStorage) {
  const Value pair = read(tensor(1, 3, 2) + tensor(0, 6, 1) + "\x86");
  const Tensor odd = pair.items()[0].as_tensor();
  EXPECT_EQ(&odd.storage(), &pair.items()[1].as_tensor().storage());
  EXPECT_EQ(odd.elements().back().to_int(), 5);
}

TEST(Pickle, BoolsBecomeZeroOrOne) { EXPECT_EQ(*read(tensor(5, 1, 1, "Bool")).as_tensor().data(), std::byte{1}); }

TEST(Pickle, RefusesByCause) {
  const std::pair<std::string, std::string> cases[] = {
      {tensor(2, 3, 2), "out of bounds"},
      {tensor(5, 3, -1), "impossible strides"},
      {tensor(-1, 0, 1), "impossible strides"},
      {tensor(0, -1, 1), "negative dimension"},
      {tensor(0, 1, 1, "Float"), "record holds 1"},
      {tensor(0, 1, 1) + tensor(0, 1, 1, "Char"), "both uint8 and int8"},
      {"cos\nsystem\n" + text("true") + "\x85R", "'os.system'"},
      {"]q\1h\1a", "cycle"},
      {"]q\1]q\2ah\2h\1a", "cycle"},
      {"N" + std::string(100000, '\x85'), "deep"},
      {"h\1", "not stored"},
      {"N(\x85", "lacks an operand"},
      {"Nt", "lacks a mark"},
      {"N)R", "calls a value"},
      {"X\xff\xff\xff\xff", "ends too soon"},
      {"\x8a\x09" + std::string(9, '\1'), "64 bits"},
      {"\x95", "opcode 0x95"},
  };
  for (const auto& [body, cause] : cases) {
    const std::string message = refusal(body);
    EXPECT_NE(message.find(cause), std::string::npos) << message;
  }
}

std::string wide(int64_t value) {
  std::string bytes = "\x8a\x08";
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

std::string view(int64_t offset, const Dims& sizes, const Dims& strides, const std::string& type, int64_t count) {
  std::string body = "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\n" + type + "Storage\n" +
                     text("0") + text("cpu") + wide(count) + "tQ" + wide(offset);
  for (const Dims& dims : {sizes, strides}) {
    body += "(";
    for (const int64_t dim : dims) body += wide(dim);
    body += "t";
  }
  return body + "\x89}tR";
}

// Exact, since no sum of these products overflows 128 bits once the sizes are within the limit.
bool stays_inside(int64_t offset, const Dims& sizes, const Dims& strides, int64_t count) {
  __int128 last = offset;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] < 0 || sizes[axis] > kMaxElements || strides[axis] < 0) return false;
    last += __int128{sizes[axis] - 1} * strides[axis];
  }
  return offset >= 0 && (sizes.contains(0) || last < count);
}

TEST(Pickle, NoViewLeavesItsStorage) {
  constexpr int64_t kEdges[] = {INT64_MIN, -1, 0, 1, 2, 6, int64_t{1} << 32, int64_t{1} << 62, INT64_MAX};
  int accepted = 0;
  for (const auto& [type, count] : {std::pair("Byte", 6), {"Short", 3}, {"ComplexFloat", 0}}) {
    for (const int64_t offset : kEdges) {
      for (const int64_t size : kEdges) {
        for (const int64_t stride : kEdges) {
          const Dims sizes{size, 2};
          const Dims strides{stride, stride};
          if (!refusal(view(offset, sizes, strides, type, count) + "N").starts_with("accepted")) continue;
          ++accepted;
          EXPECT_TRUE(stays_inside(offset, sizes, strides, count)) << type << offset << " " << size << " " << stride;
        }
      }
    }
  }
  EXPECT_GT(accepted, 50);
}

TEST(Pickle, HasLimits) {
  std::string doubled = "N";
  for (int i = 0; i < 100; ++i) doubled += "q\1h\1\x86";
  std::string repeated = "(" + text(std::string(1 << 20, 'a')) + "q\1";
  for (int i = 0; i < 2000; ++i) repeated += "h\1";
  const std::pair<std::string, std::string> cases[] = {
      {doubled, "more than 67108864 values"},
      {repeated + "t", "more than 67108864 values"},
      {std::string(1002, ']') + std::string(1001, 'a'), "more than 1000 deep"},
      {view(0, Dims(65, 1), Dims(65, 1), "Byte", 6), "65 dimensions"},
      {view(0, {1 << 25, 1 << 25}, {0, 0}, "Byte", 6), "too many elements"},
      {view(0, {1, 1}, {1}, "Byte", 6), "differ in length"},
      {view(0, {1}, {1}, "Byte", -1), "record holds 6"},
      {view(0, {1}, {1}, "Byte", INT64_MAX), "record holds 6"},
  };
  for (const auto& [body, cause] : cases) {
    const std::string message = refusal(body);
    EXPECT_NE(message.find(cause), std::string::npos) << message;
  }
  EXPECT_TRUE(read("N" + std::string(1000, '\x85')).is_tuple());
}

TEST(Pickle, EveryTruncationIsRefused) {
  const std::string whole = tensor(0, 6, 1);
  SixBytes context;
  for (size_t size = 0; size <= whole.size(); ++size) EXPECT_THROW(unpickle(whole.substr(0, size), context), Error);
}

}  // namespace
}  // namespace rl
