#include "services/orchestrator/rl/token_tree.h"

#include <algorithm>

namespace hone {
namespace {

template <typename T>
void MoveTail(google::protobuf::RepeatedField<T>& from, int keep,
              google::protobuf::RepeatedField<T>& to) {
  if (from.empty()) return;
  to.Assign(from.begin() + keep, from.end());
  from.Truncate(keep);
}

int SharedLength(const v1::Segment& segment, std::span<const int32_t> ids) {
  return static_cast<int>(std::ranges::mismatch(ids, segment.token_ids()).in1 - ids.begin());
}

// Gives `to` the images that start at that token or later.
void CopyImagesFrom(int token, const ImageRefs& images, v1::Segment& to) {
  for (const v1::ImageRef& image : images) {
    if (image.first_token() >= token)
      (*to.add_images() = image).set_first_token(image.first_token() - token);
  }
}

}  // namespace

void TokenTree::Add(const Branch& branch, const SampleWeights& weights) {
  expert_bytes_ = branch.prompt_experts.size() / std::max<size_t>(branch.prompt.size(), 1);
  v1::Segment& segment = Reach(branch).children.emplace_back().segment;
  if (!branch.experts.empty()) segment.set_experts(branch.experts);
  segment.set_sample(weights.sample);
  segment.mutable_token_ids()->Assign(branch.token_ids.begin(), branch.token_ids.end());
  segment.mutable_logprobs()->Assign(branch.logprobs.begin(), branch.logprobs.end());
  for (const TokenOrigin origin : branch.origins) {
    const bool sampled = origin == TokenOrigin::kSampled;
    segment.add_advantages(sampled ? weights.advantage : 0);
    segment.add_rl_weights(sampled ? weights.rl : 0);
    if (weights.ref_kl != 0) segment.add_ref_kl_weights(sampled ? weights.ref_kl : 0);
    if (weights.ce != 0) segment.add_ce_weights(origin == TokenOrigin::kReply ? weights.ce : 0);
  }
}

// The node that ends with the prompt's last token, which it adds or splits off if need be. A
// group's branches all have the same images, so they never part within one.
TokenTree::Node& TokenTree::Reach(const Branch& branch) {
  std::span<const int32_t> ids = branch.prompt;
  Node* node = &top_;
  while (!ids.empty()) {
    const auto shared = [&](const Node& child) { return SharedLength(child.segment, ids); };
    const auto best = std::ranges::max_element(node->children, {}, shared);
    if (best == node->children.end() || shared(*best) == 0) {
      Node& added = node->children.emplace_back();
      added.segment.mutable_token_ids()->Assign(ids.begin(), ids.end());
      const auto known = static_cast<int>(branch.prompt.size() - ids.size());
      CopyImagesFrom(known, branch.images, added.segment);
      if (expert_bytes_ > 0)
        added.segment.set_experts(branch.prompt_experts.substr(known * expert_bytes_));
      return added;
    }
    const int length = shared(*best);
    if (length < best->segment.token_ids_size()) Split(*best, length);
    ids = ids.subspan(length);
    node = &*best;
  }
  return *node;
}

void TokenTree::Split(Node& node, int length) const {
  Node tail = {.children = std::exchange(node.children, {})};
  v1::Segment& from = node.segment;
  v1::Segment& to = tail.segment;
  if (from.has_sample()) to.set_sample(from.sample());
  MoveTail(*from.mutable_token_ids(), length, *to.mutable_token_ids());
  MoveTail(*from.mutable_logprobs(), length, *to.mutable_logprobs());
  MoveTail(*from.mutable_advantages(), length, *to.mutable_advantages());
  MoveTail(*from.mutable_rl_weights(), length, *to.mutable_rl_weights());
  MoveTail(*from.mutable_ce_weights(), length, *to.mutable_ce_weights());
  MoveTail(*from.mutable_ref_kl_weights(), length, *to.mutable_ref_kl_weights());
  CopyImagesFrom(length, from.images(), to);
  from.mutable_images()->DeleteSubrange(from.images_size() - to.images_size(), to.images_size());
  if (const size_t kept = length * expert_bytes_; kept < from.experts().size()) {
    to.set_experts(from.experts().substr(kept));
    from.mutable_experts()->resize(kept);
  }
  node.children.push_back(std::move(tail));
}

void TokenTree::Emit(Node& node, int parent, const std::string& environment,
                     v1::TokenForest& forest) {
  for (Node& child : node.children) {
    const int index = forest.segments_size();
    v1::Segment& segment = *forest.add_segments() = std::move(child.segment);
    if (parent >= 0) segment.set_parent(parent);
    if (segment.has_sample() && !environment.empty()) segment.set_environment(environment);
    Emit(child, index, environment, forest);
  }
}

void TokenTree::AppendTo(v1::TokenForest& forest, const std::string& environment) && {
  Emit(top_, /*parent=*/-1, environment, forest);
}

}  // namespace hone
