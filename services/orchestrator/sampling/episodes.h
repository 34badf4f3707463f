// Plays the episodes of one group: passes each reply to the environment, and its answer back.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "common/text/reply_parser.h"
#include "services/orchestrator/data/turns.h"
#include "services/orchestrator/sampling/group.h"
#include "services/orchestrator/sampling/links.h"

namespace hone {

// What all groups' episodes share.
struct Stage {
  Stage(const Links& links, const PromptOptions& options)
      : links(links),
        tokenizer(*options.tokenizer),
        turns(options),
        parser(ReplyParser::For(tokenizer)) {}

  const Links& links;
  const Tokenizer& tokenizer;
  Turns turns;
  ReplyParser parser;
};

// Make it with make_shared. Answers that come after it is gone are dropped.
class Episodes : public std::enable_shared_from_this<Episodes> {
 public:
  struct Hooks {
    std::function<int64_t()> new_group_id;  // for the server, whose turns then come to OnTurn
    // An episode is lost to what its environment said, such as a role that the template refuses.
    std::function<absl::Status(const absl::Status&)> on_unusable;
    std::function<absl::Status(std::vector<Sample>)> on_done;
  };

  // The first three must outlive it.
  Episodes(Stage& stage, const Group& group, const Sampling& sampling, int64_t server, Hooks hooks);
  Episodes(const Episodes&) = delete;
  ~Episodes();

  void Start();
  absl::Status OnTurn(const v1::TurnFinished& turn);

 private:
  struct Episode {
    int64_t id = 0;
    uint64_t seed = 0;
    Sample sample;
    Json history;
    Json tools;
    // Its sequence on the server, or group 0 while it has none.
    int64_t server_group = 0;
    int32_t sequence = 0;
    bool sampling = false;
    bool over = false;

    Transcript& transcript() { return *sample.transcript; }
    Branch& branch() { return transcript().branches.back(); }
    size_t length() { return branch().prompt.size() + branch().token_ids.size(); }
  };
  using Handler = absl::Status (Episodes::*)(Episode&, Observation);

  Environments::Done Resume(Episode& episode, Handler handler);
  absl::Status OnReset(Episode& episode, Observation observation);
  absl::Status OpenAll();
  absl::Status OnStep(Episode& episode, Observation observation);
  absl::Status Extend(Episode& episode, const Bridge& bridge);
  absl::Status Fork(Episode& episode);
  void StartOnServer(const std::vector<Episode*>& episodes, const RenderedPrompt& prompt);
  void LeaveServer(Episode& episode);
  absl::Status RunOutOfRoom(Episode& episode);
  absl::Status OnTruncated(Episode& episode, Observation observation);
  absl::Status Truncate(Episode& episode);
  absl::Status Lose(Episode& episode, const absl::Status& why);
  absl::Status End(Episode& episode);

  Stage& stage_;
  const Group& group_;
  const Sampling& sampling_;
  const v1::EnvironmentSpec& environment_;
  const int64_t server_;
  const Hooks hooks_;
  std::vector<Episode> episodes_;
  int64_t resets_awaited_ = 0;
};

}  // namespace hone
