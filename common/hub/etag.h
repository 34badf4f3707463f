// Checks a download against its etag: a SHA-256 for a large file, a Git blob id for a small one.
#pragma once

#include <filesystem>
#include <string_view>

namespace hone {

// An etag of another form, as some mirrors give, says nothing and so matches.
bool MatchesEtag(const std::filesystem::path& file, std::string_view etag);

}  // namespace hone
