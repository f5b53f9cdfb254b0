#include <gtest/gtest.h>

#include <random>

#include "graph/index_map.h"
#include "plan/memory.h"

namespace rl {
namespace {

std::vector<int64_t> positions_of(const Dims& shape, const IndexMap& map) {
  std::vector<int64_t> positions;
  for_each_position(shape, map, [&](int64_t position) { positions.push_back(position); });
  return positions;
}

TEST(IndexMap, ComposesOnlyWhereTheResultIsRight) {
  std::mt19937 dice(1);
  const auto roll = [&](int low, int high) { return std::uniform_int_distribution(low, high)(dice); };
  int composed = 0;
  for (int trial = 0; trial < 100000; ++trial) {
    const Dims shape{roll(1, 4), roll(1, 4), roll(1, 4)};
    const IndexMap inner{{roll(-3, 12), roll(-3, 4), roll(-1, 2)}, roll(0, 5)};
    const Dims domain{roll(1, 4), roll(1, 3)};
    const IndexMap outer{{roll(-6, 12), roll(-2, 4)}, roll(0, 20)};
    const auto [low, high] = reach_of(domain, outer);
    if (low < 0 || high >= product(shape)) continue;
    const std::optional<IndexMap> both = compose(domain, outer, shape, inner).map;
    if (!both) continue;
    ++composed;
    const std::vector<int64_t> onward = positions_of(shape, inner);
    std::vector<int64_t> expected = positions_of(domain, outer);
    for (int64_t& position : expected) position = onward[position];
    ASSERT_EQ(positions_of(domain, *both), expected);
  }
  EXPECT_GT(composed, 1000);
}

TEST(IndexMap, SuggestsTheCutThatLetsAFlattenedTransposeCompose) {
  const Composition composition = compose({12}, {{1}}, {3, 4}, {{1, 3}});
  EXPECT_FALSE(composition.map);
  ASSERT_TRUE(composition.hint);
  EXPECT_EQ(composition.hint->inner, 4);
}

TEST(Memory, LiveTemporariesNeverOverlap) {
  std::mt19937 dice(2);
  std::vector<Lifetime> lifetimes;
  for (int step = 0; step < 300; ++step) {
    lifetimes.push_back({static_cast<int64_t>(1 + dice() % 5000), step, step + static_cast<int>(dice() % 9)});
  }
  const std::vector<Lifetime> donors{{9000, 0, 40}, {3000, 0, 200}};
  const Arena arena = plan_memory(lifetimes, donors);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const auto [donor, offset] = arena.places[i];
    const int64_t end = offset + lifetimes[i].bytes;
    ASSERT_LE(end, donor < 0 ? arena.bytes : donors[donor].bytes);
    ASSERT_TRUE(donor < 0 || donors[donor].last < lifetimes[i].first);
    for (size_t j = i + 1; j < lifetimes.size() && lifetimes[j].first <= lifetimes[i].last; ++j) {
      const Arena::Place other = arena.places[j];
      ASSERT_TRUE(other.donor != donor || end <= other.offset || other.offset + lifetimes[j].bytes <= offset);
    }
  }
  EXPECT_GT(std::ranges::count(arena.places, 0, &Arena::Place::donor), 0);
  EXPECT_LT(arena.bytes, 12 * 5000);
}

}  // namespace
}  // namespace rl
