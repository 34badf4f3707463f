#include "services/orchestrator/data/row_images.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/text/cells.h"

namespace hone {
namespace {

constexpr auto kImageNames =
    std::to_array<std::string_view>({"images", "image", "image_path", "image_paths", "image_url"});
constexpr std::string_view kMark = "<image>";

bool IsEmptyPlace(const Json& part) { return part.is_object() && part["image"].is_null(); }

Json PartsOf(const Message& message) {
  return message.parts != nullptr ? *message.parts : Json::array({message.content.value_or("")});
}

void OpenMarks(Conversation& conversation) {
  for (Message& message : conversation.messages) {
    if (message.role == "assistant" || !absl::StrContains(message.content.value_or(""), kMark))
      continue;
    Json parts = Json::array();
    for (const Json& part : PartsOf(message)) {
      if (!part.is_string()) {
        parts.push_back(part);
        continue;
      }
      for (const std::string_view piece : absl::StrSplit(StringIn(part), kMark)) {
        if (!piece.empty()) parts.push_back(piece);
        parts.push_back({{"image", nullptr}});
      }
      parts.erase(parts.size() - 1);
    }
    message.parts = &conversation.Keep(std::move(parts));
  }
}

int64_t EmptyPlaces(const Conversation& conversation) {
  return std::ranges::count_if(ImageSources(conversation), &Json::is_null);
}

absl::StatusOr<Json> ImagesIn(const Json& row, std::string_view column,
                              Conversation& conversation) {
  const Json* cell = &Cell(row, column);
  // A CSV file holds a list as text.
  if (StringIn(*cell).starts_with('[') && StringIn(*cell).ends_with(']')) {
    const absl::StatusOr<const Json*> list = conversation.Parsed(*cell);
    HONE_RETURN_IF_ERROR(WithContext(list.status(), "the column " + Quoted(column)));
    cell = *list;
  }
  if (IsAbsent(*cell)) return Json::array();
  return cell->is_array() ? *cell : Json::array({*cell});
}

}  // namespace

v1::DataSpec ForImages(v1::DataSpec spec, bool sees) {
  if (sees && !spec.has_image_column()) spec.set_image_column("");
  return spec;
}

std::vector<const Json*> ImageSources(const Conversation& conversation) {
  std::vector<const Json*> sources;
  for (const Message& message : conversation.messages) {
    if (message.parts == nullptr) continue;
    for (const Json& part : *message.parts) {
      if (part.is_object()) sources.push_back(&part["image"]);
    }
  }
  return sources;
}

absl::Status PlaceImages(const Json& row, const v1::DataSpec& spec, Conversation& conversation) {
  if (!spec.has_image_column()) return absl::OkStatus();
  const std::string_view named = spec.image_column();
  const std::string_view column =
      named.empty() ? FirstColumn(row, kImageNames) : FirstColumn(row, {&named, 1});
  if (column.empty() && !named.empty()) return MissingColumn(row, named, "image_column");
  HONE_ASSIGN_OR_RETURN(const Json images,
                        column.empty() ? Json::array() : ImagesIn(row, column, conversation));
  if (!images.empty() && EmptyPlaces(conversation) == 0) OpenMarks(conversation);
  // Messages that hold their own images may have them listed in a column too.
  if (EmptyPlaces(conversation) == 0 &&
      (images.empty() || ImageSources(conversation).size() == images.size())) {
    return absl::OkStatus();
  }
  if (ImageSources(conversation).empty()) {
    const auto user = std::ranges::find(conversation.messages, "user", &Message::role);
    if (user == conversation.messages.end())
      return BadInput("the row's images need a prompt to go in");
    Json parts(images.size(), {{"image", nullptr}});
    if (!user->content.value_or("").empty()) parts.push_back(*user->content);
    user->parts = &conversation.Keep(std::move(parts));
  }
  if (EmptyPlaces(conversation) != std::ssize(images)) {
    return BadInput(
        "the messages have places for ", EmptyPlaces(conversation), " images, and the row has ",
        images.size(),
        column.empty() ? "; name their column in image_column" : " in " + Quoted(column));
  }
  auto next = images.begin();
  for (Message& message : conversation.messages) {
    if (message.parts == nullptr) continue;
    Json parts = *message.parts;
    for (Json& part : parts) {
      if (IsEmptyPlace(part)) part["image"] = *next++;
    }
    message.parts = &conversation.Keep(std::move(parts));
  }
  return absl::OkStatus();
}

std::string WarnOfUnreadImages(const Json& row, const std::string& key) {
  const std::string_view column = FirstColumn(row, kImageNames);
  if (column.empty()) return "";
  return absl::StrCat(
      "the column ", Quoted(column), " of ", key,
      " is not shown to the model; for that, add `vlm: {}` to the model's settings");
}

absl::Status ExpandImages(int32_t image_token, bool cut, std::vector<int32_t>& ids,
                          std::vector<uint8_t>* mask, ImageRefs& images) {
  const auto places = static_cast<int>(std::ranges::count(ids, image_token));
  if (places > images.size() || (places < images.size() && !cut)) {
    return BadInput(
        "there are ", images.size(), " images, and the text has the model's image token ", places,
        " times; the chat template must write it once for each, and no message may quote it");
  }
  images.DeleteSubrange(places, images.size() - places);
  auto token = ids.begin();
  for (v1::ImageRef& image : images) {
    const auto first = std::find(token, ids.end(), image_token) - ids.begin();
    image.set_first_token(static_cast<int32_t>(first));
    ids.insert(ids.begin() + first, TokensOf(image) - 1, image_token);
    if (mask != nullptr) mask->insert(mask->begin() + first, TokensOf(image) - 1, 0);
    token = ids.begin() + first + TokensOf(image);
  }
  return absl::OkStatus();
}

}  // namespace hone
