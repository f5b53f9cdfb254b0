#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <deque>
#include <thread>

#include "api/dlpack.h"
#include "rushlight/rushlight_c.h"

namespace {

namespace dlpack = rl::dlpack;

#define OK(call) ASSERT_EQ(call, RUSHLIGHT_OK) << rushlight_last_error()

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    OK(rushlight_compile(R"(
def forward(x):
    return x.mul_(2).t()
def describe(name: str, sizes: List[int]) -> Dict[str, Tuple[int, float, bool]]:
    return {name: (len(sizes), sum(sizes) / 2, True)}
def fails(n: int):
    return 1 // n
def missing(x):
    return torch.unheard_of(x)
)",
                         &module));
  }
  void TearDown() override {
    free_values();
    rushlight_module_free(module);
  }

  // A place for a new handle, which is `last()` afterwards.
  rushlight_value** fresh() { return &values_.emplace_back(); }
  rushlight_value*& last() { return values_.back(); }
  void free_values() {
    for (rushlight_value* value : std::exchange(values_, {})) rushlight_value_free(value);
  }

  std::string repr(const rushlight_value* value) {
    const char* text = "";
    EXPECT_EQ(rushlight_value_repr(value, fresh()), RUSHLIGHT_OK);
    EXPECT_EQ(rushlight_value_to_string(last(), &text, nullptr), RUSHLIGHT_OK);
    return text;
  }
  rushlight_status run(const char* method, rushlight_value* argument) {
    return rushlight_module_run(module, method, &argument, 1, fresh());
  }

  rushlight_module* module = nullptr;
  float data[6] = {1, 2, 3, 4, 5, 6};
  int64_t shape[2] = {2, 2};
  int releases = 0;

 private:
  std::deque<rushlight_value*> values_;
};

TEST_F(CApi, NestedValuesGoInAndOut) {
  OK(rushlight_int(7, fresh()));
  rushlight_value* const sizes[] = {last(), last(), last()};
  rushlight_value* arguments[2];
  OK(rushlight_string("a\0b", 3, fresh()));
  arguments[0] = last();
  OK(rushlight_list(sizes, 3, fresh()));
  arguments[1] = last();
  OK(rushlight_module_run(module, "describe", arguments, 2, fresh()));
  const rushlight_value* dict = last();
  EXPECT_EQ(rushlight_value_kind(dict), RUSHLIGHT_DICT);

  rushlight_value** key = fresh();
  OK(rushlight_value_entries(dict, key, fresh(), 1));
  const char* text = nullptr;
  size_t size = 0;
  OK(rushlight_value_to_string(*key, &text, &size));
  EXPECT_EQ(std::string(text, size), std::string("a\0b", 3));

  rushlight_value* items[3] = {};
  OK(rushlight_value_length(last(), &size));
  EXPECT_EQ(rushlight_value_items(last(), items, 2), RUSHLIGHT_MISUSE);
  OK(rushlight_value_items(last(), items, size));
  for (rushlight_value* item : items) *fresh() = item;
  int64_t count = 0;
  double half = 0;
  int32_t truth = 0;
  OK(rushlight_value_to_int(items[0], &count));
  OK(rushlight_value_to_float(items[1], &half));
  OK(rushlight_value_to_bool(items[2], &truth));
  EXPECT_EQ(std::tuple(count, half, truth), std::tuple(3, 10.5, 1));
}

TEST_F(CApi, MemoryIsReleasedWithItsLastView) {
  const auto count = [](void* counter) { ++*static_cast<int*>(counter); };
  rushlight_value* tensor = nullptr;
  EXPECT_EQ(rushlight_tensor_from_memory(data, 256 + 6, 2, shape, nullptr, count, &releases, &tensor),
            RUSHLIGHT_MISUSE);
  EXPECT_EQ(rushlight_tensor_from_memory(nullptr, 6, 2, shape, nullptr, count, &releases, &tensor), RUSHLIGHT_MISUSE);
  OK(rushlight_tensor_from_memory(data, RUSHLIGHT_DTYPE_FLOAT32, 2, shape, nullptr, count, &releases, &tensor));
  OK(run(nullptr, tensor));
  rushlight_value_free(tensor);
  rushlight_tensor_view view;
  OK(rushlight_tensor_get_view(last(), &view));
  EXPECT_EQ(std::tuple(view.data, view.rank, view.strides[1], data[3], releases), std::tuple(data, 2, 2, 8, 0));
  free_values();
  EXPECT_EQ(releases, 1);
}

TEST_F(CApi, DLPackGoesBothWaysWithNoCopy) {
  dlpack::Versioned given{.major = 1,
                          .minor = 0,
                          .context = &releases,
                          .release = [](dlpack::Versioned* self) { ++*static_cast<int*>(self->context); },
                          .flags = 0,
                          .array = {data, dlpack::kCpu, 0, 2, dlpack::kFloat, 32, 1, shape, nullptr, 8}};
  const auto take = [&] {
    return rushlight_tensor_from_dlpack(reinterpret_cast<DLManagedTensorVersioned*>(&given), fresh());
  };
  OK(take());
  OK(run(nullptr, last()));
  DLManagedTensor* legacy = nullptr;
  OK(rushlight_tensor_to_legacy_dlpack(last(), &legacy));
  OK(rushlight_tensor_from_legacy_dlpack(legacy, fresh()));
  DLManagedTensorVersioned* exported = nullptr;
  OK(rushlight_tensor_to_dlpack(last(), &exported));
  free_values();
  auto* result = reinterpret_cast<dlpack::Versioned*>(exported);
  EXPECT_EQ(std::tuple(result->major, result->array.data, result->array.strides[1]), std::tuple(1, data + 2, 2));
  EXPECT_EQ(std::tuple(data[1], data[2], releases), std::tuple(2, 6, 0));
  result->release(result);
  EXPECT_EQ(releases, 1);

  given.flags = dlpack::kReadOnly;
  OK(take());
  EXPECT_EQ(run(nullptr, last()), RUSHLIGHT_FAILED);
  EXPECT_EQ(data[2], 6);
  free_values();
  given.array.type_code = dlpack::kUInt;
  EXPECT_EQ(take(), RUSHLIGHT_MISUSE);
  EXPECT_EQ(releases, 2);
}

TEST_F(CApi, SavesAndLoadsWithExtraFiles) {
  const std::string path = testing::TempDir() + "rushlight_c_" + std::to_string(getpid()) + ".pt";
  OK(rushlight_string("notes", 5, fresh()));
  rushlight_value* const name = last();
  OK(rushlight_dict(&name, &name, 1, fresh()));
  rushlight_module* other = nullptr;
  OK(rushlight_compile("def forward(x): return x", &other));
  OK(rushlight_module_train(other, 1));
  OK(rushlight_module_save(other, path.c_str(), last()));
  rushlight_module_free(other);
  OK(rushlight_load(path.c_str(), &other, fresh()));
  std::remove(path.c_str());
  EXPECT_EQ(repr(last()), "{'notes': 'notes'}");
  OK(rushlight_module_attr(other, "training", fresh()));
  EXPECT_EQ(repr(last()), "True");
  rushlight_module_free(other);
}

TEST_F(CApi, StatusesTellFailuresApart) {
  OK(rushlight_int(0, fresh()));
  rushlight_value* const zero = last();
  EXPECT_EQ(run("fails", zero), RUSHLIGHT_FAILED);
  EXPECT_EQ(last(), nullptr);
  EXPECT_STREQ(rushlight_last_error_type(), "ZeroDivisionError");
  EXPECT_NE(std::string(rushlight_last_error()).find("1 // n"), std::string::npos);
  std::jthread([] { EXPECT_STREQ(rushlight_last_error(), ""); }).join();
  EXPECT_EQ(run("missing", zero), RUSHLIGHT_UNSUPPORTED);
  EXPECT_EQ(run("fails", nullptr), RUSHLIGHT_MISUSE);
  rushlight_tensor_view view;
  EXPECT_EQ(rushlight_tensor_get_view(zero, &view), RUSHLIGHT_MISUSE);
  EXPECT_EQ(rushlight_value_to_int(zero, nullptr), RUSHLIGHT_MISUSE);
  EXPECT_EQ(rushlight_load(nullptr, &module, nullptr), RUSHLIGHT_MISUSE);
  EXPECT_EQ(rushlight_load_from_memory("junk", 4, &module, nullptr), RUSHLIGHT_FAILED);
  EXPECT_EQ(rushlight_set_num_threads(-1), RUSHLIGHT_MISUSE);
}

}  // namespace
