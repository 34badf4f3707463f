#include "services/orchestrator/journal/run_journal.h"

#include "common/artifacts/trace.h"
#include "common/base/status.h"

namespace hone {

using Row = Database::Row;

absl::StatusOr<std::optional<JournalledRun>> RunJournal::Read() {
  std::optional<JournalledRun> run;
  HONE_RETURN_IF_ERROR(
      database_.Select("SELECT spec, cancelled, recoveries, published FROM runs WHERE id = ?1",
                       {id_}, [&](const Row& row) {
                         run = {.spec_yaml = row.Bytes(0),
                                .cancelled = row.Number(1) != 0,
                                .recoveries = row.Number(2)};
                         v1::Run published;
                         if (published.ParseFromString(row.Bytes(3)) && published.has_end_time())
                           run->ended = std::move(published);
                       }));
  if (!run) return run;
  HONE_RETURN_IF_ERROR(database_.Select(
      "SELECT step, cursor, next_group_id, schedule_origin, data_origin, has_checkpoint, "
      "skips_optimizer, rebatched FROM origins WHERE run = ?1",
      {id_}, [&](const Row& row) {
        run->origin = {{row.Number(0), row.Number(1), row.Number(2), row.Number(3), row.Number(4)},
                       row.Number(5) != 0,
                       row.Number(6) != 0,
                       row.Number(7) != 0};
      }));
  return run;
}

absl::StatusOr<std::vector<KeptBatch>> RunJournal::KeptAfter(const RunPosition& position) {
  std::vector<KeptBatch> kept;
  HONE_RETURN_IF_ERROR(
      database_.Select("SELECT step, cursor, next_group_id, crc32c, summary FROM kept_batches "
                       "WHERE run = ?1 AND step > ?2 ORDER BY step",
                       {id_, position.step}, [&](const Row& row) {
                         KeptBatch batch = {row.Number(0), row.Number(1), row.Number(2),
                                            static_cast<uint32_t>(row.Number(3))};
                         if (batch.step == position.step + std::ssize(kept) + 1 &&
                             batch.summary.ParseFromString(row.Bytes(4))) {
                           kept.push_back(std::move(batch));
                         }
                       }));
  return kept;
}

absl::StatusOr<Splits> RunJournal::ReadSplits() {
  Splits splits;
  HONE_RETURN_IF_ERROR(
      database_.Select("SELECT step, micro_batch_tokens FROM splits WHERE run = ?1", {id_},
                       [&](const Row& row) { splits[row.Number(0)] = row.Number(1); }));
  return splits;
}

absl::Status RunJournal::SetOrigin(const RunOrigin& origin) {
  const RunPosition& at = origin.position;
  HONE_RETURN_IF_ERROR(
      database_.Execute("REPLACE INTO origins VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
                        {id_, at.step, at.cursor, at.next_group_id, at.schedule_origin,
                         at.data_origin, int64_t{origin.has_checkpoint},
                         int64_t{origin.skips_optimizer}, int64_t{origin.rebatched}}));
  HONE_RETURN_IF_ERROR(database_.Execute("DELETE FROM kept_batches WHERE run = ?1", {id_}));
  HONE_RETURN_IF_ERROR(database_.Execute("DELETE FROM splits WHERE run = ?1", {id_}));
  return database_.Execute("DELETE FROM groups WHERE run = ?1 AND step > ?2", {id_, at.step});
}

absl::Status RunJournal::Begin(const Start& start) {
  return database_.TransactDurably([&] {
    HONE_RETURN_IF_ERROR(database_.Execute(
        "INSERT INTO runs (id, spec, state, cursor) VALUES (?1, ?2, 'running', ?3) "
        "ON CONFLICT (id) DO UPDATE SET spec = ?2, state = 'running', cursor = ?3, "
        "recoveries = recoveries + ?4, published = iif(number IS NULL, NULL, published)",
        {id_, start.spec_yaml, start.frontier.cursor, int64_t{start.recovers && !start.origin}}));
    if (start.origin) HONE_RETURN_IF_ERROR(SetOrigin(*start.origin));
    if (!start.recovers) {
      HONE_RETURN_IF_ERROR(database_.Execute("UPDATE runs SET cancelled = 0 WHERE id = ?1", {id_}));
      HONE_RETURN_IF_ERROR(database_.Execute("DELETE FROM crashes WHERE run = ?1", {id_}));
    }
    // Later groups keep their rows, so that one which is never issued again still has a fate.
    for (const char* sql :
         {"UPDATE groups INDEXED BY groups_by_step SET state = 'dropped', reason = 'rewound' "
          "WHERE run = ?1 AND step > ?2",
          "DELETE FROM batches WHERE run = ?1 AND step > ?2",
          "DELETE FROM kept_batches WHERE run = ?1 AND step > ?2"}) {
      HONE_RETURN_IF_ERROR(database_.Execute(sql, {id_, start.frontier.step}));
    }
    // What the checkpoint lacks is not in any weights until it has been replayed.
    HONE_RETURN_IF_ERROR(
        database_.Execute("UPDATE batches SET state = 'cut' WHERE run = ?1 AND step > ?2",
                          {id_, start.checkpoint_step}));
    return database_.Execute(
        "UPDATE groups INDEXED BY groups_by_step SET state = 'batched' "
        "WHERE run = ?1 AND step > ?2 AND state = 'trained'",
        {id_, start.checkpoint_step});
  });
}

absl::Status RunJournal::GroupsIssued(int64_t step, std::span<const Group> groups, int64_t cursor) {
  return database_.Transact([&] {
    for (const Group& group : groups) {
      HONE_RETURN_IF_ERROR(database_.Execute(
          "REPLACE INTO groups VALUES (?1, ?2, ?3, ?4, ?5, 'issued', NULL)",
          {id_, group.id, step, group.task.row, static_cast<int64_t>(group.seed)}));
    }
    return database_.Execute("UPDATE runs SET cursor = ?2 WHERE id = ?1", {id_, cursor});
  });
}

absl::Status RunJournal::BatchCut(int64_t step, std::span<const Group> groups) {
  return database_.Transact([&] {
    for (const Group& group : groups) {
      HONE_RETURN_IF_ERROR(database_.Execute(
          "UPDATE groups SET state = iif(?3 = '', 'batched', 'dropped'), reason = nullif(?3, '') "
          "WHERE run = ?1 AND id = ?2",
          {id_, group.id, group.drop_reason}));
    }
    return database_.Execute("INSERT INTO batches VALUES (?1, ?2, 'cut', NULL)", {id_, step});
  });
}

absl::Status RunJournal::BatchKept(const KeptBatch& batch) {
  const std::string summary = batch.summary.SerializeAsString();
  return database_.Execute("INSERT INTO kept_batches VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                           {id_, batch.step, batch.cursor, batch.next_group_id,
                            int64_t{batch.crc32c}, Database::Blob{summary}});
}

absl::Status RunJournal::ForgetBatchesThrough(int64_t step) {
  return database_.Execute("DELETE FROM kept_batches WHERE run = ?1 AND step <= ?2", {id_, step});
}

absl::Status RunJournal::BatchTrained(const v1::WeightVersion& version, int64_t micro_batch_tokens,
                                      bool is_new) {
  return database_.Transact([&] {
    HONE_RETURN_IF_ERROR(database_.Execute(
        "UPDATE batches SET state = 'trained', trainer_epoch = ?3 WHERE run = ?1 AND step = ?2",
        {id_, version.step(), version.epoch()}));
    if (micro_batch_tokens > 0) HONE_RETURN_IF_ERROR(NoteSplit(version.step(), micro_batch_tokens));
    if (is_new)
      HONE_RETURN_IF_ERROR(database_.Execute("DELETE FROM crashes WHERE run = ?1", {id_}));
    // Left to itself, SQLite would scan all of the run's groups by the primary key.
    return database_.Execute(
        "UPDATE groups INDEXED BY groups_by_step SET state = 'trained' "
        "WHERE run = ?1 AND step = ?2 AND state = 'batched'",
        {id_, version.step()});
  });
}

absl::Status RunJournal::NoteSplit(int64_t step, int64_t micro_batch_tokens) {
  return database_.Execute("REPLACE INTO splits VALUES (?1, ?2, ?3)",
                           {id_, step, micro_batch_tokens});
}

absl::StatusOr<Crashes> RunJournal::NoteCrash(int64_t step) {
  Crashes crashes;
  HONE_RETURN_IF_ERROR(database_.Transact([&] {
    HONE_RETURN_IF_ERROR(database_.Execute(
        "INSERT INTO crashes VALUES (?1, ?2, 1) ON CONFLICT DO UPDATE SET count = count + 1",
        {id_, step}));
    return database_.Select(
        "SELECT sum(count * (step = ?2)), sum(count) FROM crashes WHERE run = ?1", {id_, step},
        [&](const Row& row) { crashes = {row.Number(0), row.Number(1)}; });
  }));
  return crashes;
}

absl::Status RunJournal::NoteCancel() {
  return database_.TransactDurably(
      [&] { return database_.Execute("UPDATE runs SET cancelled = 1 WHERE id = ?1", {id_}); });
}

absl::Status RunJournal::End(const v1::Run& run) {
  const std::string state = StateWord(run.state());
  const std::string published = run.SerializeAsString();
  const int64_t last_step = run.last_step().step();
  return database_.TransactDurably([&] {
    // Steps that are in the trace and await their replay stay, for a resume.
    HONE_RETURN_IF_ERROR(
        database_.Execute("UPDATE groups INDEXED BY groups_by_step SET state = 'dropped', "
                          "reason = ?3 WHERE run = ?1 AND step > ?2 AND state != 'dropped'",
                          {id_, last_step, state}));
    HONE_RETURN_IF_ERROR(database_.Execute("DELETE FROM kept_batches WHERE run = ?1 AND step > ?2",
                                           {id_, last_step}));
    return database_.Execute("UPDATE runs SET state = ?2, published = ?3 WHERE id = ?1",
                             {id_, state, Database::Blob{published}});
  });
}

}  // namespace hone
