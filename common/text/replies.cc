#include "common/text/replies.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr size_t kNone = std::string_view::npos;

struct Place {
  size_t message;
  Turn turn;
  size_t begin = 0;  // the assistant's: where its lead ends
};

// The messages that the template renders.
std::vector<Place> ShownMessages(const Json& messages, const TurnMarks& marks) {
  std::vector<Place> places;
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::string_view role = Member(messages[i], "role").get_ref<const std::string&>();
    Turn turn = kSystem;
    if (role == "user") turn = kUser;
    if (role == "tool") turn = kTool;
    if (role == "assistant") {
      turn = marks.shown[kCall] && messages[i].contains("tool_calls") ? kCall : kReply;
    }
    if (marks.shown[turn]) places.push_back({i, turn});
  }
  return places;
}

std::vector<std::string_view> SoughtTexts(const TurnMarks& marks) {
  std::vector<std::string_view> texts;
  for (const Turn turn : kTurns) {
    texts.insert(texts.end(), {marks.lead[turn], marks.closer[turn]});
    texts.insert(texts.end(), marks.opening[turn].begin(), marks.opening[turn].end());
  }
  for (std::string_view& text : texts) text = absl::StripAsciiWhitespace(text);
  std::erase(texts, "");
  std::ranges::sort(texts);
  texts.erase(std::ranges::unique(texts).begin(), texts.end());
  return texts;
}

// Spoils each mark that a text quotes, and keeps the text's length. False if there was none.
bool Disguise(Json& value, std::span<const std::string_view> sought) {
  bool changed = false;
  if (value.is_structured()) {
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (!value.is_object() || item.key() != "role") changed |= Disguise(*item, sought);
    }
  }
  if (!value.is_string()) return changed;
  auto& text = value.get_ref<std::string&>();
  for (const std::string_view mark : sought) {
    const size_t offset = mark.find_first_not_of("\"\\");  // these two grow when written as JSON
    if (offset == kNone) continue;
    for (size_t at = text.find(mark); at != kNone; at = text.find(mark, at + 1)) {
      size_t byte = at + offset;
      text[byte] = text[byte] == '_' ? '-' : '_';
      while ((text[++byte] & 0xC0) == 0x80) text[byte] = '_';  // the rest of a UTF-8 character
      changed = true;
    }
  }
  return changed;
}

absl::Status Lost(const Place& place, std::string_view edge) {
  return BadInput("cannot find where message ", place.message + 1, " ", edge,
                  " in the chat template's text; the template may not support this order of roles");
}

absl::Status FindBeginnings(std::string_view text, const TurnMarks& marks,
                            std::span<Place> places) {
  size_t cursor = 0;
  size_t last_reply = 0;
  for (size_t i = 0; i < places.size(); ++i) {
    if (!IsAssistant(places[i].turn)) continue;
    const std::string& lead = i == 0 ? marks.first_lead : marks.lead[places[i - 1].turn];
    if (i > 0 && !IsAssistant(places[i - 1].turn) && absl::StripAsciiWhitespace(lead).empty()) {
      return Lost(places[i], "starts");
    }
    // The same text may also part the messages before it, as it does several tools' results.
    int occurrences = 1;
    for (size_t j = last_reply; j + 1 < i && !lead.empty(); ++j) {
      const std::string& between = marks.between[places[j].turn][places[j + 1].turn];
      occurrences += between.find(lead) != kNone;
    }
    for (; occurrences > 0; --occurrences) {
      const size_t found = text.find(lead, cursor);
      if (found == kNone) return Lost(places[i], "starts");
      cursor = found + lead.size();
    }
    places[i].begin = cursor;
    last_reply = i;
  }
  return absl::OkStatus();
}

// `text` runs from the start of one reply to the start of the next, or to the end.
std::optional<size_t> ReplySize(std::string_view text, const TurnMarks& marks, Turn turn,
                                std::optional<Turn> next) {
  const std::string& closer = marks.closer[turn];
  const std::string_view opening = next ? marks.opening[turn][*next] : std::string_view();
  const size_t opened = opening.empty() ? kNone : text.find(opening);
  const bool bounded = opened != kNone || !next || IsAssistant(*next);
  text = text.substr(0, opened);
  if (!closer.empty()) {
    const size_t closed = bounded ? text.rfind(closer) : text.find(closer);
    if (closed != kNone) return closed + closer.size();
  }
  if (!bounded) return std::nullopt;
  // GLM ends its turn by writing the next one's opening.
  if (opened != kNone && std::ranges::count(marks.stops, opening) > 0) {
    return opened + opening.size();
  }
  return absl::StripTrailingAsciiWhitespace(text).size();
}

// How much of a reply's start the model is given, and so never writes. DeepSeek's and GLM's
// templates open a reply with a lone `</think>` to say that it has no reasoning.
size_t GivenSize(std::string_view before, std::string_view reply, std::string_view prefill) {
  constexpr std::string_view kNoReasoning = "</think>";
  const size_t size = reply.starts_with(prefill) ? prefill.size() : 0;
  // The line breaks of an empty think block make one token with the one that is given.
  if ((size > 0 ? prefill : before).ends_with("<think>\n")) {
    return std::min(reply.find_first_not_of('\n', size), reply.size());
  }
  return size == 0 && reply.starts_with(kNoReasoning) ? kNoReasoning.size() : size;
}

}  // namespace

absl::StatusOr<RenderedChat> RenderReplies(const Tokenizer& tokenizer, const TurnMarks& marks,
                                           Json variables) {
  variables["add_generation_prompt"] = false;
  std::vector<Place> places = ShownMessages(variables["messages"], marks);
  RenderedChat chat{.replies = std::vector<TextSpan>(variables["messages"].size()),
                    .closes_last_reply = marks.closes_last_reply};
  HONE_ASSIGN_OR_RETURN(chat.text, tokenizer.RenderChat(variables));

  // A message may quote the template's marks. They are then sought in a twin that does not.
  const std::vector<std::string_view> sought = SoughtTexts(marks);
  const bool quotes = Disguise(variables, sought);
  const std::string twin = quotes ? tokenizer.RenderChat(variables).value_or("") : "";
  // A twin of another length means that the template removes the quoted marks itself.
  std::string_view text = twin.size() == chat.text.size() ? twin : chat.text;

  HONE_RETURN_IF_ERROR(FindBeginnings(text, marks, places));
  for (size_t i = places.size(); i-- > 0;) {
    const Place& place = places[i];
    if (!IsAssistant(place.turn)) continue;
    const auto next = i + 1 < places.size() ? std::optional(places[i + 1].turn) : std::nullopt;
    const std::optional<size_t> size = ReplySize(text.substr(place.begin), marks, place.turn, next);
    if (!size) return Lost(place, "ends");
    const size_t given = GivenSize(text.substr(0, place.begin), text.substr(place.begin, *size),
                                   marks.prefill[i == 0 ? kUser : places[i - 1].turn]);
    chat.replies[place.message] = {place.begin + given, place.begin + *size};
    text = text.substr(0, place.begin);
  }
  return chat;
}

}  // namespace hone
