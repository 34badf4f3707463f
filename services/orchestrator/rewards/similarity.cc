#include "services/orchestrator/rewards/similarity.h"

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace hone {
namespace {

// Each character's bytes, packed into one number.
std::vector<uint32_t> Characters(std::string_view text) {
  std::vector<uint32_t> characters;
  for (const unsigned char byte : text) {
    if ((byte & 0xc0) != 0x80 || characters.empty()) characters.push_back(0);
    characters.back() = characters.back() << 8 | byte;
  }
  return characters;
}

// The ranges [a, a_end) and [b, b_end) of the two texts.
struct Ranges {
  int a, a_end, b, b_end;
};

class Matcher {
 public:
  Matcher(std::string_view a, std::string_view b)
      : a_(Characters(a)), b_(Characters(b)), runs_(b_.size() + 1) {
    for (int j = 0; j < std::ssize(b_); ++j) places_[b_[j]].push_back(j);
    // In a long text, difflib starts no match from a character that makes up over 1% of it.
    if (b_.size() < 200) return;
    std::erase_if(places_,
                  [this](const auto& entry) { return entry.second.size() > b_.size() / 100 + 1; });
  }

  double Ratio() {
    if (a_.empty() && b_.empty()) return 1;
    int matched = 0;
    std::vector<Ranges> open = {{0, static_cast<int>(a_.size()), 0, static_cast<int>(b_.size())}};
    while (!open.empty()) {
      const Ranges whole = open.back();
      open.pop_back();
      if (whole.a == whole.a_end || whole.b == whole.b_end) continue;
      const Ranges match = LongestMatch(whole);
      if (match.a == match.a_end) continue;
      matched += match.a_end - match.a;
      open.push_back({whole.a, match.a, whole.b, match.b});
      open.push_back({match.a_end, whole.a_end, match.b_end, whole.b_end});
    }
    return 2.0 * matched / static_cast<double>(a_.size() + b_.size());
  }

 private:
  // A match that ends just before a place of `b_`, as found in the `pass` for one place of `a_`.
  struct Run {
    int64_t pass = -1;
    int length = 0;
  };

  // Of those that are longest, the earliest in `a_`, and then in `b_`.
  Ranges LongestMatch(const Ranges& whole) {
    Ranges best = {whole.a, whole.a, whole.b, whole.b};
    ++pass_;  // so that no run goes on from the last search
    for (int i = whole.a; i < whole.a_end; ++i) {
      ++pass_;
      const auto found = places_.find(a_[i]);
      if (found == places_.end()) continue;
      const auto first = std::ranges::lower_bound(found->second, whole.b);
      // Backwards, so that a run is read before it is overwritten.
      for (auto place = std::ranges::lower_bound(found->second, whole.b_end); place != first;) {
        const int j = *--place;
        const int length = 1 + (runs_[j].pass == pass_ - 1 ? runs_[j].length : 0);
        runs_[j + 1] = {pass_, length};
        const int best_length = best.a_end - best.a;
        if (length > best_length || (length == best_length && best.a_end == i + 1)) {
          best = {i + 1 - length, i + 1, j + 1 - length, j + 1};
        }
      }
    }
    // The common characters may still lengthen it.
    while (best.a > whole.a && best.b > whole.b && a_[best.a - 1] == b_[best.b - 1]) {
      --best.a;
      --best.b;
    }
    while (best.a_end < whole.a_end && best.b_end < whole.b_end &&
           a_[best.a_end] == b_[best.b_end]) {
      ++best.a_end;
      ++best.b_end;
    }
    return best;
  }

  const std::vector<uint32_t> a_, b_;
  std::unordered_map<uint32_t, std::vector<int>> places_;  // in `b_`
  std::vector<Run> runs_;
  int64_t pass_ = 0;
};

}  // namespace

double Similarity(std::string_view a, std::string_view b) { return Matcher(a, b).Ratio(); }

}  // namespace hone
