#include "services/orchestrator/data/files/json_reader.h"

#include <algorithm>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/json.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "services/orchestrator/data/files/column_names.h"
#include "services/orchestrator/data/files/data_limits.h"
#include "services/orchestrator/data/files/json_lines_reader.h"
#include "services/orchestrator/data/files/json_outline.h"

namespace hone {
namespace {

constexpr size_t kNone = std::string_view::npos;

// A list of objects that are not the messages or the tools of one row.
bool HoldsRows(const JsonMember& member) {
  if (!member.value.starts_with('[') || member.key == "tools" || member.key == "functions") {
    return false;
  }
  const std::string_view first = absl::StripLeadingAsciiWhitespace(member.value.substr(1));
  return first.starts_with('{') &&
         std::ranges::none_of(ListMembers(first.substr(1)), [](const JsonMember& inner) {
           return inner.key == "role" || inner.key == "from";
         });
}

// The names of the rows in a column that pandas wrote: an object's keys, or a list's positions.
// Empty for any other value.
std::vector<std::string> RowNames(std::string_view column) {
  std::vector<std::string> names;
  if (column.starts_with('{')) {
    for (const JsonMember& cell : ListMembers(column.substr(1))) {
      if (cell.key == "role" || cell.key == "from") return {};
      names.emplace_back(cell.key);
    }
  } else if (column.starts_with('[')) {
    const Json cells = ParseJson(column).value_or(Json::array());
    if (std::ranges::any_of(cells, &Json::is_object)) return {};
    for (size_t i = 0; i < cells.size(); ++i) names.push_back(std::to_string(i));
  }
  return names;
}

bool HoldsColumns(const std::vector<JsonMember>& members, const v1::DataSpec& spec) {
  // A setting such as `a.b` says that the objects are one row's.
  if (members.empty() ||
      absl::StrContains(spec.prompt_column() + spec.answer_column() + spec.text_column(), '.')) {
    return false;
  }
  const std::vector<std::string> names = RowNames(members.front().value);
  return !names.empty() && std::ranges::all_of(members, [&names](const JsonMember& member) {
    return RowNames(member.value) == names;
  });
}

class JsonReader : public RowReader {
 public:
  // `opening` is the text up to and with the array's `[`, and empty if the rows are in no array.
  JsonReader(TextStream text, std::string_view opening)
      : opening_(opening), text_(std::move(text)) {
    text_.Skip(opening_.size());
  }

  absl::StatusOr<std::optional<RowText>> Next() override {
    const bool first = last_bytes_ == 0;
    text_.Skip(last_bytes_);
    HONE_RETURN_IF_ERROR(text_.SkipBlanks());
    if (!opening_.empty() && !first) HONE_RETURN_IF_ERROR(SkipComma());
    if (!opening_.empty() && text_.window().starts_with(']')) {
      HONE_RETURN_IF_ERROR(CheckClosing());
      return std::nullopt;
    }
    if (text_.window().empty()) {
      if (opening_.empty()) return std::nullopt;
      return BadInput("the file ends before the array's closing ]; it may be cut short");
    }
    last_bytes_ = ValueLength(text_.window());
    for (bool more = true; more && last_bytes_ == kNone;
         last_bytes_ = ValueLength(text_.window())) {
      if (std::ssize(text_.window()) > kMaxRowBytes) {
        return BadInput(RowTooLong().message(), ", or a bracket or quote in it is not closed");
      }
      HONE_ASSIGN_OR_RETURN(more, text_.Grow());
    }
    return RowText{text_.window().substr(0, last_bytes_), text_.offset()};
  }

  int64_t line() const override { return text_.line(); }

 private:
  absl::Status SkipComma() {
    if (text_.window().empty() || text_.window().starts_with(']')) return absl::OkStatus();
    if (!text_.window().starts_with(',')) {
      return BadInput("not valid JSON (a comma or ] must follow the row before this)");
    }
    text_.Skip(1);
    return text_.SkipBlanks();
  }

  // What is left of the document without its rows must be JSON, and must hold no more rows.
  absl::Status CheckClosing() {
    HONE_RETURN_IF_ERROR(text_.GrowTo(kMaxRowBytes + 1));
    const std::string_view closing = text_.window();
    if (std::ssize(closing) > kMaxRowBytes ||
        std::ranges::any_of(ListMembers(closing.substr(1)), HoldsRows)) {
      return BadInput("more data follows the list of rows; save each list in a file of its own");
    }
    if (ParseJson(absl::StrCat(opening_, closing)).ok()) return absl::OkStatus();
    return BadInput("not valid JSON (look at what follows the array's closing ]",
                    opening_ == "[" ? ")" : ", and at what comes before the array)");
  }

  std::string opening_;
  TextStream text_;
  size_t last_bytes_ = 0;
};

// The length of the text up to and with the `[` of the rows that `object` wraps. 0 if it is a row.
absl::StatusOr<size_t> FindWrappedRows(std::string_view object, const v1::DataSpec& spec) {
  std::vector<JsonMember> lists = ListMembers(object.substr(1));
  if (HoldsColumns(lists, spec)) {
    return BadInput("the object holds a whole table, by column or by index; save a list of rows, ",
                    R"(as pandas does with to_json(orient="records"))");
  }
  const auto is_column = [&](const JsonMember& member) { return IsKnownColumn(member.key, spec); };
  const bool has_column = std::ranges::any_of(
      lists, [&](const JsonMember& member) { return is_column(member) && !HoldsRows(member); });
  std::erase_if(lists, std::not_fn(HoldsRows));
  if (has_column || lists.empty()) return 0;
  if (lists.size() > 1) {
    return BadInput("the object holds several lists of rows, such as ", Quoted(lists[0].key),
                    " and ", Quoted(lists[1].key), "; save each in a file of its own");
  }
  return lists.front().value.data() + 1 - object.data();
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowReader>> ReadJson(TextStream text, const v1::DataSpec& spec) {
  if (text.window().starts_with('[')) return std::make_unique<JsonReader>(std::move(text), "[");
  HONE_RETURN_IF_ERROR(text.GrowTo(kMaxRowBytes + 1));
  const std::string_view object = text.window().substr(0, ValueLength(text.window()));
  const std::string_view rest = text.window().substr(object.size());
  size_t opening = 0;
  if (absl::StripLeadingAsciiWhitespace(rest).empty()) {
    HONE_ASSIGN_OR_RETURN(opening, FindWrappedRows(object, spec));
  } else if (object.find('\n') == kNone && (rest.starts_with('\n') || rest.starts_with("\r\n"))) {
    return ReadLines(std::move(text));  // where a broken row cannot swallow the next
  }
  const std::string before(object.substr(0, opening));
  return std::make_unique<JsonReader>(std::move(text), before);
}

}  // namespace hone
