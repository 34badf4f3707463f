#include "services/orchestrator/rewards/reward.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "re2/re2.h"
#include "services/orchestrator/rewards/final_answer.h"
#include "services/orchestrator/rewards/quantity.h"

namespace hone {
namespace {

absl::Status RequireAnswer(const Reference& reference) {
  if (reference.answer) return absl::OkStatus();
  return BadInput("needs an answer, but the `answer` column is missing or null; ",
                  DescribeColumns(reference.columns), "; name the column in data.answer_column");
}

class ExactReward : public Reward {
 public:
  absl::Status Check(const Reference& reference) const override { return RequireAnswer(reference); }

  absl::StatusOr<double> Evaluate(std::string_view completion, const Reference& reference,
                                  uint64_t) const override {
    const std::string_view given = absl::StripAsciiWhitespace(completion);
    const std::string_view wanted = absl::StripAsciiWhitespace(*reference.answer);
    return given == wanted || (reference.answer_is_number && SameNumeral(given, wanted)) ? 1 : 0;
  }
};

class MathReward : public Reward {
 public:
  absl::Status Check(const Reference& reference) const override {
    HONE_RETURN_IF_ERROR(RequireAnswer(reference));
    if (FindFinalAnswer(*reference.answer)) return absl::OkStatus();
    return BadInput("finds no final answer in the row's answer ", Quoted(*reference.answer),
                    "; write the value alone, or in \\boxed{}");
  }

  absl::StatusOr<double> Evaluate(std::string_view completion, const Reference& reference,
                                  uint64_t) const override {
    const std::optional<FinalAnswer> given = FindFinalAnswer(completion);
    const std::optional<FinalAnswer> wanted = FindFinalAnswer(*reference.answer);
    return given && wanted && SameAnswer(*given, *wanted) ? 1 : 0;
  }
};

class RegexReward : public Reward {
 public:
  static absl::StatusOr<std::shared_ptr<const Reward>> Create(const std::string& pattern) {
    auto reward = std::make_shared<RegexReward>();
    reward->pattern_ = pattern;
    reward->required_ = RequiredPlaceholders(pattern);
    if (absl::StrContains(pattern, "{answer}")) reward->required_.emplace_back("answer");
    HONE_RETURN_IF_ERROR(Search("", pattern).status());
    return reward;
  }

  absl::Status Check(const Reference& reference) const override {
    for (const std::string& name : required_) {
      const std::string* value = Find(name, reference);
      if (value == nullptr && name == "answer") return RequireAnswer(reference);
      if (value == nullptr) {
        return BadInput("needs the column ", Quoted(name), " for its pattern; ",
                        DescribeColumns(reference.columns));
      }
      if (absl::StripAsciiWhitespace(*value).empty()) {
        return BadInput("would match any completion, since {", name, "} is empty in this row");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Evaluate(std::string_view completion, const Reference& reference,
                                  uint64_t) const override {
    const auto escaped = [&reference](std::string_view name) -> std::optional<std::string> {
      const std::string* value = Find(name, reference);
      if (value == nullptr) return std::nullopt;
      return RE2::QuoteMeta(absl::StripAsciiWhitespace(*value));
    };
    return Search(completion, FillPlaceholders(pattern_, escaped));
  }

 private:
  static const std::string* Find(std::string_view name, const Reference& reference) {
    if (name == "answer" && reference.answer) return &*reference.answer;
    if (absl::ascii_isdigit(name.front())) return nullptr;  // `{2}` repeats
    const Columns::value_type* column = FindColumn(reference.columns, name);
    return column == nullptr ? nullptr : &column->second;
  }

  static absl::StatusOr<double> Search(std::string_view text, const std::string& pattern) {
    const RE2 compiled(pattern, RE2::Quiet);
    if (compiled.ok()) return RE2::PartialMatch(text, compiled) ? 1 : 0;
    return BadInput("has a pattern that RE2 refuses: ", Quoted(compiled.error()),
                    "; RE2 has no look-around and no back-references");
  }

  std::string pattern_;
  std::vector<std::string> required_;
};

class RandomReward : public Reward {
 public:
  absl::Status Check(const Reference&) const override { return absl::OkStatus(); }

  absl::StatusOr<double> Evaluate(std::string_view, const Reference&,
                                  uint64_t seed) const override {
    return UniformAt(seed, 0);
  }
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Reward>> MakeReward(const v1::RewardSpec& spec) {
  switch (spec.type()) {
    case v1::REWARD_TYPE_EXACT:
      return std::make_shared<ExactReward>();
    case v1::REWARD_TYPE_MATH:
      return std::make_shared<MathReward>();
    case v1::REWARD_TYPE_REGEX:
      return RegexReward::Create(spec.pattern());
    case v1::REWARD_TYPE_RANDOM:
      return std::make_shared<RandomReward>();
    default:
      return BadInput("has no type");
  }
}

}  // namespace hone
