#include "services/orchestrator/data/table.h"

#include <atomic>
#include <fstream>

#include "common/base/status.h"
#include "common/text/parse_row.h"
#include "gmock/gmock.h"
#include "services/orchestrator/data/files/data_limits.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

using testing::HasSubstr;

absl::Status Accept(int64_t, const Json&) { return absl::OkStatus(); }

v1::DataSpec At(const std::filesystem::path& path) {
  v1::DataSpec spec;
  spec.set_path(path);
  return spec;
}

// Three shards, each of several blocks.
constexpr int kRows = 30'000;
void WriteShards(const std::filesystem::path& folder) {
  for (int shard = 0, row = 0; shard < 3; ++shard) {
    std::ofstream file(folder / absl::StrCat(shard, ".jsonl"));
    for (int i = 0; i < kRows / 3; ++i)
      file << Json{{"n", row++}, {"x", std::string(99, 'x')}} << "\n";
  }
}

TEST(Table, ChecksEachRowOnceAndRowZeroFirst) {
  const ScratchFolder folder;
  WriteShards(folder.path());
  std::vector<std::atomic<int>> visits(kRows);
  const auto check = [&](int64_t number, const Json& row) {
    const bool in_turn = number == 0 || visits[0] == 1;
    ++visits.at(number);
    return in_turn && row["n"] == number ? absl::OkStatus() : BadInput("out of turn");
  };
  const auto table = Table::Open(At(folder.path()), "data", check).value();
  ASSERT_EQ(table->size(), kRows);
  for (int row = kRows - 1; row >= 0; --row) {
    ASSERT_EQ(visits[row], 1);
    ASSERT_EQ(table->Get(row).value()["n"], row);
  }
  EXPECT_THAT(table->Where(10'000), testing::EndsWith("/1.jsonl:1"));
}

TEST(Table, ReportsTheEarliestError) {
  const ScratchFolder folder;
  WriteShards(folder.path());
  for (int first = 1; first < 10'000; first += 499) {
    const auto check = [&](int64_t number, const Json&) {
      return number >= first ? BadInput("bad") : absl::OkStatus();
    };
    EXPECT_THAT(Table::Open(At(folder.path()), "data", check).status().message(),
                HasSubstr(absl::StrCat("/0.jsonl:", first + 1, ": bad")));
  }
}

TEST(Table, HasAFingerprintThatFollowsTheData) {
  const ScratchFolder folder;
  const auto fingerprint = [](const std::filesystem::path& path) {
    return Table::Open(At(path), "data", Accept).value()->fingerprint();
  };
  std::ofstream(folder.path() / "a.jsonl") << "{}";
  EXPECT_EQ(fingerprint(folder.path() / "a.jsonl"),  // from sha256sum
            "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a");
  WriteShards(folder.path());
  const std::string before = fingerprint(folder.path());
  EXPECT_EQ(fingerprint(folder.path()), before);
  std::ofstream(folder.path() / "1.jsonl", std::ios::app) << "{}";
  EXPECT_NE(fingerprint(folder.path()), before);
}

TEST(Unpacking, MayPassTheFreeAmountOnlyInProportionToTheFiles) {
  constexpr int64_t kGib = int64_t{1} << 30;
  EXPECT_TRUE(CheckUnpacking(1000, 2 * kGib, 1).ok());
  EXPECT_THAT(CheckUnpacking(1000, 2 * kGib + 1, 1).message(), HasSubstr("2 GiB and 200 times"));
  EXPECT_TRUE(CheckUnpacking(kGib, 200 * kGib, kGib).ok());
}

TEST(ParseRow, AgreesWithParseJson) {
  Json reused;
  for (const std::string value : {"0",
                                  "-0",
                                  "-0.0",
                                  "-7",
                                  "1.0",
                                  "1e2",
                                  "1e400",
                                  "18446744073709551615",
                                  "01",
                                  "NaN",
                                  "123456789012345678901234567890",
                                  R"("\ud83d\ude00\u0000")",
                                  R"("\ud83d")",
                                  "[1,]",
                                  "[[1], 2, 3]",
                                  "[{}]",
                                  "[]",
                                  "1} {",
                                  R"({"a": "x", "b": 1})",
                                  R"({"b": "", "a": 1})",
                                  R"({"b": 1, "b": 2})",
                                  R"({"b": {"x": 1}, "a": [true, null], "b": {"y": 2}})"}) {
    const std::string text = absl::StrCat(R"({"k": )", value, "}");
    const absl::StatusOr<Json> row = ParseRow(text), expected = ParseJson(text);
    ASSERT_EQ(row.status(), expected.status()) << text;
    EXPECT_EQ(DumpJson(row.value_or(nullptr)), DumpJson(expected.value_or(nullptr))) << text;
    ASSERT_EQ(ParseRowInto(text, reused), expected.status()) << text;
    EXPECT_TRUE(!expected.ok() || DumpJson(reused) == DumpJson(*expected)) << text;
  }
}

}  // namespace
}  // namespace hone
