#include "services/trainer/loss/policy_loss.h"

#include "tests/support/tensors.h"

namespace hone {
namespace {

PolicyTokens WorkedExample() {
  return {.logprobs = at::tensor({0.55F, 0.8F, 0.2F, 0.8F}).log(),
          .sampler_logprobs = at::full({4}, 0.5).log(),
          .advantages = at::tensor({1.F, 1.F, -1.F, -1.F}),
          .weights = at::ones({4})};
}

TEST(PolicyLossTest, DefaultMatchesTheWorkedExample) {
  const PolicyTokens tokens = WorkedExample();
  const PolicyTerms terms = PolicyLoss(tokens, {});
  EXPECT_TRUE(Close(terms.dropped, at::tensor({0, 1, 1, 0}), 0));
  EXPECT_NEAR(terms.loss.mean().item<double>(), 0.1253226, 1e-6);
  EXPECT_TRUE(
      Close(terms.grad / 4, at::tensor({-0.2749523, 0.0002350, -0.0004581, 0.4002350}), 1e-6));
  EXPECT_TRUE(Close(MismatchKl(tokens.logprobs - tokens.sampler_logprobs),
                    at::tensor({0.004690, 0.129996, 0.316291, 0.129996}), 1e-5));
}

TEST(PolicyLossTest, IpoMatchesTheWorkedExample) {
  v1::LossSpec spec;
  spec.set_type(v1::LOSS_TYPE_IPO);
  const PolicyTerms terms = PolicyLoss(WorkedExample(), spec);
  EXPECT_TRUE(Close(terms.dropped, at::tensor({0, 1, 1, 1}), 0));
  EXPECT_NEAR(terms.loss.mean().item<double>(), -0.2746774, 1e-6);
  EXPECT_TRUE(
      Close(terms.grad / 4, at::tensor({-0.2749523, 0.0002350, -0.0004581, 0.0002350}), 1e-6));
}

bool IsFinite(const PolicyTerms& terms) {
  return (terms.loss.isfinite() & terms.grad.isfinite()).all().item<bool>();
}

TEST(PolicyLossTest, AnInfiniteRatioOnADroppedTokenStaysFinite) {
  const Tensor far = at::full({2}, -200.0);
  const PolicyTokens tokens = {at::zeros({2}), far, at::tensor({1.F, 0.F}), at::ones({2}), far};
  EXPECT_TRUE(IsFinite(PolicyLoss(tokens, {})));
  EXPECT_TRUE(IsFinite(ClipLoss(tokens, {})));
  EXPECT_TRUE(IsFinite(SequenceClipLoss(tokens, at::zeros({2}, at::kLong), 1, {})));
}

TEST(PolicyLossTest, ATokenWithNoWeightAddsNothingWhateverItHolds) {
  for (const float junk : {NAN, INFINITY, -INFINITY, -200.F}) {
    const Tensor values = at::tensor({-1.F, junk, junk});
    const PolicyTokens tokens = {at::tensor({-1.1F, -1.F, -1.F}), values, values,
                                 at::tensor({1.F, 0.F, 0.F}), values};
    for (const PolicyTerms& terms :
         {PolicyLoss(tokens, {}), ClipLoss(tokens, {}),
          SequenceClipLoss(tokens, at::tensor({0L, 0L, 1L}), 2, {}), TeacherLoss(tokens, values),
          ReferenceKl(tokens, values), CrossEntropy(values, tokens.weights)}) {
      EXPECT_TRUE(IsFinite(terms)) << junk;
      EXPECT_TRUE(at::equal(terms.loss != 0, tokens.weights != 0)) << junk;
      EXPECT_TRUE(at::equal(terms.grad != 0, tokens.weights != 0)) << junk;
    }
  }
}

}  // namespace
}  // namespace hone
