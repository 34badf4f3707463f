// Which pages of the KV cache are free.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

// Hands out the page freed last, so that a CPU touches no more memory than was ever in use.
class PagePool {
 public:
  explicit PagePool(int32_t pages) { Enlarge(pages); }

  // To that many, if it has fewer. The new ones are handed out last.
  void Enlarge(int32_t pages) {
    std::vector<int32_t> added;
    for (int32_t page = pages - 1; page >= size_; --page) added.push_back(page);
    free_.insert(free_.begin(), added.begin(), added.end());
    size_ += static_cast<int32_t>(added.size());
  }

  int32_t size() const { return size_; }
  // No page from this one on has ever been handed out.
  int32_t reached() const { return reached_; }
  int32_t free() const { return static_cast<int32_t>(free_.size()); }

  // The caller has checked that there are enough.
  void Grow(PagedTokens& tokens, int32_t length) {
    for (; std::ssize(tokens.pages) < PagesFor(length); free_.pop_back()) {
      tokens.pages.push_back(free_.back());
      reached_ = std::max(reached_, free_.back() + 1);
    }
    tokens.length = length;
  }

  void Release(PagedTokens& tokens) {
    free_.insert(free_.end(), tokens.pages.rbegin(), tokens.pages.rend());
    tokens = {};
  }

 private:
  int32_t size_ = 0;
  int32_t reached_ = 0;
  std::vector<int32_t> free_;
};

}  // namespace hone
