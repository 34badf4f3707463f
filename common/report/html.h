// Text for a page.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/printable.h"

namespace hone {

// All that comes from a run's files goes through this.
inline std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

// `inner` is HTML already.
inline std::string HtmlElement(std::string_view tag, std::string_view inner,
                               std::string_view classes = "") {
  return absl::StrCat("<", tag, classes.empty() ? "" : absl::StrCat(" class=\"", classes, "\""),
                      ">", inner, "</", tag, ">");
}

// The class that colours a run.
inline std::string RunColour(size_t run) { return absl::StrCat("run", run); }

}  // namespace hone
