#include "services/trainer/packer.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/images/image_tokens.h"

namespace hone {
namespace {

absl::Status CheckSegment(const v1::Segment& segment, int index, int64_t vocab) {
  const auto broken = [index](std::string_view why) {
    return absl::DataLossError(absl::StrCat("segment ", index, " of the batch ", why));
  };
  const int size = segment.token_ids_size();
  const int sampled = segment.logprobs_size();
  const auto fits = [size](int length) { return length == 0 || length == size; };
  const auto with_logprobs = [sampled](int length) { return length == 0 || length == sampled; };
  if (segment.parent() < -1 || segment.parent() >= index) return broken("precedes its parent");
  if (size == 0) return broken("is empty");
  if (!fits(sampled) || !fits(segment.ce_weights_size()) || segment.rl_weights_size() != sampled ||
      segment.advantages_size() != sampled || !with_logprobs(segment.ref_kl_weights_size()) ||
      !with_logprobs(segment.old_logprobs_size())) {
    return broken("has streams of different lengths");
  }
  if (segment.parent() < 0 && IsTrained(segment, 0)) {
    return broken("trains a first token, which nothing predicts");
  }
  if (!LieWithin(segment.images(), size)) return broken("has an image outside its tokens");
  const auto [least, most] = std::ranges::minmax(segment.token_ids());
  return least < 0 || most >= vocab ? broken("has a token outside the vocabulary")
                                    : absl::OkStatus();
}

bool TrainsAnything(const v1::Segment& segment) {
  for (int i = 0; i < segment.token_ids_size(); ++i) {
    if (IsTrained(segment, i)) return true;
  }
  return false;
}

class Packer {
 public:
  Packer(const v1::TokenForest& forest, int64_t max_tokens, bool packing,
         const std::vector<bool>& idle)
      : forest_(forest),
        max_tokens_(max_tokens),
        packing_(packing),
        nodes_(forest.segments_size()) {
    // Children come after their parents, so this meets them first. Untrained branches are left out.
    for (int index = forest.segments_size() - 1; index >= 0; --index) {
      const v1::Segment& segment = forest.segments(index);
      Node& node = nodes_[index];
      const bool leaf = node.children.empty();
      node.to_train = (idle.empty() || !idle[index]) && TrainsAnything(segment);
      if (leaf && !node.to_train) continue;
      // Nothing is predicted from a leaf's last token, but an image needs all its rows.
      node.rows = segment.token_ids_size();
      if (leaf && LieWithin(segment.images(), node.rows - 1)) --node.rows;
      node.subtree_rows += node.rows;
      (segment.parent() < 0 ? roots_ : nodes_[segment.parent()].children).push_back(index);
      if (segment.parent() >= 0) nodes_[segment.parent()].subtree_rows += node.subtree_rows;
    }
  }

  std::vector<MicroBatch> Pack() && {
    for (auto root = roots_.rbegin(); root != roots_.rend(); ++root) {
      MakeRoom(packing_ ? nodes_[*root].subtree_rows : max_tokens_);
      Visit(*root);
    }
    return std::move(micro_batches_);
  }

 private:
  struct Node {
    std::vector<int> children;  // last first
    int32_t rows = 0;
    int64_t subtree_rows = 0;
    int64_t next_position = 0;  // once it is placed
    bool to_train = false;      // until it is first placed
  };

  void MakeRoom(int64_t rows) {
    if (!micro_batches_.empty()) {
      const MicroBatch& last = micro_batches_.back();
      if (last.targets.empty() || std::ssize(last.tokens) + rows <= max_tokens_) return;
    }
    micro_batches_.emplace_back();
    placed_.clear();
  }

  void Visit(int index) {
    path_.push_back(index);
    const std::vector<int>& children = nodes_[index].children;
    for (auto child = children.rbegin(); child != children.rend(); ++child) Visit(*child);
    if (children.empty()) {
      int64_t missing = 0;
      for (size_t i = placed_.size(); i < path_.size(); ++i) missing += nodes_[path_[i]].rows;
      MakeRoom(missing);
      while (placed_.size() < path_.size()) Place(path_[placed_.size()]);
    }
    path_.pop_back();
    placed_.pop_back();
  }

  // Appends a segment whose ancestors are all in the current micro-batch.
  void Place(int index) {
    MicroBatch& micro = micro_batches_.back();
    const v1::Segment& segment = forest_.segments(index);
    Node& node = nodes_[index];
    const auto begin = static_cast<int32_t>(micro.tokens.size());
    const int32_t end = begin + node.rows;
    const int32_t parent_row = placed_.empty() ? -1 : micro.segments[placed_.back()].end - 1;
    const int64_t first_position = placed_.empty() ? 0 : nodes_[segment.parent()].next_position;
    node.next_position =
        AppendPositions(first_position, node.rows, segment.images(), micro.positions);

    for (int32_t i = 0; i < node.rows; ++i) {
      micro.tokens.push_back(segment.token_ids(i));
      micro.row_keys.push_back(RowKey(index, i));
    }
    for (int i = 0; node.to_train && i < segment.token_ids_size(); ++i) {
      if (!IsTrained(segment, i)) continue;
      micro.predicting_rows.push_back(i == 0 ? parent_row : begin + i - 1);
      micro.targets.push_back(segment.token_ids(i));
      micro.places.push_back({index, i});
    }
    node.to_train = false;

    for (const size_t ancestor : placed_) micro.segments[ancestor].subtree_end = end;
    const auto depth = static_cast<int32_t>(placed_.size());
    placed_.push_back(micro.segments.size());
    if (node.rows > 0) micro.segments.push_back({begin, end, end, depth});
  }

  const v1::TokenForest& forest_;
  const int64_t max_tokens_;
  const bool packing_;
  std::vector<Node> nodes_;
  std::vector<int> roots_;  // last first
  std::vector<MicroBatch> micro_batches_;
  // From a root to the segment being visited, and where its first few are in the micro-batch.
  std::vector<int> path_;
  std::vector<size_t> placed_;
};

}  // namespace

absl::StatusOr<std::vector<MicroBatch>> PackBatch(const v1::TokenForest& forest, int64_t max_tokens,
                                                  int64_t vocab, bool packing,
                                                  const std::vector<bool>& idle) {
  for (int index = 0; index < forest.segments_size(); ++index) {
    HONE_RETURN_IF_ERROR(CheckSegment(forest.segments(index), index, vocab));
  }
  return Packer(forest, max_tokens, packing, idle).Pack();
}

std::vector<std::span<const MicroBatch>> CutIntoParts(std::span<const MicroBatch> batch,
                                                      const BatchCounts& counts,
                                                      bool whole_samples) {
  std::vector<size_t> last_of(counts.sample_rl.size());
  for (size_t i = 0; whole_samples && i < batch.size(); ++i) {
    for (const TokenPlace place : batch[i].places) last_of[counts.sample_of[place.segment]] = i;
  }
  std::vector<std::span<const MicroBatch>> parts;
  for (size_t i = 0, first = 0, last = 0; i < batch.size(); ++i) {
    for (const TokenPlace place : batch[i].places) {
      last = std::max(last, last_of[counts.sample_of[place.segment]]);
    }
    if (last > i) continue;
    parts.push_back(batch.subspan(first, i + 1 - first));
    first = i + 1;
  }
  return parts;
}

}  // namespace hone
