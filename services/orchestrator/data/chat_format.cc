#include "services/orchestrator/data/chat_format.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "absl/hash/hash.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/text/cells.h"
#include "common/text/chat_variables.h"

namespace hone {
namespace {

constexpr size_t kMostShapes = 4096;
constexpr size_t kMostMarks = 256;

constexpr int kOddRole = 5;

// From 0 to 7.
int Kind(const Message& message) {
  if (message.calls != nullptr) return message.calls->size() > 1 ? 7 : 6;
  constexpr std::array<std::string_view, kOddRole> kRoles = {"user", "assistant", "system", "tool",
                                                             "developer"};
  return static_cast<int>(std::ranges::find(kRoles, message.role) - kRoles.begin());
}

uint64_t Shape(const Conversation& conversation) {
  constexpr size_t kLong = 64;  // messages, past which the template's fuel may run out
  const std::vector<Message>& messages = conversation.messages;
  uint64_t pairs = 0;
  size_t odd_roles = 0;
  bool reasons = false;
  for (size_t i = 0; i < messages.size(); ++i) {
    const Message& message = messages[i];
    const int kind = Kind(message);
    if (i > 0) pairs |= uint64_t{1} << (8 * Kind(messages[i - 1]) + kind);
    if (kind == kOddRole) odd_roles |= absl::HashOf(message.role);
    reasons |= !message.reasoning_key().empty();
  }
  const bool thinks_inline = absl::StrContains(messages.back().content.value_or(""), "</think>");
  // A template may refuse a switch's value, but free text would make every row a new shape.
  size_t settings = 0;
  for (const auto& [name, value] : conversation.variables.items()) {
    const bool brief = value.is_primitive() && StringIn(value).size() < 16;
    settings = absl::HashOf(settings, name, brief ? std::hash<Json>()(value) : 0);
  }
  return absl::HashOf(pairs, odd_roles, Kind(messages.front()), Kind(messages.back()),
                      std::max(messages.size(), kLong), conversation.tools.empty(), reasons,
                      messages.back().reasoning_key(), thinks_inline, settings);
}

}  // namespace

CallStyle ChatFormat::call_style() const {
  absl::call_once(call_style_learned_,
                  [this] { call_style_ = LearnCallStyle(*options_.tokenizer); });
  return call_style_;
}

Json ChatFormat::Settings(const Conversation& conversation) const {
  Json settings = conversation.variables.is_null() ? Json::object() : conversation.variables;
  settings.erase("messages");
  if (options_.thinking) settings["enable_thinking"] = *options_.thinking;
  return settings;
}

Json ChatFormat::Variables(const Conversation& conversation, RowUse use) const {
  // Learning the style takes several renders, and most conversations have no use for it.
  const bool calls = std::ranges::any_of(conversation.messages, &Message::calls);
  return ChatVariables(*options_.tokenizer, calls ? call_style() : CallStyle(), conversation, use,
                       Settings(conversation));
}

absl::StatusOr<std::shared_ptr<const TurnMarks>> ChatFormat::Marks(
    const Conversation& conversation) const {
  const Json settings = Settings(conversation);
  const std::string key = DumpJson(settings);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = marks_.find(key); found != marks_.end()) return found->second;
  }
  // A template that fails says why here, while the probes would only find nothing.
  const Tokenizer& tokenizer = *options_.tokenizer;
  HONE_RETURN_IF_ERROR(tokenizer.RenderChat(Variables(conversation, RowUse::kExample)).status());
  HONE_ASSIGN_OR_RETURN(TurnMarks learned,
                        LearnTurnMarks(tokenizer, settings, call_style(), options_.stop_token_ids));
  auto marks = std::make_shared<const TurnMarks>(std::move(learned));
  const std::lock_guard lock(mutex_);
  if (marks_.size() < kMostMarks) marks_.emplace(key, marks);
  return marks;
}

absl::StatusOr<std::string> ChatFormat::RenderPrompt(const Conversation& conversation) const {
  return options_.tokenizer->RenderChat(Variables(conversation, RowUse::kPrompt));
}

PlainPrompt ChatFormat::Plain(const Conversation& conversation) const {
  Json all = Variables(conversation, RowUse::kPrompt);
  return {std::move(all["messages"]), Member(all, "tools"), conversation.variables};
}

absl::StatusOr<RenderedChat> ChatFormat::RenderExample(const Conversation& conversation) const {
  HONE_ASSIGN_OR_RETURN(const auto marks, Marks(conversation));
  return RenderReplies(*options_.tokenizer, *marks, Variables(conversation, RowUse::kExample));
}

bool ChatFormat::Ignores(const Conversation& conversation,
                         absl::FunctionRef<bool(Json&)> edit) const {
  const Json variables = Variables(conversation, RowUse::kExample);
  Json edited = variables;
  if (!edit(edited)) return false;
  return options_.tokenizer->RenderChat(edited) == options_.tokenizer->RenderChat(variables);
}

absl::Status ChatFormat::CheckShape(const Conversation& conversation,
                                    absl::FunctionRef<absl::Status()> render) const {
  const uint64_t shape = Shape(conversation);
  {
    const std::shared_lock lock(mutex_);
    if (passed_shapes_.size() >= kMostShapes || passed_shapes_.contains(shape)) {
      return absl::OkStatus();
    }
  }
  HONE_RETURN_IF_ERROR(render());
  const std::lock_guard lock(mutex_);
  passed_shapes_.insert(shape);
  return absl::OkStatus();
}

}  // namespace hone
