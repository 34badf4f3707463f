// Weights of which a process keeps one part.
//
// The model's tensors are then hollow: they have their shapes, and memory only while someone who
// has gathered the parts lends it to them.
#pragma once

#include <span>
#include <vector>

#include "common/kernels/matrix.h"

namespace hone {

// Stands for the embedding, the last norm and the head.
inline constexpr int64_t kOuterLayer = -1;

// In values. A part, and each stack in a sharded layer, starts at a block of 8-bit moments.
inline constexpr int64_t kShardAlignment = 256;

// Makes `hollow`, and all other views of its storage, read and write there. Null takes it back.
void LendMemory(const Tensor& hollow, void* memory);
Tensor HollowTensor(int64_t size, const at::TensorOptions& options);

// One of the equal parts of a flat buffer.
struct Shard {
  struct Storage {
    Tensor hollow;
    int64_t offset = 0;  // in the buffer, in bytes
  };

  int64_t layer = kOuterLayer;
  Tensor part;
  std::vector<Storage> storages;
  // Both are undefined for frozen weights.
  Tensor grad;
  Tensor hollow_grad;
  // It is gathered only among the ranks that have the same experts, and gives just those.
  bool own_experts = false;
};

struct Shards {
  int index = 0;
  int count = 1;
  bool on_host = false;
  int expert_parts = 1;  // each is held by as many consecutive ranks
  std::vector<Shard> loaded;

  // If not, load the weights with no Shards.
  bool hollow() const { return count > 1 || on_host; }
  int64_t PartOf(int64_t size) const;
  // Zeros, where parts are kept. `device` is the one that they are gathered on.
  Tensor NewPart(int64_t size, at::ScalarType type, at::Device device) const;
  // Keeps a part of these tensors' storages, and leaves them hollow.
  void Divide(std::span<const Tensor> tensors, int64_t layer);
};

}  // namespace hone
