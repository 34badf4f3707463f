// The Environments of the user's classes, tools and servers.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "services/orchestrator/rewards/code_hosts.h"
#include "services/orchestrator/rewards/environments.h"

namespace hone {

// An episode whose process dies through no fault of its own is played again in another, with the
// same seed and replies. It goes on if it gets the same answers.
class CodeEnvironments : public Environments {
 public:
  // Stop `hosts` before destroying this.
  explicit CodeEnvironments(const CodeHosts& hosts);

  void Reset(const v1::EnvironmentSpec& spec, int64_t episode, EpisodeStart start,
             Done done) override;
  void Step(int64_t episode, Json reply, Done done) override;
  void Truncate(int64_t episode, Done done) override;
  void Close(int64_t episode) override;

 private:
  struct Episode;
  using EpisodePtr = std::shared_ptr<Episode>;

  // With no reply, it is a truncation.
  void AddExchange(int64_t id, const Json* reply, Done done);
  // Exchange 0 is the reset. All but the last have been answered before.
  void Play(const EpisodePtr& episode, size_t exchange);
  void OnTurn(const EpisodePtr& episode, size_t exchange, Answer<v1::Turn> answer);
  void Lose(const EpisodePtr& episode, const v1::Failure& failure);
  void Deliver(const EpisodePtr& episode, absl::StatusOr<Observation> observation);
  static void SendClose(const EpisodePtr& episode);

  const CodeHosts& hosts_;
  const std::string id_prefix_;  // runs may share a server
  std::mutex mutex_;
  std::map<int64_t, EpisodePtr> episodes_;
};

}  // namespace hone
