#include "services/orchestrator/rewards/group_scoring.h"

#include <cmath>
#include <mutex>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

// A server in another language may break these rules.
void CheckResponse(size_t count, v1::ScoreResponse& response) {
  if (!response.has_failure() && response.scores_size() != count) {
    response.mutable_failure()->set_kind("length");
    response.mutable_failure()->set_message(absl::StrCat("it returned ", response.scores_size(),
                                                         " scores for ", count, " completions"));
  }
  for (v1::CompletionScore& score : *response.mutable_scores()) {
    if (std::isinf(score.value())) score.mutable_failure()->set_message("it returned infinity");
  }
}

class Scoring : public std::enable_shared_from_this<Scoring> {
 public:
  using Done = std::function<void(absl::StatusOr<GroupScores>)>;
  enum class Round { kWhole, kSingles, kSurvivors };

  Scoring(CodeHost& host, bool concurrent, v1::ScoreRequest request, Done done)
      : host_(host), concurrent_(concurrent), request_(std::move(request)), done_(std::move(done)) {
    completions_.Swap(request_.mutable_completions());
    result_.scores.resize(completions_.size());
  }

  // One call for each part. Those of a round may end on several threads.
  void Begin(Round round, const std::vector<std::vector<int>>& parts) {
    round_ = round;
    unanswered_ = parts.size();
    for (const std::vector<int>& part : parts) {
      v1::ScoreRequest request = request_;
      for (const int index : part) *request.add_completions() = completions_[index];
      host_.Call<v1::ScoreResponse>("Score", std::move(request),
                                    {.concurrent = concurrent_, .urgent = round != Round::kWhole},
                                    [self = shared_from_this(), part](auto answer) {
                                      if (self->Record(part, std::move(answer))) self->EndRound();
                                    });
    }
  }

 private:
  // True for the round's last answer.
  bool Record(const std::vector<int>& part, absl::StatusOr<Answer<v1::ScoreResponse>> answer) {
    const std::lock_guard lock(mutex_);
    status_.Update(answer.status());
    if (!answer.ok()) return --unanswered_ == 0;
    v1::ScoreResponse& response = answer->response;
    CheckResponse(part.size(), response);
    call_failed_ = response.has_failure();
    for (size_t i = 0; i < part.size(); ++i) {
      v1::CompletionScore& score = result_.scores[part[i]];
      if (call_failed_) {
        score.Clear();
        *score.mutable_failure() = response.failure();
      } else {
        score = std::move(*response.mutable_scores(static_cast<int>(i)));
      }
      if (score.has_failure() && (i == 0 || !call_failed_))
        result_.failures.push_back(score.failure());
    }
    return --unanswered_ == 0;
  }

  void EndRound() {
    if (!status_.ok()) return done_(status_);
    std::vector<std::vector<int>> singles;
    std::vector<int> survivors;
    for (int i = 0; i < completions_.size(); ++i) {
      singles.push_back({i});
      if (!result_.scores[i].has_failure()) survivors.push_back(i);
    }
    if (round_ == Round::kWhole && call_failed_ && singles.size() > 1)
      return Begin(Round::kSingles, singles);
    if (round_ == Round::kSingles && survivors.size() > 1)
      return Begin(Round::kSurvivors, {survivors});
    done_(std::move(result_));
  }

  CodeHost& host_;
  const bool concurrent_;
  v1::ScoreRequest request_;  // with no completions
  google::protobuf::RepeatedPtrField<v1::CompletionToScore> completions_;
  const Done done_;

  std::mutex mutex_;
  Round round_ = Round::kWhole;
  size_t unanswered_ = 0;
  bool call_failed_ = false;
  absl::Status status_;
  GroupScores result_;
};

}  // namespace

void ScoreGroup(CodeHost& host, bool concurrent, v1::ScoreRequest request,
                std::function<void(absl::StatusOr<GroupScores>)> done) {
  std::vector<int> all(request.completions_size());
  std::iota(all.begin(), all.end(), 0);
  std::make_shared<Scoring>(host, concurrent, std::move(request), std::move(done))
      ->Begin(Scoring::Round::kWhole, {all});
}

}  // namespace hone
