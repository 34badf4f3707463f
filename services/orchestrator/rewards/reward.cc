#include "services/orchestrator/rewards/reward.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "re2/re2.h"
#include "services/orchestrator/rewards/final_answer.h"
#include "services/orchestrator/rewards/quantity.h"

namespace hone {
namespace {

absl::Status RequireAnswer(const Reference& reference) {
  if (!reference.right_answers.empty()) return absl::OkStatus();
  if (reference.answer) {
    return BadInput("cannot use the answer ", Quoted(*reference.answer),
                    "; write text, a number, or a list of those, any of which is right");
  }
  return BadInput("needs an answer, but the `answer` column is missing or null; ",
                  DescribeColumns(reference.columns), "; name the column in data.answer_column");
}

class ExactReward : public Reward {
 public:
  absl::Status Check(const Reference& reference) const override { return RequireAnswer(reference); }

  absl::StatusOr<double> Evaluate(std::string_view completion, const Reference& reference,
                                  uint64_t) const override {
    const std::string_view given = absl::StripAsciiWhitespace(completion);
    const auto matches = [given](const RightAnswer& right) {
      const std::string_view wanted = absl::StripAsciiWhitespace(right.text);
      return given == wanted || (right.is_number && SameNumeral(given, wanted));
    };
    return std::ranges::any_of(reference.right_answers, matches) ? 1 : 0;
  }
};

class MathReward : public Reward {
 public:
  absl::Status Check(const Reference& reference) const override {
    HONE_RETURN_IF_ERROR(RequireAnswer(reference));
    for (const RightAnswer& right : reference.right_answers) {
      if (FindFinalAnswer(right.text)) continue;
      return BadInput("finds no final answer in the row's answer ", Quoted(right.text),
                      "; write the value alone, or in \\boxed{}");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Evaluate(std::string_view completion, const Reference& reference,
                                  uint64_t) const override {
    const auto matches = [completion](const RightAnswer& right) {
      const std::optional<FinalAnswer> wanted = FindFinalAnswer(right.text);
      if (!wanted) return false;
      const std::optional<FinalAnswer> given =
          FindFinalAnswer(completion, std::holds_alternative<std::string>(*wanted));
      return given && SameAnswer(*given, *wanted);
    };
    return std::ranges::any_of(reference.right_answers, matches) ? 1 : 0;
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
      const std::vector<std::string_view> values = Find(name, reference);
      if (values.empty() && name == "answer") return RequireAnswer(reference);
      if (values.empty()) {
        return BadInput("needs the column ", Quoted(name), " for its pattern; ",
                        DescribeColumns(reference.columns));
      }
      if (std::ranges::any_of(values, &std::string_view::empty)) {
        return BadInput("would match any completion, since {", name, "} is empty in this row");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Evaluate(std::string_view completion, const Reference& reference,
                                  uint64_t) const override {
    const auto escaped = [&reference](std::string_view name) -> std::optional<std::string> {
      std::vector<std::string> choices;
      for (const std::string_view value : Find(name, reference)) {
        choices.push_back(RE2::QuoteMeta(value));
      }
      if (choices.empty()) return std::nullopt;
      return choices.size() == 1 ? choices[0] : "(?:" + absl::StrJoin(choices, "|") + ")";
    };
    return Search(completion, FillPlaceholders(pattern_, escaped));
  }

 private:
  // What may stand for `{name}`, without outer white space.
  static std::vector<std::string_view> Find(std::string_view name, const Reference& reference) {
    std::vector<std::string_view> values;
    if (name == "answer" && reference.answer) {
      for (const RightAnswer& right : reference.right_answers) {
        values.push_back(absl::StripAsciiWhitespace(right.text));
      }
    } else if (const auto* column = FindColumn(reference.columns, name);
               column != nullptr && !absl::ascii_isdigit(name.front())) {  // `{2}` repeats
      values.push_back(absl::StripAsciiWhitespace(column->second));
    }
    return values;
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
