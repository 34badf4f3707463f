// Lays the branches of a group out as one tree, in which a shared prefix stands once.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "hone/v1/batch.pb.h"
#include "services/orchestrator/sampling/group.h"

namespace hone {

// How the tokens of one sample are trained.
struct SampleWeights {
  int32_t sample = 0;
  float advantage = 0;
  float rl = 0;      // of a sampled token
  float ref_kl = 0;  // likewise
  float ce = 0;      // of a token of a reply
};

class TokenTree {
 public:
  // Its prompt follows whatever the tree holds already. The rest gets a segment of its own.
  void Add(const Branch& branch, const SampleWeights& weights);

  // Parents come before their children.
  void AppendTo(v1::TokenForest& forest, const std::string& environment) &&;

 private:
  struct Node {
    v1::Segment segment;
    std::vector<Node> children;
  };

  Node& Reach(const Branch& branch);
  void Split(Node& node, int length) const;
  static void Emit(Node& node, int parent, const std::string& environment, v1::TokenForest& forest);

  Node top_;                 // holds no token
  size_t expert_bytes_ = 0;  // for each token
};

}  // namespace hone
