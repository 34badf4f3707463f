// An absl::Status as gRPC's. The two number their codes alike.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "grpcpp/support/status.h"

namespace hone {

inline grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels in a header, and clients may refuse headers over 8 KiB once escaped.
  constexpr size_t kMaxMessageLength = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxMessageLength))};
}

}  // namespace hone
