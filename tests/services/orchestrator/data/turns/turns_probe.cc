// turns_probe MODEL STOP_ID...: answers a JSON case on each line with what Turns makes of it.
#include <iostream>

#include "services/orchestrator/data/turns.h"

namespace hone {
namespace {

Json Answer(const Turns& turns, const Json& ask) {
  const Json& tools = Member(ask, "tools");
  const Json& variables = Member(ask, "variables");
  if (!ask.contains("new")) {
    const auto prompt = turns.Open(ask["history"], tools, variables);
    if (!prompt.ok()) return {{"error", prompt.status().message()}};
    return {{"token_ids", prompt->token_ids}};
  }
  const auto bridge = turns.Continue(ask["history"], ask["new"], tools, variables,
                                     ask["last"].get<int32_t>(), ask["truncated"].get<bool>());
  if (!bridge.ok()) return {{"error", bridge.status().message()}};
  if (!bridge->has_value()) return nullptr;
  return {{"token_ids", (*bridge)->token_ids}, {"is_content", (*bridge)->is_content}};
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::PromptOptions options = {
      .tokenizer = hone::Tokenizer::Load(argv[1]).value(), .seq_len = 1 << 14, .vocab = 1 << 20};
  for (int i = 2; i < argc; ++i) options.stop_token_ids.push_back(std::stoi(argv[i]));
  const hone::Turns turns(options);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << hone::DumpJson(hone::Answer(turns, hone::ParseJson(line).value())) << "\n";
  }
}
