#include "common/hub/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace hone {

ProgressBar::ProgressBar(std::string label, int64_t total_bytes, int64_t done_bytes)
    : label_(std::move(label)),
      total_(total_bytes),
      first_(done_bytes),
      done_(done_bytes),
      terminal_(isatty(STDERR_FILENO) == 1),
      started_(absl::Now()) {
  Draw(/*last=*/false);
}

ProgressBar::~ProgressBar() { Draw(/*last=*/true); }

void ProgressBar::Update(int64_t done_bytes) {
  done_ = done_bytes;
  first_ = std::min(first_, done_);
  const absl::Duration interval = terminal_ ? absl::Milliseconds(100) : absl::Seconds(10);
  if (absl::Now() - drawn_ >= interval) Draw(/*last=*/false);
}

void ProgressBar::Draw(bool last) {
  constexpr int64_t kWidth = 12;  // leaves room for a shard's name in 80 columns
  drawn_ = absl::Now();
  if (total_ < 1'000'000) return;
  const double seconds = std::max(absl::ToDoubleSeconds(drawn_ - started_), 1e-3);
  const int64_t filled = std::min(done_, total_) * kWidth / total_;
  absl::FPrintF(stderr, "%s%s [%s%s] %.1f/%.1f MB %.1f MB/s%s%s", terminal_ ? "\r" : "", label_,
                std::string(filled, '#'), std::string(kWidth - filled, '.'), done_ / 1e6,
                total_ / 1e6, (done_ - first_) / 1e6 / seconds, terminal_ ? "\x1b[K" : "",
                last || !terminal_ ? "\n" : "");
}

}  // namespace hone
