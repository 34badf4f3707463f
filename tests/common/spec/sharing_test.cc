#include "common/spec/sharing.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace hone {
namespace {

std::optional<std::string> KeyWith(const std::string& settings) {
  v1::RunSpec spec;
  spec.mutable_model()->set_name("org/model");
  spec.mutable_model()->mutable_lora();
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(settings, &spec));
  return SharingKey(spec);
}

TEST(SharingTest, RunsShareAWorkerUnlessTheirBaseOrItsMemoryDiffers) {
  for (const char* own :
       {"model { lora { rank: 4 use_dora: true modules_to_save: 'lm_head' } }", "seed: 7",
        "model { seq_len: 64 debug { shortest_completion: 4 } }", "algorithm: ALGORITHM_SFT",
        "optim { type: OPTIMIZER_TYPE_MUON } loss { reference_kl: 1 } rollout { temperature: 2 "
        "}"}) {
    EXPECT_EQ(KeyWith(own), KeyWith("")) << own;
  }
  for (const char* shared :
       {"model { name: 'org/other' }", "model { revision: 'abc' }", "model { fp8: true }",
        "model { quantization: QUANTIZATION_NF4 }", "model { debug { num_layers: 1 } }",
        "seed: 0 model { debug { random_init: true } }", "device: DEVICE_CPU",
        "rollout { kv_cache_dtype: KV_CACHE_DTYPE_FP8 }", "loss { teacher: 'org/large' }"}) {
    EXPECT_NE(KeyWith(shared), KeyWith("")) << shared;
  }
  EXPECT_EQ(KeyWith("rollout { api_port: 8000 }"), std::nullopt);
  EXPECT_EQ(SharingKey({}), std::nullopt);
}

}  // namespace
}  // namespace hone
