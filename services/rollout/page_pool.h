// Which pages of the KV cache are free, and which slots of recurrent states.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/kernels/layouts.h"

namespace hone {

// Hands out the page freed last, so that a CPU touches no more memory than was ever in use.
class PagePool {
 public:
  explicit PagePool(int32_t pages, int32_t states = 0) { Enlarge(pages, states); }

  // To that many, if it has fewer. The new ones are handed out last.
  void Enlarge(int32_t pages, int32_t states = 0) {
    AddUpTo(pages, size_, free_);
    AddUpTo(states, states_, free_states_);
  }

  int32_t size() const { return size_; }
  // No page from this one on has ever been handed out.
  int32_t reached() const { return reached_; }
  int32_t free() const { return static_cast<int32_t>(free_.size()); }
  bool recurrent() const { return states_ > 0; }
  bool HasStatesFor(const PagedTokens& prompt, const PagedTokens& own) const {
    return !recurrent() || (prompt.state < 0) + (own.state < 0) <= std::ssize(free_states_);
  }

  // The caller has checked that there are enough. Even no tokens take a state.
  void Grow(PagedTokens& tokens, int32_t length) {
    if (recurrent() && tokens.state < 0) {
      tokens.state = free_states_.back();
      free_states_.pop_back();
    }
    for (; std::ssize(tokens.pages) < PagesFor(length); free_.pop_back()) {
      tokens.pages.push_back(free_.back());
      reached_ = std::max(reached_, free_.back() + 1);
    }
    tokens.length = length;
  }

  void Release(PagedTokens& tokens) {
    free_.insert(free_.end(), tokens.pages.rbegin(), tokens.pages.rend());
    if (tokens.state >= 0) free_states_.push_back(tokens.state);
    tokens = {};
  }

 private:
  static void AddUpTo(int32_t wanted, int32_t& size, std::vector<int32_t>& free) {
    std::vector<int32_t> added;
    for (int32_t index = wanted - 1; index >= size; --index) added.push_back(index);
    free.insert(free.begin(), added.begin(), added.end());
    size = std::max(size, wanted);
  }

  int32_t size_ = 0;
  int32_t reached_ = 0;
  std::vector<int32_t> free_;
  int32_t states_ = 0;
  std::vector<int32_t> free_states_;
};

}  // namespace hone
