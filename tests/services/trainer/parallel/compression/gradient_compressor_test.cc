// Each method on threads with real sockets, against a statement of it in PyTorch's operators.
#include "services/trainer/parallel/compression/gradient_compressor.h"

#include <ATen/CPUGeneratorImpl.h>

#include "tests/support/groups.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

const std::vector<int64_t> kSizes = {3000, 0, 1, 64, 6935};
constexpr int64_t kValues = 10000;
constexpr v1::CompressionType kTypes[] = {v1::COMPRESSION_TYPE_TOP_K, v1::COMPRESSION_TYPE_FP16,
                                          v1::COMPRESSION_TYPE_RANDOM};

v1::CompressionSpec SpecOf(v1::CompressionType type, bool feedback, double ratio = 0.05) {
  v1::CompressionSpec spec;
  spec.set_type(type);
  spec.set_error_feedback(feedback);
  spec.set_ratio(ratio);
  return spec;
}

void OnMesh(int replicas, int shards, const std::function<void(const Mesh&)>& work) {
  v1::ParallelSpec layout;
  layout.set_dp_replicate(replicas);
  OnRanks(replicas * shards, [&](const MeetingPoint& where, int rank) {
    const Mesh mesh =
        Mesh::Form({rank, replicas * shards, where, "test"}, layout, at::kCPU).value();
    work(mesh);
    mesh.all->AllReduce(at::zeros({1}), Reduction::kSum).Await();
  });
}

// [replicas, values]: the same on every thread.
Tensor GradientsAt(int step, int replicas) {
  return at::randn({replicas, kValues}, at::make_generator<at::CPUGeneratorImpl>(step));
}

// A rank's compressor, over views of a buffer with large frozen values between them.
class Shard {
 public:
  Shard(const v1::CompressionSpec& spec, const Mesh& mesh)
      : mesh_(mesh), compressor(spec, /*seed=*/1, mesh, views_) {}

  // Returns this rank's result, having checked that the other replicas have the same bits.
  Tensor Exchange(const Tensor& gradient, int step) {
    at::_foreach_copy_(views_, gradient.to(buffer_.device()).split_with_sizes(kSizes));
    compressor.Exchange(step);
    EXPECT_EQ((buffer_ == kFrozen).sum().item<int64_t>(), buffer_.numel() - kValues);
    Tensor result = at::cat(views_).cpu();
    const Tensor first = result.clone();
    mesh_.replicas->Broadcast(first, 0).Wait();
    EXPECT_TRUE(first.view(at::kInt).equal(result.view(at::kInt)));
    return result;
  }
  Tensor residual() const { return at::cat(*compressor.residuals()).cpu(); }

 private:
  static constexpr float kFrozen = 12345.678F;

  std::vector<Tensor> Views() const {
    std::vector<Tensor> views;
    int64_t offset = 3;
    for (const int64_t size : kSizes) {
      views.push_back(buffer_.narrow(0, std::exchange(offset, offset + size + 3), size));
    }
    return views;
  }

  const Mesh& mesh_;
  const Tensor buffer_ =
      at::full({kValues + 100}, kFrozen, TestBackend().options().dtype(at::kFloat));
  const std::vector<Tensor> views_ = Views();

 public:
  GradientCompressor compressor;
};

Tensor SumInOrder(const Tensor& rows) {
  Tensor sum = at::zeros_like(rows[0]);
  for (const Tensor& row : rows.unbind()) sum += row;
  return sum;
}

// Replicas, and whether there is error feedback.
class CompressionTest : public testing::TestWithParam<std::tuple<int, bool>> {
 protected:
  // compress(u, result) states what each replica sends of its row of u.
  void ExpectSteps(v1::CompressionType type, double tolerance,
                   const std::function<Tensor(const Tensor&, const Tensor&)>& compress) const {
    OnMesh(replicas_, 1, [&](const Mesh& mesh) {
      Shard shard(SpecOf(type, feedback_), mesh);
      EXPECT_EQ(shard.compressor.residuals().has_value(), feedback_);
      Tensor residuals = at::zeros({replicas_, kValues});
      for (int step = 1; step <= 6; ++step) {
        const Tensor gradients = GradientsAt(step, replicas_);
        const Tensor result = shard.Exchange(gradients[mesh.replicas->rank()], step);
        const Tensor sent = compress(gradients + residuals, result);
        EXPECT_TRUE(Close(result, SumInOrder(sent), tolerance)) << "step " << step;
        if (!feedback_) continue;
        residuals = gradients + residuals - sent;
        EXPECT_TRUE(Close(shard.residual(), residuals[mesh.replicas->rank()], 0));
      }
    });
  }

  const int replicas_ = std::get<0>(GetParam());
  const bool feedback_ = std::get<1>(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Groups, CompressionTest,
                         testing::Combine(testing::Values(2, 3), testing::Bool()));

TEST_P(CompressionTest, TopKSendsTheLargestOfTheWholeShard) {
  ExpectSteps(v1::COMPRESSION_TYPE_TOP_K, 0, [](const Tensor& u, const Tensor& /*result*/) {
    const Tensor indexes = std::get<1>(u.abs().topk(kValues / 20, 1));
    return at::zeros_like(u).scatter_(1, indexes, u.gather(1, indexes));
  });
}

TEST_P(CompressionTest, RandomSharesOneMaskAndMakesUpForItOnce) {
  ExpectSteps(v1::COMPRESSION_TYPE_RANDOM, 1e-6, [&](const Tensor& u, const Tensor& result) {
    const Tensor mask = result != 0;
    EXPECT_NEAR(mask.sum().item<double>(), kValues / 20.0, 100);
    return u * mask * (feedback_ ? 1 : 20);
  });
}

// Only the sum's own rounding is left to the tolerance.
TEST_P(CompressionTest, Fp16RoundsEachReplicasValues) {
  ExpectSteps(v1::COMPRESSION_TYPE_FP16, 1e-3, [](const Tensor& u, const Tensor& /*result*/) {
    return (u * 1024).to(at::kHalf).to(at::kFloat) / 1024;
  });
}

TEST(CompressorTest, Fp16NeitherOverflowsNorFlushes) {
  OnMesh(4, 1, [](const Mesh& mesh) {
    Shard shard(SpecOf(v1::COMPRESSION_TYPE_FP16, false), mesh);
    const Tensor sizes = at::tensor({1e-30F, 1.0F, 65504.0F, 1e-9F, 1e12F});
    const Tensor gradient = GradientsAt(1, 1)[0].sign() * (1 + GradientsAt(2, 1)[0].abs()) *
                            sizes.repeat_interleave(at::tensor(kSizes));
    EXPECT_TRUE(shard.Exchange(gradient, 1).allclose(4 * gradient, 2e-3, 0));
    EXPECT_TRUE(shard.Exchange(0 * gradient, 2).equal(0 * gradient));
  });
}

TEST(CompressorTest, FeedbackDelaysTheGradientAndLosesNoneOfIt) {
  OnMesh(2, 1, [](const Mesh& mesh) {
    for (const auto type : {v1::COMPRESSION_TYPE_TOP_K, v1::COMPRESSION_TYPE_RANDOM}) {
      for (const double ratio : {1e-9, 0.3, 1.0}) {
        Shard shard(SpecOf(type, true, ratio), mesh);
        Tensor owed = at::zeros({kValues});
        for (int step = 1; step <= 40; ++step) {
          // After the first steps there are fewer values to send than there is room for.
          const Tensor gradients = GradientsAt(step, 2) * (step <= 3 ? 1 : 0);
          owed += gradients.sum(0) - shard.Exchange(gradients[mesh.replicas->rank()], step);
        }
        const Tensor held = shard.residual();
        mesh.replicas->AllReduce(held, Reduction::kSum).Wait();
        EXPECT_TRUE(held.allclose(owed, 0, 1e-5));
        EXPECT_EQ(held.count_nonzero().item<int64_t>() < 5, ratio > 0.1);
      }
    }
  });
}

TEST(CompressorTest, ABadValueOnOneRankSpoilsTheStepOnAllAndNoResidual) {
  OnMesh(2, 2, [](const Mesh& mesh) {
    for (const v1::CompressionType type : kTypes) {
      Shard shard(SpecOf(type, true), mesh);
      const Tensor good = GradientsAt(1, 4)[mesh.all->rank()];
      shard.Exchange(good, 1);
      const Tensor before = shard.residual();
      for (const float value : {NAN, -INFINITY, 1e25F}) {
        const Tensor bad = good.clone();
        if (mesh.all->rank() == 3) bad[5000] = value;
        EXPECT_TRUE(shard.Exchange(bad, 2).isnan().all().item<bool>());
        EXPECT_TRUE(shard.residual().equal(before));
      }
      EXPECT_TRUE(shard.Exchange(good, 3).isfinite().all().item<bool>());
    }
  });
}

TEST(CompressorTest, RestoredResidualsAreSpentOnceWithoutFeedback) {
  OnMesh(2, 1, [](const Mesh& mesh) {
    for (const auto type : {v1::COMPRESSION_TYPE_NONE, v1::COMPRESSION_TYPE_TOP_K}) {
      Shard shard(SpecOf(type, false, /*ratio=*/1), mesh);
      for (const Tensor& residual : shard.compressor.ResetResiduals()) {
        residual.add_(mesh.replicas->rank() + 1);
      }
      EXPECT_TRUE(shard.Exchange(at::zeros({kValues}), 1).equal(at::full({kValues}, 3.0F)));
      EXPECT_FALSE(shard.compressor.residuals());
    }
  });
}

TEST(CompressorTest, AShardMayHaveNoValues) {
  OnMesh(2, 2, [](const Mesh& mesh) {
    for (const v1::CompressionType type : kTypes) {
      const Tensor gradient = at::ones({mesh.shards->rank()});
      GradientCompressor(SpecOf(type, true, /*ratio=*/1), 1, mesh, {gradient}).Exchange(1);
      EXPECT_TRUE(gradient.equal(at::full_like(gradient, 2)));
    }
  });
}

TEST(CompressorTest, EachMethodSendsItsShareOfTheBytes) {
  OnMesh(2, 1, [](const Mesh& mesh) {
    for (const auto& [type, share] :
         {std::pair(kTypes[0], 0.02), std::pair(kTypes[1], 0.5), std::pair(kTypes[2], 0.01)}) {
      const int64_t before = mesh.bytes_sent();
      GradientCompressor(SpecOf(type, true, 0.01), 1, mesh, {at::randn({1000000})}).Exchange(1);
      EXPECT_NEAR((mesh.bytes_sent() - before) / 4e6, share, 0.001);
    }
  });
}

}  // namespace
}  // namespace hone
