#include "services/orchestrator/rewards/shape_rewards.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/kwargs.h"

namespace hone {
namespace {

// Keys may come in any order, and 2 is 2.0.
bool SameValue(const Json& a, const Json& b) {
  if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), SameValue);
  for (const auto& [key, value] : a.items()) {
    if (!b.contains(key) || !SameValue(value, b[key])) return false;
  }
  return true;
}

class JsonReward : public Reward {
 public:
  explicit JsonReward(std::vector<std::string> keys) : keys_(std::move(keys)) {}

  absl::Status Check(const Reference&) const override { return absl::OkStatus(); }

  absl::StatusOr<double> Evaluate(const Attempt& attempt,
                                  const Reference& reference) const override {
    constexpr std::string_view kThoughtEnd = "</think>";
    absl::StatusOr<Json> given = ParseJson(attempt.text);
    if (const size_t end = attempt.text.find(kThoughtEnd);
        !given.ok() && end != attempt.text.npos) {
      given = ParseJson(attempt.text.substr(end + kThoughtEnd.size()));
    }
    if (!given.ok()) return 0;
    for (const std::string& key : keys_) {
      if (!given->contains(key)) return 0;
    }
    // A CSV file can hold a structure only as text.
    const std::string_view answer =
        reference.answer ? absl::StripAsciiWhitespace(*reference.answer) : "";
    if (!answer.starts_with('{') && !answer.starts_with('[')) return 1;
    const absl::StatusOr<Json> wanted = ParseJson(answer);
    return !wanted.ok() || SameValue(*given, *wanted) ? 1 : 0;
  }

 private:
  std::vector<std::string> keys_;
};

class LengthReward : public Reward {
 public:
  LengthReward(int64_t longest, int64_t ramp) : longest_(longest), ramp_(ramp) {}

  absl::Status Check(const Reference&) const override { return absl::OkStatus(); }

  absl::StatusOr<double> Evaluate(const Attempt& attempt, const Reference&) const override {
    const int64_t excess = attempt.tokens - (longest_ - ramp_);
    if (excess <= 0) return 0;
    return excess >= ramp_ ? -1 : -static_cast<double>(excess) / static_cast<double>(ramp_);
  }

 private:
  int64_t longest_, ramp_;
};

absl::StatusOr<Json> ReadKwargs(const v1::JsonObject& text, const std::vector<std::string>& known) {
  Json kwargs = ParseKwargs(text);
  for (const auto& entry : kwargs.items()) {
    if (std::ranges::count(known, entry.key()) > 0) continue;
    return BadInput("has the unknown key ", Quoted(entry.key()), " in its kwargs; it takes ",
                    absl::StrJoin(known, " and "));
  }
  return kwargs;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Reward>> MakeJsonReward(const v1::JsonObject& text) {
  HONE_ASSIGN_OR_RETURN(const Json kwargs, ReadKwargs(text, {"keys"}));
  std::vector<std::string> keys;
  const Json& listed = Member(kwargs, "keys");
  for (const Json& key : listed) {  // a lone value iterates as a list of one
    if (!key.is_string() || listed.is_object())
      return BadInput("needs kwargs.keys to be a list of text");
    keys.push_back(key.get<std::string>());
  }
  return std::make_shared<JsonReward>(std::move(keys));
}

absl::StatusOr<std::shared_ptr<const Reward>> MakeLengthReward(const v1::JsonObject& text) {
  HONE_ASSIGN_OR_RETURN(const Json kwargs,
                        ReadKwargs(text, {"max_completion_len", "soft_punish_cache"}));
  const auto whole = [&kwargs](std::string_view key, int64_t unset) {
    const Json& value = Member(kwargs, key);
    return value.is_number_integer() ? value.get<int64_t>() : value.is_null() ? unset : -1;
  };
  const int64_t longest = whole("max_completion_len", 0);
  if (longest < 1) return BadInput("needs kwargs.max_completion_len to be a whole number above 0");
  const int64_t ramp = whole("soft_punish_cache", longest / 5);
  if (ramp < 0 || ramp > longest) {
    return BadInput("needs kwargs.soft_punish_cache to be a whole number from 0 to ",
                    "max_completion_len, which is ", longest);
  }
  return std::make_shared<LengthReward>(longest, ramp);
}

}  // namespace hone
