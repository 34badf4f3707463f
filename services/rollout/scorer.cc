#include "services/rollout/scorer.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <sstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/hub/peft_folder.h"
#include "common/model/adapted_model.h"
#include "common/weights/base_weights.h"
#include "common/weights/hugging_face.h"

namespace hone {
namespace {

constexpr int64_t kHeadChunkTokens = 1024;

void AppendJsonNumber(std::string* out, float value) {
  absl::StrAppend(out, std::isfinite(value) ? absl::StrFormat("%.9g", value) : "null");
}

absl::StatusOr<AdaptedModel> LoadModel(const std::filesystem::path& model, bool nf4,
                                       const std::optional<std::filesystem::path>& adapter) {
  HONE_ASSIGN_OR_RETURN(const Backend backend, ChooseBackend({}, {}));
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(model));
  HONE_ASSIGN_OR_RETURN(const BaseWeights base, OpenBaseWeights(model, config, backend, nf4));
  HONE_ASSIGN_OR_RETURN(
      std::shared_ptr<const Decoder> frozen,
      Decoder::Load(config,
                    {.backend = backend, .source = base.source, .quantized = base.quantized}));
  if (!adapter) return AdaptedModel{std::move(frozen)};
  HONE_ASSIGN_OR_RETURN(const AdapterLayout layout, ReadAdapterLayout(*adapter, config));
  HONE_ASSIGN_OR_RETURN(const TensorSource tensors,
                        OpenAdapter(*adapter, layout, config, base.source));
  return LoadAdapted(std::move(frozen), base.source, layout, {backend, tensors}, StackSide::kAbove);
}

}  // namespace

std::vector<float> ScoreSequence(const Decoder& decoder, const Adapter* adapter,
                                 const std::vector<int64_t>& ids, float temperature) {
  if (ids.size() < 2) return {};
  const Backend& backend = decoder.backend();
  const auto rows = static_cast<int32_t>(ids.size() - 1);
  std::vector<int64_t> positions(rows);
  std::iota(positions.begin(), positions.end(), 0);
  Pass pass = decoder.BeginPass({ids.begin(), ids.end() - 1}, positions, adapter);
  const PackedSegment whole = {0, rows, rows};
  pass.packed = backend.kernels->PlanPacked({&whole, 1}, decoder.attention_shape());
  const Stream stream = decoder.Infer(pass);

  const Tensor targets = ToDevice(ids, backend.device).slice(0, 1);
  std::vector<Tensor> chunks;
  for (const Tensor& chunk : ToDevice(positions, backend.device).split(kHeadChunkTokens)) {
    const Tensor logits = decoder.head().Logits(decoder.head().Norm(stream, chunk).normed);
    chunks.push_back(
        backend.kernels
            ->ScoreTokens(logits, targets.index_select(0, chunk), temperature, /*slope_type=*/{})
            .logprobs);
  }
  const Tensor logprobs = at::cat(chunks).cpu();
  return {logprobs.data_ptr<float>(), logprobs.data_ptr<float>() + rows};
}

absl::Status ScoreLines(const std::filesystem::path& model, bool nf4,
                        const std::optional<std::filesystem::path>& adapter_folder,
                        std::istream& in, std::ostream& out) {
  const c10::InferenceMode no_autograd;
  HONE_ASSIGN_OR_RETURN(const AdaptedModel scored, LoadModel(model, nf4, adapter_folder));
  const ModelConfig& config = scored.decoder->config();

  for (std::string line; std::getline(in, line);) {
    std::istringstream words(line);
    const std::vector<int64_t> ids(std::istream_iterator<int64_t>(words), {});
    const auto unknown = [&](int64_t id) { return id < 0 || id >= config.vocab; };
    if (!words.eof() || std::ranges::any_of(ids, unknown)) {
      return BadInput("a line must hold token ids from 0 to ", config.vocab - 1);
    }
    out << R"({"logprobs": [)"
        << absl::StrJoin(ScoreSequence(*scored.decoder, scored.adapter.get(), ids), ", ",
                         AppendJsonNumber)
        << "]}" << std::endl;
  }
  return out ? absl::OkStatus() : absl::DataLossError("cannot write the log-probs");
}

}  // namespace hone
