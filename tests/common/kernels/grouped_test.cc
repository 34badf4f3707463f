#include <gtest/gtest.h>

#include "tests/support/tensors.h"

namespace hone {
namespace {

void ExpectEachGroupsOwnProducts(const Backend& backend, GroupedUse use, int64_t rows,
                                 int64_t columns, double tolerance) {
  const std::vector<int64_t> counts = {0, 5, 1, 0, 70, 2, 3, 1, 1, 19, 4, 2, 130, 0};
  const RowGroups groups(ToDevice(counts, backend.device));
  const auto random = [&](at::IntArrayRef shape) { return at::randn(shape).to(backend.options()); };
  const Tensor weights = random({std::ssize(counts), rows, columns});
  const Tensor x = random({238, columns});
  const Tensor grad = random({238, rows});
  const Tensor owners = at::repeat_interleave(groups.counts());
  const Tensor own = weights.index_select(0, owners).to(at::kDouble);
  const Tensor wide_x = x.to(at::kDouble).unsqueeze(2);
  const Tensor wide_grad = grad.to(at::kDouble).unsqueeze(2);

  const auto matrix = backend.kernels->GroupMatrices(weights, use);
  EXPECT_TRUE(
      Close(matrix->Times(x, groups, /*transposed=*/false), own.bmm(wide_x).squeeze(2), tolerance));
  EXPECT_TRUE(Close(matrix->Times(grad, groups, /*transposed=*/true),
                    own.mT().bmm(wide_grad).squeeze(2), tolerance));
  const Tensor sum = at::ones_like(weights, at::kFloat);
  matrix->AddGradient(grad, x, groups, sum);
  EXPECT_TRUE(Close(
      sum, at::ones_like(weights, at::kDouble).index_add_(0, owners, wide_grad * wide_x.mT())));
}

TEST(GroupedMatrixTest, EachGroupMeetsItsOwnMatrix) {
  at::manual_seed(0);
  for (const GroupedUse use :
       {GroupedUse(), {.frozen = true}, {.adapter = true}, {.grouped = false}}) {
    for (const auto& [rows, columns] : {std::pair(64, 128), {8, 72}, {37, 5}}) {
      ExpectEachGroupsOwnProducts(TestBackend(), use, rows, columns, Tolerance());
    }
  }
}

TEST(GroupedMatrixTest, Fp8IsWithinItsRounding) {
  const absl::StatusOr<Backend> backend =
      ChooseBackend(TestBackend().device.type(), {}, {.fp8 = true});
  if (!backend.ok() || backend->device.is_cpu()) GTEST_SKIP() << "FP8 products need a Hopper GPU";
  for (const GroupedUse use : {GroupedUse(), {.frozen = true}, {.grouped = false}}) {
    ExpectEachGroupsOwnProducts(*backend, use, 256, 128, 0.08);
  }
}

}  // namespace
}  // namespace hone
