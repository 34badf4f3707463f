// Random forests of segments and random paged groups, for the tests of attention and its plans.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

class RandomLayouts {
 public:
  int32_t Between(int32_t low, int32_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  std::vector<PackedSegment> Forest(int32_t longest) {
    std::vector<PackedSegment> segments;
    for (int32_t tree = Between(1, 3); tree > 0; --tree) AddTree(0, longest, segments);
    return segments;
  }

  // Their pages are shuffled, and are all of those below `pages`, which this sets.
  std::vector<PagedGroup> Groups(int32_t most_sequences, int32_t longest_prompt,
                                 int32_t longest_own, int32_t& pages) {
    std::vector<PagedGroup> groups(Between(1, 3));
    std::vector<PagedTokens*> all;
    for (PagedGroup& group : groups) {
      all.push_back(&group.prompt);
      group.prompt.length = Between(1, longest_prompt);
      group.sequences.resize(Between(1, most_sequences));
      for (PagedTokens& own : group.sequences)
        all.emplace_back(&own)->length = Between(1, longest_own);
    }
    std::vector<int32_t> free;
    for (const PagedTokens* tokens : all) free.resize(free.size() + PagesFor(tokens->length));
    std::iota(free.begin(), free.end(), 0);
    std::ranges::shuffle(free, random_);
    pages = 0;
    for (PagedTokens* tokens : all) {
      while (std::ssize(tokens->pages) < PagesFor(tokens->length))
        tokens->pages.push_back(free[pages++]);
    }
    return groups;
  }

  // One tree that deep, as episodes make them: mostly a chain, with a few branches.
  std::vector<PackedSegment> Episodes(int32_t depth, int32_t longest) {
    std::vector<PackedSegment> segments;
    AddChain(0, depth, longest, segments);
    return segments;
  }

 private:
  void AddChain(int32_t depth, int32_t deepest, int32_t longest,
                std::vector<PackedSegment>& segments) {
    const int32_t begin = segments.empty() ? 0 : segments.back().end;
    const size_t index = segments.size();
    segments.push_back({.begin = begin, .end = begin + Between(1, longest), .depth = depth});
    const auto branch = [&] {
      if (depth + 2 < deepest && Between(0, 3) == 0)
        AddChain(depth + 1, depth + 2, longest, segments);
    };
    branch();
    if (depth < deepest) AddChain(depth + 1, deepest, longest, segments);
    branch();
    segments[index].subtree_end = segments.back().end;
  }

  void AddTree(int32_t depth, int32_t longest, std::vector<PackedSegment>& segments) {
    const int32_t begin = segments.empty() ? 0 : segments.back().end;
    const size_t index = segments.size();
    segments.push_back({.begin = begin, .end = begin + Between(1, longest), .depth = depth});
    for (int32_t child = depth < 2 ? Between(0, 3) : 0; child > 0; --child) {
      AddTree(depth + 1, longest, segments);
    }
    segments[index].subtree_end = segments.back().end;
  }

  std::mt19937 random_{0};
};

}  // namespace hone
