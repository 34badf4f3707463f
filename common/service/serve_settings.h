// The flags of `hone serve`, which it hands to `hone-rollout serve` as JSON.
#pragma once

#include <cstdint>
#include <string>

#include "common/base/json.h"

namespace hone {

inline constexpr int kDefaultOpenRequests = 512;

struct ServeSettings {
  std::string model;
  std::string adapter;
  std::string served_name;    // empty for `model`
  std::string chat_template;  // a file, or the template itself
  std::string host = "127.0.0.1";
  int port = 8000;
  bool insecure = false;
  int32_t context_length = 0;  // 0 for the model's
  int max_requests = kDefaultOpenRequests;
  std::string device = "auto";
  std::string quantization = "auto";
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ServeSettings, model, adapter, served_name, chat_template, host,
                                   port, insecure, context_length, max_requests, device,
                                   quantization)

}  // namespace hone
