#include "services/orchestrator/journal/journal.h"

#include "gmock/gmock.h"
#include "services/orchestrator/journal/run_journal.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

using testing::HasSubstr;

// As the first release wrote it, in the middle of step 2.
constexpr const char* kFormat1 = R"sql(
  CREATE TABLE runs (id TEXT PRIMARY KEY, spec TEXT NOT NULL, state TEXT NOT NULL,
    cursor INTEGER NOT NULL);
  CREATE TABLE groups (run TEXT NOT NULL REFERENCES runs, id INTEGER NOT NULL, step INTEGER NOT NULL,
    row INTEGER NOT NULL, seed INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('issued', 'batched', 'trained', 'dropped')),
    reason TEXT CHECK ((reason IS NOT NULL) = (state = 'dropped')), PRIMARY KEY (run, id))
    WITHOUT ROWID;
  CREATE INDEX groups_by_step ON groups (run, step);
  CREATE TABLE batches (run TEXT NOT NULL REFERENCES runs, step INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('cut', 'trained')), trainer_epoch INTEGER,
    PRIMARY KEY (run, step)) WITHOUT ROWID;
  PRAGMA user_version = 1;
  INSERT INTO runs VALUES ('old', 'name: old', 'running', 2);
  INSERT INTO groups VALUES ('old', 1, 1, 7, -5, 'trained', NULL), ('old', 2, 2, 3, 9, 'issued', NULL);
  INSERT INTO batches VALUES ('old', 1, 'trained', 4);
)sql";

class JournalTest : public testing::Test {
 protected:
  void Prepare(const char* sql) {
    ASSERT_TRUE(Database::Open(folder_.path() / "journal.sqlite").value()->ExecuteScript(sql).ok());
  }

  ScratchFolder folder_;
};

TEST_F(JournalTest, Format1OpensWhole) {
  Prepare(kFormat1);
  const std::unique_ptr<Journal> journal = Journal::Open(folder_.path()).value();
  Database& database = journal->database();
  EXPECT_EQ(database.Number("PRAGMA user_version").value(), 2);
  EXPECT_EQ(database.Number("SELECT sum(row * seed) FROM groups").value(), 7 * -5 + 3 * 9);
  EXPECT_EQ(journal->ReserveEpochs(10).value(), 5);
  EXPECT_THAT(journal->Unfinished().value(), testing::IsEmpty());

  RunJournal run(database, "old");
  const JournalledRun read = run.Read().value().value();
  EXPECT_EQ(read.spec_yaml, "name: old");
  EXPECT_FALSE(read.origin);
  const RunOrigin origin = {{.step = 1, .cursor = 1, .next_group_id = 2}, /*has_checkpoint=*/true};
  ASSERT_TRUE(run.Begin({"name: old", origin, 1, origin.position}).ok());
  EXPECT_EQ(database.Number("SELECT id FROM groups WHERE state = 'trained'").value(), 1);
}

TEST_F(JournalTest, ALaterFormatIsRefused) {
  Prepare("PRAGMA user_version = 99");
  EXPECT_THAT(Journal::Open(folder_.path()).status().message(), HasSubstr("has format 99"));
}

TEST_F(JournalTest, OneOrchestratorHasItAtATimeAndNoEpochComesTwice) {
  for (const int64_t first : {1, 11}) {
    const std::unique_ptr<Journal> journal = Journal::Open(folder_.path()).value();
    EXPECT_EQ(journal->ReserveEpochs(10).value(), first);
    EXPECT_THAT(Journal::Open(folder_.path()).status().message(), HasSubstr("in use"));
  }
}

}  // namespace
}  // namespace hone
