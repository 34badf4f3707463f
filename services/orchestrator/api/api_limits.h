// What a client may ask of RunService. docs/api.md states these.
#pragma once

#include <cstdint>

namespace hone {

inline constexpr int kMaxOverrides = 256;
inline constexpr int kMaxRequestIdBytes = 128;
inline constexpr int kDefaultRunsInPage = 50;
inline constexpr int kMaxPageSize = 1000;
// A page ends early, to stay under the 4 MiB that gRPC clients take by default.
inline constexpr int kMaxPageBytes = 2 << 20;

inline constexpr int64_t kMaxChunkBytes = 4 << 20;
inline constexpr int64_t kMaxBytesOfAllUploads = int64_t{64} << 30;
inline constexpr int64_t kMaxListingBytes = 4 << 20;

// Each call has a thread. These leave GetRun, CancelRun and the workers' calls unhindered.
inline constexpr int kMaxWatchers = 256;
inline constexpr int kMaxSubmits = 16;
inline constexpr int kMaxUploads = 16;
inline constexpr int kMaxDownloads = 32;  // with calls of ListArtifacts

}  // namespace hone
