// A real link and a real pool, over a loopback socket.
#include "common/service/grpc_worker_link.h"
#include "common/service/mailbox.h"
#include "common/service/server.h"
#include "gmock/gmock.h"
#include "services/orchestrator/workers/worker_service.h"

namespace hone {
namespace {

using testing::HasSubstr;

constexpr absl::Duration kWait = absl::Seconds(20);

TEST(Address, IsLoopbackOrRefused) {
  for (const char* text : {"127.0.0.1:0", "127.9.9.9:65535", "[::1]:80", "localhost:1"}) {
    EXPECT_EQ(ParseAddress(text, false).value().ToString(), text);
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.0.0.1.example:1"}) {
    EXPECT_THAT(ParseAddress(text, false).status().message(), HasSubstr("--insecure"));
    EXPECT_TRUE(ParseAddress(text, true).ok());
  }
  for (const char* text : {"", "80", ":80", "localhost:", "localhost:65536", "::1:80", "[]:1"}) {
    EXPECT_THAT(ParseAddress(text, true).status().message(), HasSubstr("HOST:PORT")) << text;
  }
}

class WorkerLinkTest : public testing::Test {
 protected:
  WorkerLinkTest() {
    pool_.Open([](int64_t) { return 1; });
  }
  ~WorkerLinkTest() override { pool_.Close(absl::OkStatus()); }

  void Enlist(v1::WorkerRole role) {
    const bool trains = role == v1::WORKER_ROLE_TRAINER;
    crew_.reset();
    crew_ = pool_.Enlist({.needs = {.trainer = trains, .servers = !trains},
                          .on_news = [this](WorkerNews news) { news_.Push(std::move(news)); }});
  }

  absl::StatusOr<std::unique_ptr<ConnectedLink>> Connect(v1::WorkerRole role) {
    v1::RegisterRequest request;
    request.set_role(role);
    request.set_name("w");
    request.set_address("127.0.0.1:1");
    return ConnectToOrchestrator(server_->address(), {}, request,
                                 [this](const absl::Status& status) { endings_.Push(status); });
  }

  std::unique_ptr<ConnectedLink> Join(v1::WorkerRole role = v1::WORKER_ROLE_ROLLOUT) {
    Enlist(role);
    auto link = Connect(role).value();
    EXPECT_EQ(news_.Pop(kWait).value().kind, WorkerNews::Kind::kJoined);
    EXPECT_TRUE(link->Receive(kWait).value().value().has_load_run());
    return link;
  }

  Metrics metrics_;
  Mailbox<WorkerNews> news_;
  Mailbox<absl::Status> endings_;
  Mailbox<std::vector<std::string>> names_;
  WorkerPool pool_{{.lease_seconds = 1, .on_names = [this](auto names) { names_.Push(names); }},
                   metrics_};
  std::unique_ptr<WorkerPool::Crew> crew_;
  std::shared_ptr<grpc::Service> service_ = MakeWorkerService(pool_);
  std::unique_ptr<ServiceServer> server_ =
      ServiceServer::Start({.listen = {"127.0.0.1"}, .metrics_listen = {"127.0.0.1"}}, metrics_,
                           {service_.get()})
          .value();
};

TEST_F(WorkerLinkTest, CarriesLargeMessagesInOrderAndEndsCleanly) {
  const auto link = Join();
  EXPECT_FALSE(link->Receive(absl::ZeroDuration()).value());
  for (int id = 0; id < 100; ++id) {
    v1::WorkerCommand command;
    command.mutable_start_group()->set_group_id(id);
    if (id == 3) command.mutable_start_group()->mutable_prompt_ids()->Resize(3'000'000, 100'000);
    crew_->Send(link->lease_epoch(), std::move(command));
  }
  for (int id = 0; id < 100; ++id) {
    ASSERT_EQ(link->Receive(kWait).value().value().start_group().group_id(), id);
  }
  v1::WorkerEvent event;
  event.mutable_group_finished()->add_trajectories()->mutable_logprobs()->Resize(3'000'000, -1);
  ASSERT_TRUE(link->Send({}, event).ok());
  EXPECT_EQ(news_.Pop(kWait).value().event.group_finished().trajectories(0).logprobs_size(),
            3'000'000);
  pool_.Close(absl::OkStatus());
  EXPECT_TRUE(absl::IsOutOfRange(link->Receive(kWait).status()));
  EXPECT_TRUE(absl::IsOutOfRange(link->Send({}, {})));
  EXPECT_TRUE(absl::IsOutOfRange(endings_.Pop(kWait).value()));
}

TEST_F(WorkerLinkTest, OnlyASilentWorkerLosesItsLease) {
  const auto link = Join();
  v1::RegisterRequest request;
  request.set_role(v1::WORKER_ROLE_ROLLOUT);
  request.set_name("silent");
  request.set_address("127.0.0.1:1");
  v1::HeartbeatRequest late;
  late.set_lease_epoch(pool_.Register(request).value().lease_epoch());
  for (const size_t count : {1, 2, 1}) EXPECT_EQ(names_.Pop(kWait).value().size(), count);
  EXPECT_FALSE(news_.Pop(absl::Milliseconds(500)));
  EXPECT_TRUE(absl::IsFailedPrecondition(pool_.Heartbeat(late)));
}

TEST_F(WorkerLinkTest, AFailureArrivesOnceAndFreesTheTrainersPlace) {
  const auto link = Join(v1::WORKER_ROLE_TRAINER);
  link->ReportFailure(absl::InvalidArgumentError(std::string(50'000, 'x')));
  const v1::WorkerFailure failure = news_.Pop(kWait).value().event.failure();
  EXPECT_TRUE(failure.bad_input());
  EXPECT_EQ(failure.message().size(), 50'000);
  const auto successor = Join(v1::WORKER_ROLE_TRAINER);
  EXPECT_GT(successor->lease_epoch(), link->lease_epoch());
  EXPECT_FALSE(news_.Pop(absl::ZeroDuration()));
}

TEST_F(WorkerLinkTest, ALostOrchestratorIsNamed) {
  const auto link = Join();
  server_->Shutdown(absl::ZeroDuration());
  EXPECT_THAT(link->Receive(kWait).status().message(),
              HasSubstr("lost the orchestrator at " + server_->address().ToString()));
}

}  // namespace
}  // namespace hone
