// Credentials as gRPC takes them, for both ends of a connection.
#pragma once

#include <memory>
#include <string>

#include "common/service/credentials.h"
#include "grpcpp/channel.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/support/channel_arguments.h"

namespace hone {

// A call without the token is refused on its headers, before any message is read.
std::shared_ptr<grpc::ServerCredentials> ServerSecurity(const Credentials& credentials);

// Every call on it bears the token.
std::shared_ptr<grpc::Channel> SecuredChannel(const std::string& target,
                                              const Credentials& credentials,
                                              const grpc::ChannelArguments& arguments);

}  // namespace hone
