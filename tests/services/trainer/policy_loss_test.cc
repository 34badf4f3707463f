#include "services/trainer/loss/policy_loss.h"

#include "tests/support/tensors.h"

namespace hone {
namespace {

TEST(PolicyLossTest, MatchesTheWorkedExample) {
  const PolicyTerms terms = PolicyLoss({.logprobs = at::tensor({0.55F, 0.8F, 0.2F, 0.8F}).log(),
                                        .sampler_logprobs = at::full({4}, 0.5).log(),
                                        .advantages = at::tensor({1.F, 1.F, -1.F, -1.F}),
                                        .weights = at::ones({4})},
                                       {});
  EXPECT_TRUE(Close(terms.dropped, at::tensor({0, 1, 1, 0}), 0));
  EXPECT_NEAR(terms.loss.mean().item<double>(), 0.1253226, 1e-6);
  EXPECT_TRUE(
      Close(terms.grad / 4, at::tensor({-0.2749523, 0.0002350, -0.0004581, 0.4002350}), 1e-6));
  EXPECT_TRUE(Close(terms.mismatch_kl, at::tensor({0.004690, 0.129996, 0.316291, 0.129996}), 1e-5));
}

TEST(PolicyLossTest, AnInfiniteRatioOnADroppedTokenStaysFinite) {
  const PolicyTerms terms = PolicyLoss(
      {at::zeros({2}), at::full({2}, -200.0), at::tensor({1.F, 0.F}), at::ones({2})}, {});
  EXPECT_TRUE(terms.loss.isfinite().all().item<bool>());
  EXPECT_TRUE(terms.grad.isfinite().all().item<bool>());
}

}  // namespace
}  // namespace hone
