// For tests of the scheduler: a model whose next token is a hash of all that a row can see, and
// of its tenant.
#pragma once

#include <gtest/gtest.h>

#include "common/base/random.h"
#include "services/rollout/scheduler.h"

namespace hone {

using Tokens = std::vector<int64_t>;

inline constexpr int32_t kStop = 0;

inline int64_t NextToken(const Tokens& context, float uniform, TenantId tenant) {
  auto hash = static_cast<uint64_t>(uniform * 0x1p24F) + (tenant << 24);
  for (const int64_t token : context) hash = MixSeed(hash, token);
  return static_cast<int64_t>(hash % 40);
}

// One turn, after the prompt and `before`.
inline Tokens SampleAlone(const v1::StartGroup& request, uint64_t seed, const Tokens& before = {},
                          TenantId tenant = 0) {
  Tokens context(request.prompt_ids().begin(), request.prompt_ids().end());
  context.insert(context.end(), before.begin(), before.end());
  Tokens sampled;
  do {
    sampled.push_back(NextToken(context, UniformAt(seed, before.size() + sampled.size()), tenant));
    context.push_back(sampled.back());
  } while (sampled.back() != kStop && std::ssize(sampled) < request.max_tokens());
  return sampled;
}

class HashModel {
 public:
  explicit HashModel(int32_t pages) : cache_(int64_t{pages} * kPageTokens, -1) {}

  // Of tenant 0.
  RunOutcome Step(Scheduler& scheduler, int64_t version_step = 0) {
    return StepAll(scheduler, version_step).runs[0];
  }

  StepOutcome StepAll(Scheduler& scheduler, int64_t version_step = 0) {
    while (std::optional<StepPlan> plan = scheduler.Plan()) drawn_.push_back(Run(*plan));
    if (answered_ == drawn_.size()) {
      EXPECT_TRUE(scheduler.idle());
      return {};
    }
    const Tokens tokens = drawn_.at(answered_++);
    for (auto& [tenant, version] : versions_) version.set_step(version_step);
    return scheduler.Advance({tokens, std::vector<float>(tokens.size())}, versions_, /*now=*/1);
  }

  int64_t prefilled = 0;
  StepPlan last_plan;

 private:
  Tokens Run(StepPlan& plan) {
    for (size_t row = 0; row < plan.awaited_draws.size(); ++row) {
      if (plan.awaited_draws[row] >= 0)
        plan.tokens[row] = drawn_.back().at(plan.awaited_draws[row]);
    }
    for (size_t row = 0; row < plan.tokens.size(); ++row) {
      cache_.at(plan.slots[row]) = plan.tokens[row];
    }
    if (!plan.decodes()) prefilled += std::ssize(plan.tokens);
    const std::vector<Tokens> contexts = Contexts(plan);
    std::vector<TenantId> tenants;
    for (const auto& [tenant, begin, end] : plan.ranges) {
      EXPECT_EQ(begin, std::ssize(tenants));
      tenants.resize(end, tenant);
      versions_.try_emplace(tenant);
    }
    EXPECT_EQ(tenants.size(), plan.tokens.size());
    last_plan = plan;
    Tokens tokens;
    for (size_t i = 0; i < plan.drawing_rows.size(); ++i) {
      const Tokens& context = contexts.at(plan.drawing_rows[i]);
      EXPECT_EQ(plan.positions[plan.drawing_rows[i]] + 1, std::ssize(context));
      tokens.push_back(NextToken(context, plan.uniforms[i], tenants.at(plan.drawing_rows[i])));
    }
    return tokens;
  }

  std::vector<Tokens> Contexts(const StepPlan& plan) const {
    std::vector<Tokens> contexts(plan.segments.empty() ? 0 : plan.tokens.size());
    for (const PackedSegment& segment : plan.segments) {
      for (int32_t row = segment.begin; row < segment.subtree_end; ++row) {
        contexts[row].insert(contexts[row].end(), plan.tokens.begin() + segment.begin,
                             plan.tokens.begin() + std::min(row + 1, segment.end));
      }
    }
    const auto read = [&](const PagedTokens& prompt, const PagedTokens& own, int32_t own_length) {
      Tokens& context = contexts.emplace_back();
      for (int32_t i = 0; i < prompt.length; ++i) context.push_back(cache_.at(prompt.Slot(i)));
      for (int32_t i = 0; i < own_length; ++i) context.push_back(cache_.at(own.Slot(i)));
    };
    for (const PagedGroup& group : plan.groups) {
      for (const PagedTokens& own : group.sequences) read(group.prompt, own, own.length);
    }
    for (const auto& [prompt, own, rows] : plan.extensions) {
      for (int32_t row = 1; row <= rows; ++row) read(prompt, own, own.length - rows + row);
    }
    EXPECT_EQ(contexts.size(), plan.tokens.size());
    return contexts;
  }

  Tokens cache_;
  std::vector<Tokens> drawn_;
  TenantVersions versions_;
  size_t answered_ = 0;
};

inline v1::StartGroup HashedRequest(int64_t id, int prompt, int sequences, int max_tokens) {
  v1::StartGroup request;
  request.set_group_id(id);
  for (int i = 0; i < prompt; ++i)
    request.add_prompt_ids(static_cast<int32_t>(MixSeed(id, i) % 99));
  for (int i = 0; i < sequences; ++i) request.add_seeds(MixSeed(id, 1000 + i));
  request.set_max_tokens(max_tokens);
  return request;
}

}  // namespace hone
