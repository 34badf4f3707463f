#include "common/weights/transfer/delta_code.h"

#include <ATen/Parallel.h>

#include <bit>
#include <cstring>
#include <vector>

#include "common/kernels/kernels.h"
#include "hwy/highway.h"

namespace hone {
namespace {

constexpr int kLongGap = 255;
constexpr int kLongStep = -128;
constexpr int64_t kWordsPerTask = 1 << 18;
constexpr int64_t kSampledWords = 2048;

struct Counts {
  int32_t changes = 0;
  int32_t long_gaps = 0;
  int32_t long_steps = 0;

  // Where each list begins.
  static int64_t long_gaps_at() { return sizeof(Counts); }
  int64_t long_steps_at() const { return long_gaps_at() + int64_t{4} * long_gaps; }
  int64_t gaps_at() const { return long_steps_at() + int64_t{2} * long_steps; }
  int64_t steps_at() const { return gaps_at() + changes; }
  int64_t bytes() const { return steps_at() + changes; }
};

struct Change {
  int32_t place;
  int16_t step;
};

template <typename T>
T Read(const uint8_t*& from) {
  T value;
  std::memcpy(&value, std::exchange(from, from + sizeof(T)), sizeof(T));
  return value;
}

template <typename T>
void Write(T value, uint8_t*& to) {
  std::memcpy(std::exchange(to, to + sizeof(T)), &value, sizeof(T));
}

bool IsLong(int16_t step) { return step <= kLongStep || step >= -kLongStep; }
Tensor IsLong(const Tensor& steps) { return steps.le(kLongStep).logical_or_(steps.ge(-kLongStep)); }

// Memory sets the pace, so the narrowest vectors do.
std::vector<Change> FindChanges(const int16_t* before, const int16_t* after, int64_t begin,
                                int64_t end) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::FixedTag<int16_t, 8> tag;
  std::vector<Change> changes;
  for (int64_t block = begin; block < end; block += 64) {
    uint64_t changed = 0;
    for (int64_t i = block; i < std::min(block + 64, end); i += 8) {
      const auto differs = hn::Ne(hn::LoadU(tag, before + i), hn::LoadU(tag, after + i));
      changed |= hn::BitsFromMask(tag, differs) << (i - block);
    }
    for (; changed != 0; changed &= changed - 1) {
      const auto place = static_cast<int32_t>(block + std::countr_zero(changed));
      changes.push_back({place, static_cast<int16_t>(after[place] - before[place])});
    }
  }
  return changes;
}

template <typename Visit>
void ForEachChange(const std::vector<std::vector<Change>>& lists, const Visit& visit) {
  int32_t last = -1;
  for (const std::vector<Change>& changes : lists) {
    for (const auto [place, step] : changes) visit(place - std::exchange(last, place) - 1, step);
  }
}

}  // namespace

Tensor CodeChanges(const Tensor& before, const Tensor& after) {
  if (!after.is_cpu()) return CodeChangesWithAten(before, after);
  const int64_t words = after.numel() / 2;
  std::vector<std::vector<Change>> lists(CeilDiv(words, kWordsPerTask));
  at::parallel_for(0, std::ssize(lists), 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      lists[task] = FindChanges(static_cast<const int16_t*>(before.const_data_ptr()),
                                static_cast<const int16_t*>(after.const_data_ptr()),
                                task * kWordsPerTask, std::min((task + 1) * kWordsPerTask, words));
    }
  });
  Counts counts;
  ForEachChange(lists, [&](int32_t gap, int16_t step) {
    ++counts.changes;
    counts.long_gaps += gap >= kLongGap;
    counts.long_steps += IsLong(step);
  });
  if (counts.changes == 0) return at::empty({0}, at::kByte);

  Tensor code = at::empty({counts.bytes()}, at::kByte);
  uint8_t* long_gaps = code.data_ptr<uint8_t>();
  uint8_t* long_steps = long_gaps + counts.long_steps_at();
  uint8_t* gaps = long_gaps + counts.gaps_at();
  uint8_t* steps = long_gaps + counts.steps_at();
  Write(counts, long_gaps);
  ForEachChange(lists, [&](int32_t gap, int16_t step) {
    if (gap >= kLongGap) Write(gap, long_gaps);
    if (IsLong(step)) Write(step, long_steps);
    *gaps++ = std::min(gap, kLongGap);
    *steps++ = IsLong(step) ? kLongStep : step;
  });
  return code;
}

Tensor CodeChangesWithAten(const Tensor& before, const Tensor& after) {
  const Tensor all_steps = after.view(at::kShort) - before.to(after.device()).view(at::kShort);
  const Tensor places = all_steps.nonzero().view(-1);
  if (places.numel() == 0) return at::empty({0}, at::kByte);
  const Tensor steps = all_steps.index_select(0, places);
  const Tensor gaps =
      at::diff(places, 1, 0, /*prepend=*/at::full({1}, -1, places.options())).sub_(1).to(at::kInt);
  const Tensor is_long = IsLong(steps);
  const Tensor long_gaps = gaps.masked_select(gaps.ge(kLongGap));
  const Tensor long_steps = steps.masked_select(is_long);
  const Tensor counts = at::tensor({places.numel(), long_gaps.numel(), long_steps.numel()});
  std::vector<Tensor> lists = {counts.to(after.device(), at::kInt), long_gaps, long_steps,
                               gaps.clamp_max(kLongGap).to(at::kByte),
                               steps.masked_fill(is_long, kLongStep).to(at::kChar)};
  std::erase_if(lists, [](const Tensor& list) { return list.numel() == 0; });
  for (Tensor& list : lists) list = list.view(at::kByte);
  return at::cat(lists).cpu();
}

int64_t EstimateCodeBytes(const Tensor& before, const Tensor& after) {
  const int64_t words = after.numel() / 2;
  // Odd, to meet both halves of wider values.
  const int64_t stride = (words / kSampledWords) | 1;
  const auto sample = [&](const Tensor& bucket) {
    return bucket.view(at::kShort).slice(0, 0, words, stride).cpu();
  };
  const Tensor steps = sample(after) - sample(before);
  return 2 * (steps.count_nonzero() + IsLong(steps).sum()).item<int64_t>() * words / steps.numel();
}

bool ApplyChanges(std::span<const uint8_t> code, const Tensor& bucket) {
  if (code.size() < sizeof(Counts)) return code.empty();
  const uint8_t* long_gaps = code.data();
  const auto counts = Read<Counts>(long_gaps);
  if (std::min({counts.changes, counts.long_gaps, counts.long_steps}) < 0 ||
      counts.bytes() != std::ssize(code)) {
    return false;
  }
  const uint8_t* const first_long_step = code.data() + counts.long_steps_at();
  const uint8_t* const gaps = code.data() + counts.gaps_at();
  const uint8_t* const steps = code.data() + counts.steps_at();
  const uint8_t* long_steps = first_long_step;
  auto* const words = static_cast<uint16_t*>(bucket.data_ptr());
  const int64_t size = bucket.numel() / 2;
  for (int64_t i = 0, place = -1; i < counts.changes; ++i) {
    int64_t gap = gaps[i];
    int step = static_cast<int8_t>(steps[i]);
    if (gap == kLongGap) {
      if (long_gaps == first_long_step) return false;
      gap = Read<uint32_t>(long_gaps);
    }
    if (step == kLongStep) {
      if (long_steps == gaps) return false;
      step = Read<int16_t>(long_steps);
    }
    place += gap + 1;
    if (place >= size) return false;
    words[place] += step;
  }
  return true;
}

}  // namespace hone
