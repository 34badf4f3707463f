// What holds for every optimizer. test_optimizers.py compares each with another library's.
#include "services/trainer/optim/optimizer.h"

#include "common/kernels/reference/reference_kernels.h"
#include "common/spec/optimizer_memory.h"
#include "tests/support/tensors.h"

namespace hone {
namespace {

using Layers = std::vector<std::vector<Stack>>;

Stack Alone(const std::string& name, int64_t rows, int64_t columns = 0) {
  return {{{name, rows}}, columns};
}

// Tensors on both sides of every threshold, some of which start or end in the middle of a vector.
const Layers kLayers = {{Alone("embed_tokens.weight", 301, 250)},
                        {{{{"q.weight", 128}, {"k.weight", 67}, {"v.weight", 65}}, 66},
                         Alone("norm.weight", 37),
                         {{{"a.lora_A.weight", 3}, {"a.lora_B.weight", 5}}, 7},
                         Alone("long.bias", 5000)},
                        {},
                        {Alone("up.weight", 96, 64), Alone("down.weight", 64, 96)}};

struct Training {
  explicit Training(const v1::RunSpec& spec, const Layers& layers = kLayers,
                    const std::function<void(Parameters&)>& change = nullptr) {
    if (spec.model().optimization_dtype() == v1::STORAGE_DTYPE_BFLOAT16) {
      parameters.master_type = at::kBFloat16;
    }
    const WeightLoader loader = {backend, LargeRandomWeights(/*seed=*/1), &parameters};
    for (const std::vector<Stack>& stacks : layers) EXPECT_TRUE(loader.LoadLayer(stacks).ok());
    if (change) change(parameters);
    optimizer.emplace(spec, backend, parameters);
  }

  void AddGradients(int step) const {
    const TensorSource source = RandomModel(backend, 100 + step);
    for (const auto& [name, grad] : parameters.grads) {
      grad.add_(source(name, {1, grad.numel()}).value().view(grad.sizes()));
    }
  }

  Training& Steps(int begin, int end) {
    for (int step = begin; step < end; ++step) {
      AddGradients(step);
      optimizer->Step(0.01);
    }
    return *this;
  }

  // All that a checkpoint holds.
  NamedTensors Everything() const {
    NamedTensors all = optimizer->State();
    all.insert(parameters.masters.begin(), parameters.masters.end());
    for (const auto& [name, value] : parameters.values) all[name + ".value"] = value;
    return all;
  }

  const Backend backend = TestBackend({.unproven = true});
  Parameters parameters;
  std::optional<Optimizer> optimizer;
};

testing::AssertionResult Same(const Training& a, const Training& b) {
  const NamedTensors theirs = b.Everything();
  for (const auto& [name, tensor] : a.Everything()) {
    if (!at::equal(tensor.cpu(), theirs.at(name).cpu())) return testing::AssertionFailure() << name;
  }
  return testing::AssertionSuccess();
}

class EveryOptimizerTest : public testing::TestWithParam<std::tuple<int, v1::StorageDtype>> {
 protected:
  EveryOptimizerTest() {
    spec_.mutable_optim()->set_type(static_cast<v1::OptimizerType>(std::get<0>(GetParam())));
    spec_.mutable_model()->set_optimization_dtype(std::get<1>(GetParam()));
    spec_.mutable_model()->mutable_lora()->set_loraplus_lr_ratio(4);
  }

  const c10::InferenceMode as_in_the_trainer_;
  v1::RunSpec spec_;
};

INSTANTIATE_TEST_SUITE_P(
    Types, EveryOptimizerTest,
    testing::Combine(testing::Range<int>(v1::OPTIMIZER_TYPE_ADAMW, v1::OptimizerType_ARRAYSIZE),
                     testing::Values(v1::STORAGE_DTYPE_FLOAT32, v1::STORAGE_DTYPE_BFLOAT16)));

TEST_P(EveryOptimizerTest, AStepMovesEveryTensorAndClearsItsGradient) {
  const Training start(spec_);
  Training training(spec_);
  for (const auto& [name, master] : training.Steps(0, 2).parameters.masters) {
    if (master.numel() > 100) {
      EXPECT_FALSE(at::equal(master, start.parameters.masters.at(name))) << name;
    }
  }
  for (const FlatParameters& layer : training.parameters.layers) {
    EXPECT_TRUE(at::equal(layer.value, layer.master.to(layer.value.scalar_type())));
    EXPECT_FALSE(layer.grad.any().item<bool>());
  }
}

TEST_P(EveryOptimizerTest, ARestoredStateGoesOnBitForBit) {
  Training first(spec_);
  const NamedTensors saved = first.Steps(0, 3).Everything();
  spec_.mutable_optim()->set_cpu_offload(true);
  Training resumed(spec_);
  for (const auto& [name, tensor] : resumed.Everything()) tensor.copy_(saved.at(name));
  EXPECT_TRUE(Same(first.Steps(3, 6), resumed.Steps(3, 6)));
}

TEST_P(EveryOptimizerTest, OffloadingChangesNoBitOfATensorOfSeveralPieces) {
  const Layers layers = {{Alone("lm_head.weight", kPieceWeights / 1000 + 9, 1000)}, kLayers[1]};
  Training resident(spec_, layers);
  spec_.mutable_optim()->set_cpu_offload(true);
  Training offloaded(spec_, layers);
  EXPECT_TRUE(Same(resident.Steps(0, 2), offloaded.Steps(0, 2)));
  for (const auto& [name, state] : offloaded.optimizer->State())
    EXPECT_TRUE(state.is_cpu()) << name;
}

TEST_P(EveryOptimizerTest, AGradientThatIsNotFiniteLeavesNoTrace) {
  Training poisoned(spec_);
  poisoned.Steps(0, 1).AddGradients(7);
  poisoned.parameters.layers[1].grad[3] = NAN;
  EXPECT_TRUE(std::isnan(poisoned.optimizer->Step(0.01)));
  EXPECT_TRUE(Same(poisoned.Steps(1, 2), Training(spec_).Steps(0, 2)));
}

TEST_P(EveryOptimizerTest, AGradientOfZeroLeavesOnlyTheDecay) {
  spec_.mutable_optim()->set_weight_decay(0);
  Training training(spec_);
  EXPECT_EQ(training.optimizer->Step(0.01), 0);
  for (const auto& [name, master] : Training(spec_).parameters.masters) {
    EXPECT_TRUE(at::equal(master, training.parameters.masters.at(name))) << name;
  }
}

TEST_P(EveryOptimizerTest, FrozenWeightsNeitherMoveNorCount) {
  const std::vector<std::string> frozen = {"long.bias", "k.weight", "q.weight"};
  Training training(spec_, {kLayers[1]}, [&](Parameters& parameters) {
    parameters.layers[0].has_frozen_gaps = true;
    std::erase_if(parameters.layers[0].tensors, [&](const FlatTensor& tensor) {
      return std::ranges::count(frozen, tensor.name);
    });
  });
  training.AddGradients(0);
  double squares = 0;
  for (const FlatTensor& tensor : training.parameters.layers[0].tensors) {
    squares += training.parameters.grads.at(tensor.name).square().sum().item<double>();
  }
  training.parameters.grads.at("k.weight").fill_(NAN);
  EXPECT_NEAR(training.optimizer->Step(0.01), std::sqrt(squares), 1e-5);

  const NamedTensors start = Training(spec_, {kLayers[1]}).Everything();
  for (const std::string& name : frozen) {
    EXPECT_TRUE(at::equal(training.parameters.masters.at(name), start.at(name))) << name;
  }
  EXPECT_FALSE(at::equal(training.parameters.masters.at("v.weight"), start.at("v.weight")));
}

TEST_P(EveryOptimizerTest, TheStateDoesNotDependOnHowTensorsAreLaidOut) {
  spec_.mutable_model()->clear_optimization_dtype();
  Layers apart;
  for (const Stack& stack : kLayers[1]) {
    for (const NamedRows& part : stack.parts) apart.push_back({{{part}, stack.columns}});
  }
  const NamedTensors expected = Training(spec_, apart).Steps(0, 1).Everything();
  const NamedTensors actual = Training(spec_, {kLayers[1]}).Steps(0, 1).Everything();
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : actual) {
    EXPECT_TRUE(Close(tensor, expected.at(name), name.ends_with("codes") ? 0.004 : Tolerance()))
        << name;
  }
}

TEST_P(EveryOptimizerTest, ThePlannedMemoryIsWhatTheStateTakes) {
  spec_.mutable_model()->clear_lora();
  const Training training(spec_,
                          {{Alone("lm_head.weight", 512, 512), Alone("up.weight", 512, 512)}});
  double bytes = 0;
  for (const auto& [name, state] : training.optimizer->State()) bytes += state.nbytes();
  EXPECT_NEAR(bytes / (2 * 512 * 512), OptimizerBytesPerParameter(spec_), 1e-3);
}

TEST(OptimizerTest, AdamWOnACpuHasTheBitsOfOneLibTorchCallForEachLayer) {
  if (!TestBackend().device.is_cpu()) GTEST_SKIP() << "only a CPU splits a layer into tiles";
  Training ours({});
  const Training plain({});
  const ReferenceKernels reference;
  std::vector<AdamWState> layers;
  std::vector<Tensor> grads;
  for (const FlatParameters& layer : plain.parameters.layers) {
    if (layer.grad.numel() == 0) continue;
    layers.push_back({layer.master, layer.grad, at::zeros_like(layer.grad),
                      at::zeros_like(layer.grad), layer.value});
    grads.push_back(layer.grad);
  }
  for (int step = 1; step <= 3; ++step) {
    ours.AddGradients(step);
    plain.AddGradients(step);
    const double norm = std::sqrt(reference.SumOfSquares(grads));
    EXPECT_EQ(ours.optimizer->Step(0.01), norm);
    for (const AdamWState& layer : layers) {
      reference.AdamW(layer, {step, 0.01, 0.9, 0.999, 0.01, 1e-8, 1 / (norm + 1e-6)});
    }
  }
  for (const auto& [name, master] : plain.parameters.masters) {
    EXPECT_TRUE(at::equal(master, ours.parameters.masters.at(name))) << name;
  }
}

// Rounding to the nearest would leave both the weights at 1 and the second moment near 0.25.
TEST(OptimizerTest, ChangesFarBelowTheStepOfBf16AddUpWithNoBias) {
  constexpr int kSteps = 500;
  constexpr double kRate = 1e-4;
  const auto train = [](int64_t seed) {
    v1::RunSpec spec;
    spec.set_seed(seed);
    spec.mutable_model()->set_optimization_dtype(v1::STORAGE_DTYPE_BFLOAT16);
    spec.mutable_optim()->set_weight_decay(0);
    spec.mutable_optim()->set_max_norm(0);
    Training training(spec, {{Alone("norm.weight", 4096)}});
    for (int step = 0; step < kSteps; ++step) {
      training.parameters.grads.at("norm.weight").fill_(1);
      training.optimizer->Step(kRate);
    }
    return training.Everything();
  };
  const NamedTensors result = train(1);
  const Tensor weights = result.at("norm.weight").to(at::kDouble);
  EXPECT_NEAR(weights.mean().item<double>(), 1 - kSteps * kRate, 1e-3);
  EXPECT_NEAR(result.at("norm.weight.exp_avg_sq").to(at::kDouble).mean().item<double>(),
              1 - std::pow(0.999, kSteps), 2e-3);
  // The spread of independent draws, each of which moves a weight by 2^-8 or not at all.
  EXPECT_NEAR(weights.std().item<double>() / std::sqrt(kSteps * kRate / 256), 1, 0.15);
  EXPECT_FALSE(at::equal(train(2).at("norm.weight"), result.at("norm.weight")));
}

}  // namespace
}  // namespace hone
