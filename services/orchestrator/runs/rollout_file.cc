#include "services/orchestrator/runs/rollout_file.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/json.h"

namespace hone {
namespace {

// JSON allows these unescaped, but terminals obey the C1 controls and some readers split lines at
// the separators. Escaping all of non-ASCII instead would make most languages unreadable.
std::vector<std::pair<std::string, std::string>> ExtraEscapes() {
  std::vector<std::pair<std::string, std::string>> escapes = {
      {"\x7f", "\\u007f"}, {"\u2028", "\\u2028"}, {"\u2029", "\\u2029"}};
  for (int code = 0x80; code < 0xa0; ++code) {
    escapes.emplace_back(std::string{'\xc2', static_cast<char>(code)},
                         absl::StrFormat("\\u%04x", code));
  }
  return escapes;
}

Json AnswerJson(const Reference& reference) {
  if (!reference.answer) return nullptr;
  return reference.answer_is_structured ? Json::parse(*reference.answer) : Json(*reference.answer);
}

}  // namespace

std::string RolloutLines(std::span<const Group> groups, bool with_advantages) {
  std::string lines;
  for (const Group& group : groups) {
    for (const Sample& sample : group.samples) {
      Json line;
      line["row"] = group.task.row;
      line["prompt"] = group.task.prompt;
      line["completion"] = sample.text;
      line["answer"] = AnswerJson(group.task.reference);
      line["reward"] = sample.score.reward;
      for (const auto& [name, value] : sample.score.rewards) line["rewards"][name] = value;
      if (with_advantages) line["advantage"] = sample.advantage;
      line["finish_reason"] = sample.truncated() ? "length" : "stop";
      line["version"] = sample.oldest_version();
      line["token_ids"] = sample.trajectory.token_ids();
      line["logprobs"] = sample.trajectory.logprobs();
      lines += DumpJson(line);
      lines += '\n';
    }
  }
  return absl::StrReplaceAll(lines, ExtraEscapes());
}

}  // namespace hone
