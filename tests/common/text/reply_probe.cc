// reply_probe TOKENIZER_DIR: for each line {"template", "replies": [{"ids", "prompt", "tools"}]},
// prints what ReplyParser makes of each reply, whole and a character at a time.
#include <iostream>
#include <string>
#include <vector>

#include "common/text/reply_parser.h"
#include "common/text/reply_reader.h"

namespace hone {
namespace {

Json ParseBothWays(const Tokenizer& tokenizer, const ReplyParser& parser, const Json& reply) {
  auto ids = reply["ids"].get<std::vector<int32_t>>();
  const auto prompt = reply["prompt"].get<std::string>();
  const Json& tools = reply["tools"];
  const Json whole = parser.Parse(ids, prompt, tools);

  std::erase_if(ids, [&](int32_t id) { return !parser.GivesText(id, tools); });
  const std::string text = tokenizer.Decode(ids, /*skip_special_tokens=*/false);
  ReplyReader reader = parser.Reader(prompt, tools);
  ReplyParts parts;
  for (size_t begin = 0, end = 1; begin < text.size(); begin = end++) {
    while ((text[end] & 0xC0) == 0x80) ++end;
    reader.Read(text.substr(begin, end - begin), /*last=*/false, parts);
  }
  reader.Read("", /*last=*/true, parts);
  return {{"whole", whole},
          {"streamed", Json::array({parts.reasoning, parts.content, Json(parts.calls)})}};
}

}  // namespace
}  // namespace hone

int main(int /*argc*/, char** argv) {
  for (std::string line; std::getline(std::cin, line);) {
    const hone::Json job = hone::Json::parse(line);
    const auto tokenizer =
        hone::Tokenizer::Load(argv[1], job["template"].get<std::string>()).value();
    const auto parser = hone::ReplyParser::For(*tokenizer);
    hone::Json result = {{"parses_tool_calls", parser.parses_tool_calls()}};
    for (const hone::Json& reply : job["replies"]) {
      result["replies"].push_back(hone::ParseBothWays(*tokenizer, parser, reply));
    }
    std::cout << hone::DumpJson(result) << "\n";
  }
}
