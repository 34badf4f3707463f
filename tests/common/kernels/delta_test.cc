#include <gtest/gtest.h>

#include <random>

#include "common/kernels/reference/delta_chunks.h"
#include "common/kernels/reference/reference_kernels.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

Tensor Random(at::IntArrayRef shape, at::ScalarType type = TestBackend().dtype) {
  return at::randn(shape).to(TestBackend().device, type);
}

Tensor Ids(const std::vector<int64_t>& ids) { return ToDevice(ids, TestBackend().device); }

DeltaLayout RandomLayout(int64_t key_heads, int64_t value_heads, int64_t key_dim,
                         int64_t value_dim) {
  DeltaLayout layout = {key_heads, value_heads, key_dim, value_dim};
  layout.convolution.value = Random({layout.channels(), 1, 4});
  // From heads that forget nothing to those that forget all.
  layout.decay_log.value = at::linspace(-6, 4, value_heads).to(TestBackend().device);
  layout.step_bias.value = Random({value_heads}, at::kFloat);
  return layout;
}

Tensor RandomInput(int64_t rows, const DeltaLayout& layout) {
  return Random({rows, layout.channels() + layout.values() + 2 * layout.value_heads});
}

RecurrentState RandomState(int64_t slots, const DeltaLayout& layout) {
  return {Random({slots, layout.value_heads, layout.key_dim, layout.value_dim}, at::kFloat),
          Random({slots, layout.history(), layout.channels()})};
}

RecurrentState CopyOf(const RecurrentState& state) {
  return {state.matrices.clone(), state.history.clone()};
}

TEST(DeltaTest, TheFusedStepMatchesTheReferenceInPlaceAndWhenItForks) {
  const Kernels& kernels = *TestBackend({.unproven = true}).kernels;
  at::manual_seed(0);
  for (const DeltaLayout& layout :
       {RandomLayout(3, 6, 128, 128), RandomLayout(2, 2, 128, 128), RandomLayout(1, 3, 7, 21)}) {
    const Tensor input = RandomInput(4, layout);
    const StateSlots slots = {Ids({0, 0, 3, 5}), Ids({1, 2, 3, 5})};
    const RecurrentState state = RandomState(6, layout);
    const RecurrentState expected = CopyOf(state);
    EXPECT_TRUE(Close(kernels.DeltaStep(input, layout, state, slots),
                      ReferenceKernels().DeltaStep(input, layout, expected, slots)));
    EXPECT_TRUE(Close(state.matrices, expected.matrices));
    EXPECT_TRUE(state.history.equal(expected.history));
  }
}

// Each segment's slot is its index, and the one after them all is empty.
std::vector<PackedSegment> RandomForest(std::mt19937& random, bool roots,
                                        std::vector<int64_t>& parents) {
  constexpr int kSegments = 7;
  std::vector<PackedSegment> segments;
  std::vector<int64_t> path;
  for (int32_t index = 0, row = 0; index < kSegments; ++index) {
    path.resize(roots ? 0 : random() % (path.size() + 1));
    parents.push_back(roots ? index : path.empty() ? kSegments : path.back());
    const auto end = static_cast<int32_t>(row + 1 + random() % (random() % 2 == 0 ? 3 : 140));
    segments.push_back({std::exchange(row, end), end, end, static_cast<int32_t>(path.size())});
    path.push_back(index);
  }
  return segments;
}

TEST(DeltaTest, ChunksOfAnyForestGiveWhatTokensDoOneByOne) {
  for (int seed = 0; seed < 6; ++seed) {
    std::mt19937 random(seed);
    at::manual_seed(seed);
    const bool resumes = seed % 3 == 0;
    const DeltaLayout layout = RandomLayout(2, 4, 8, 12);
    std::vector<int64_t> parents;
    const std::vector<PackedSegment> segments = RandomForest(random, resumes, parents);
    const Tensor input = RandomInput(segments.back().end, layout);
    const RecurrentState state = RandomState(std::ssize(segments) + 1, layout);
    state.matrices[-1].zero_();
    state.history[-1].zero_();
    const RecurrentState expected = CopyOf(state);
    std::vector<Tensor> outs;
    for (int64_t index = 0; index < std::ssize(segments); ++index) {
      for (int32_t row = segments[index].begin; row < segments[index].end; ++row) {
        const StateSlots slots = {Ids({row == segments[index].begin ? parents[index] : index}),
                                  Ids({index})};
        outs.push_back(
            ReferenceKernels().DeltaStep(input.narrow(0, row, 1), layout, expected, slots));
      }
    }
    const Tensor own = at::arange(std::ssize(segments)).to(input.device());
    const DeltaChunks chunks(segments, layout, resumes, input.device());
    EXPECT_TRUE(Close(chunks.Forward(input, layout, state, {resumes ? own : Tensor(), own}).out,
                      at::cat(outs)))
        << seed;
    EXPECT_TRUE(Close(state.matrices, expected.matrices)) << seed;
    EXPECT_TRUE(state.history.equal(expected.history)) << seed;
  }
}

}  // namespace
}  // namespace hone
