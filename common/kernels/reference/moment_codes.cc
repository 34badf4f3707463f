#include "common/kernels/reference/moment_codes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hone {

std::array<float, kMomentCodes> MomentLevels(bool is_signed) {
  constexpr int kDecades = 7;
  std::array<float, kMomentCodes> levels = {0, 1};
  int count = 2;
  for (int decade = 0; decade < kDecades; ++decade) {
    const int cells = (is_signed ? 1 : 2) << decade;
    const double top = std::pow(10, decade + 1 - kDecades);
    for (int cell = 0; cell < cells; ++cell) {
      const auto middle = static_cast<float>(top * std::lerp(0.1, 1.0, (cell + 0.5) / cells));
      levels[count++] = middle;
      if (is_signed) levels[count++] = -middle;
    }
  }
  std::ranges::sort(levels);
  return levels;
}

Tensor MomentTables() {
  Tensor tables = at::full({2, 2, kMomentCodes}, INFINITY, at::kFloat);
  auto table = tables.accessor<float, 3>();
  for (int moment = 0; moment < 2; ++moment) {
    const auto levels = MomentLevels(/*is_signed=*/moment == 0);
    std::ranges::copy(levels, &table[moment][0][0]);
    for (int code = 0; code + 1 < kMomentCodes; ++code) {
      table[moment][1][code] = std::midpoint(levels[code], levels[code + 1]);
    }
  }
  table[1][1][0] = 0;
  return tables;
}

AdamWFactors FactorsOf(const AdamWStep& step) {
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step.step); };
  return {.grad_scale = static_cast<float>(step.grad_scale),
          .decay = static_cast<float>(step.lr * step.weight_decay),
          .first_rate = static_cast<float>(1 - step.beta1),
          .second_rate = static_cast<float>(1 - step.beta2),
          .step_size = static_cast<float>(step.lr / correction(step.beta1)),
          .second_correction = static_cast<float>(1 / std::sqrt(correction(step.beta2))),
          .epsilon = static_cast<float>(step.epsilon)};
}

}  // namespace hone
