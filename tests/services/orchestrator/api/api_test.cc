// What real processes cannot show quickly. The Python tests beside this have the rest.
#include <fstream>
#include <future>
#include <random>
#include <set>

#include "common/api/sha256.h"
#include "common/api/stall_alarm.h"
#include "common/artifacts/trace.h"
#include "common/spec/text_roles.h"
#include "gtest/gtest.h"
#include "services/orchestrator/api/run_feed.h"
#include "services/orchestrator/api/submission.h"
#include "services/orchestrator/api/uploads.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

void ExpectRoles(const google::protobuf::Descriptor& message, int& texts) {
  for (int i = 0; i < message.field_count(); ++i) {
    const Field& field = *message.field(i);
    if (field.is_map() || field.cpp_type() == Field::CPPTYPE_STRING) {
      ++texts;
      EXPECT_NE(RoleOf(field), TextRole::kUnknown)
          << field.full_name() << " needs a role in common/spec/text_roles.cc";
    } else if (field.message_type() != nullptr) {
      ExpectRoles(*field.message_type(), texts);
    }
  }
}

TEST(Trust, EveryTextOfASpecHasARole) {
  int texts = 0;
  ExpectRoles(*v1::RunSpec::descriptor(), texts);
  EXPECT_GT(texts, 50);
  EXPECT_EQ(RoleOf(*v1::Run::descriptor()->FindFieldByName("name")), TextRole::kUnknown);
}

TEST(Trust, AStoredSpecMayWriteOnlyInItsRunFolder) {
  v1::RunSpec spec;
  spec.mutable_model()->set_name("org/model");
  spec.set_output_dir("/state/runs/a");
  spec.mutable_ckpt()->set_output_dir("/state/runs/a/saved");
  EXPECT_TRUE(CheckConfined(spec, {}).ok());
  spec.mutable_ckpt()->set_output_dir("/state/runs/a/../ab");
  EXPECT_TRUE(absl::IsInvalidArgument(CheckConfined(spec, {})));
}

TEST(Trust, AFieldOfALaterVersionIsRefused) {
  v1::SubmitRunRequest request;
  ASSERT_TRUE(request.mutable_spec()->mutable_optim()->ParseFromString("\xf8\x07\x01"));
  EXPECT_EQ(SubmittedSpec(request, {}).status().message(),
            "optim has a setting that this version of hone does not know");
}

// A run's revisions in order, with its trace.
std::vector<v1::Run> Play(int steps, std::mt19937& random, const std::filesystem::path& path) {
  TraceWriter trace = *TraceWriter::Start(path, {}, {}, std::nullopt);
  std::vector<v1::Run> revisions(1);
  for (int step = 0; step <= steps; ++step) {
    v1::Run run = revisions.back();
    if (step > 0) {
      run.mutable_last_step()->set_step(step);
      run.mutable_last_step()->set_loss(1.0 / step);
      EXPECT_TRUE(trace.Step(run.last_step()).ok());
      revisions.push_back(run);
    }
    if (random() % 2 == 0) continue;
    run.mutable_last_evaluation()->set_step(step);
    EXPECT_TRUE(trace.Eval(run.last_evaluation()).ok());
    revisions.push_back(run);
  }
  revisions.emplace_back(v1::Run(revisions.back())).mutable_end_time();
  return revisions;
}

TEST(RunFeed, AWatcherThatMissesRevisionsGetsEveryStepAndEvaluation) {
  const ScratchFolder folder;
  const std::filesystem::path trace = folder.path() / "trace";
  std::mt19937 random(0);
  for (int trial = 0; trial < 100; ++trial) {
    const int steps = random() % 12;
    const int after = random() % (steps + 1);
    const std::vector<v1::Run> revisions = Play(steps, random, trace);
    int64_t step = after;
    int ends = 0;
    std::set<int64_t> expected, evaluated;
    const auto note = [&](const v1::Run& run, std::set<int64_t>& into) {
      const int64_t at = run.last_evaluation().step();
      if (run.has_last_evaluation() && at >= after) into.insert(at);
    };
    const auto send = [&](const v1::Run& run) {
      if (step > after || run.last_step().step() > step) {
        EXPECT_TRUE(run.last_step().step() == step || run.last_step().step() == ++step);
        EXPECT_EQ(run.last_step().loss(), 1.0 / step);
      }
      note(run, evaluated);
      ends += run.has_end_time();
      return absl::OkStatus();
    };
    RunFeed feed(trace, after);
    for (const v1::Run& run : revisions) {
      note(run, expected);
      if (run.has_end_time() || random() % 3 == 0) {
        ASSERT_TRUE(feed.CatchUp(run, send).ok());
      }
      // As while it recovers.
      if (!run.has_end_time() && random() % 8 == 0) {
        ASSERT_TRUE(feed.CatchUp(revisions.front(), send).ok());
      }
    }
    EXPECT_EQ(step, steps);
    EXPECT_EQ(evaluated, expected);
    EXPECT_EQ(ends, 1);
  }
}

absl::Status Send(Uploads& uploads, const std::string& data) {
  const auto read = [&](v1::UploadDataRequest& message) {
    message.set_file_name("rows.csv");
    message.set_data(data);
    message.set_sha256(Sha256Sum::Of(data));
    return true;
  };
  return uploads.Receive(read).status();
}

TEST(Uploads, TheLimitsCountEarlierUploadsUntilTheyAreRemoved) {
  const ScratchFolder folder;
  const UploadLimits limits = {.file_bytes = 500'000, .total_bytes = 1'000'000};
  const std::string a(400'000, 'a'), b(400'000, 'b'), c(400'000, 'c');
  Uploads first(folder.path(), limits);
  EXPECT_TRUE(absl::IsInvalidArgument(Send(first, a + b)));
  EXPECT_TRUE(Send(first, a).ok());
  EXPECT_TRUE(Send(first, b).ok());
  std::ofstream(folder.path() / ".partial" / "left by a crash") << c;
  Uploads restarted(folder.path(), limits);
  EXPECT_TRUE(absl::IsResourceExhausted(Send(restarted, c)));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path() / ".partial"));
  std::filesystem::remove_all(folder.path() / Sha256Sum::Of(a));
  EXPECT_TRUE(Send(restarted, c).ok());
}

TEST(StallAlarm, RingsOnlyWhenItIsNotReset) {
  std::promise<void> stalled;
  const StallAlarm idle([&] { stalled.set_value(); }, std::chrono::milliseconds(400));
  StallAlarm busy([] { ADD_FAILURE(); }, std::chrono::milliseconds(300));
  busy.Reset(1000);
  EXPECT_EQ(stalled.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
}

}  // namespace
}  // namespace hone
