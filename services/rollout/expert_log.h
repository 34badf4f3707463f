// The experts that consecutive tokens went to, in the form of Segment.experts.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace hone {

class ExpertLog {
 public:
  // `ids` has `width` for each token. What is known stays: a token that is prefilled again was
  // sampled from with its first experts.
  void Add(int64_t first_token, std::span<const int32_t> ids, int64_t width) {
    token_bytes_ = 2 * width;
    const int64_t first = first_token * width;
    if (std::ssize(bytes_) < 2 * first) bytes_.resize(2 * first, '\xFF');
    for (int64_t i = std::ssize(bytes_) / 2 - first; i < std::ssize(ids); ++i) {
      bytes_ += {static_cast<char>(ids[i]), static_cast<char>(ids[i] >> 8)};
    }
  }

  std::string Between(int64_t first_token, int64_t end) const {
    return bytes_.substr(std::min<size_t>(first_token * token_bytes_, bytes_.size()),
                         (end - first_token) * token_bytes_);
  }

 private:
  std::string bytes_;
  int64_t token_bytes_ = 0;
};

}  // namespace hone
