#include "services/orchestrator/data/dataset.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>

#include "gmock/gmock.h"
#include "services/orchestrator/data/epoch_order.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

std::vector<int64_t> Epoch(int64_t epoch, int64_t rows, uint64_t seed) {
  std::vector<int64_t> order;
  for (int64_t i = 0; i < rows; ++i) order.push_back(ShuffledRow(epoch * rows + i, rows, seed));
  return order;
}

TEST(EpochOrder, VisitsEachRowOnce) {
  for (const int64_t rows : {1, 2, 3, 63, 64, 65, 257, 7473}) {
    std::vector<int64_t> all(rows);
    std::iota(all.begin(), all.end(), 0);
    std::vector<int64_t> order = Epoch(2, rows, 42);
    std::ranges::sort(order);
    EXPECT_EQ(order, all);
  }
}

TEST(EpochOrder, ChangesWithTheEpochAndTheSeedAndFavoursNoRow) {
  EXPECT_NE(Epoch(0, 50, 1), Epoch(1, 50, 1));
  EXPECT_NE(Epoch(0, 50, 1), Epoch(0, 50, 2));
  std::array<int, 5> first{};
  for (int epoch = 0; epoch < 5000; ++epoch) ++first.at(ShuffledRow(epoch * 5, 5, 7));
  for (const int count : first) EXPECT_NEAR(count, 1000, 120);
}

TEST(Dataset, OutlivesItsFileButNoticesAnEdit) {
  const ScratchFolder folder;
  std::ofstream(folder.path() / "tokenizer.json")
      << R"({"model": {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "a"}})";
  v1::DataSpec spec;
  spec.set_path(folder.path() / "rows.jsonl");
  std::ofstream(spec.path()) << "{\"prompt\": \"b\"}\n{\"prompt\": \"b\"}\n";
  const PromptOptions options{
      .tokenizer = Tokenizer::Load(folder.path()).value(), .seq_len = 8, .vocab = 2};
  const auto dataset = Dataset::Open(spec, "data", options, *Rewards::Create({}, "")).value();

  std::ofstream(spec.path()) << "{\"prompt\": \"b\"}\n{\"prompt\": \"a\"}\n";
  std::filesystem::remove(spec.path());
  EXPECT_THAT(dataset->Get(0).value().token_ids, testing::ElementsAre(1));
  EXPECT_THAT(dataset->Get(1).status().message(), testing::HasSubstr("jsonl:2: the file changed"));
}

TEST(Dataset, TokenizesARowOnlyWhenAsked) {
  const ScratchFolder folder;
  std::ofstream(folder.path() / "tokenizer.json")
      << R"({"model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "absent"}})";
  v1::DataSpec spec;
  spec.set_path(folder.path() / "rows.jsonl");
  std::ofstream(spec.path()) << "{\"prompt\": \"b\"}\n";
  const PromptOptions options{
      .tokenizer = Tokenizer::Load(folder.path()).value(), .seq_len = 8, .vocab = 1};
  const auto dataset = Dataset::Open(spec, "data", options, *Rewards::Create({}, "")).value();
  EXPECT_THAT(dataset->Get(0).status().message(), testing::HasSubstr("cannot tokenize"));
}

}  // namespace
}  // namespace hone
