#include "services/rollout/scorer.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <sstream>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "services/rollout/served_model.h"

namespace hone {
namespace {

constexpr int64_t kHeadChunkTokens = 256;

void AppendJsonNumber(std::string* out, float value) {
  absl::StrAppend(out, std::isfinite(value) ? absl::StrFormat("%.9g", value) : "null");
}

// Hands over the logits that predict each chunk of the tokens after the first, and those tokens.
void ForEachChunk(const Decoder& decoder, const Adapter* adapter, const std::vector<int64_t>& ids,
                  absl::FunctionRef<void(const Tensor& logits, const Tensor& targets)> take) {
  if (ids.size() < 2) return;
  const Backend& backend = decoder.backend();
  const auto rows = static_cast<int32_t>(ids.size() - 1);
  std::vector<int64_t> positions(rows);
  std::iota(positions.begin(), positions.end(), 0);
  Pass pass = decoder.BeginPass({ids.begin(), ids.end() - 1}, positions, adapter);
  const PackedSegment whole = {0, rows, rows};
  decoder.PlanPacked({&whole, 1}, pass);
  const Stream stream = decoder.Infer(pass);

  const Tensor targets = ToDevice(ids, backend.device).slice(0, 1);
  for (const Tensor& chunk : ToDevice(positions, backend.device).split(kHeadChunkTokens)) {
    take(decoder.head().Logits(decoder.head().Norm(stream, chunk).normed),
         targets.index_select(0, chunk));
  }
}

}  // namespace

std::vector<float> ScoreSequence(const Decoder& decoder, const Adapter* adapter,
                                 const std::vector<int64_t>& ids, float temperature) {
  const Kernels& kernels = *decoder.backend().kernels;
  std::vector<float> all;
  ForEachChunk(decoder, adapter, ids, [&](const Tensor& logits, const Tensor& targets) {
    const Tensor chunk =
        kernels.ScoreTokens(logits, targets, temperature, /*slope_type=*/{}).logprobs.cpu();
    all.insert(all.end(), chunk.data_ptr<float>(), chunk.data_ptr<float>() + chunk.numel());
  });
  return all;
}

std::vector<ScoredToken> ScorePrompt(const Decoder& decoder, const Adapter* adapter,
                                     const std::vector<int32_t>& ids, int32_t top_logprobs) {
  const int64_t count = std::min<int64_t>(top_logprobs, decoder.config().vocab);
  std::vector<ScoredToken> scored;
  const auto take = [&](const Tensor& logits, const Tensor& targets) {
    // Column 0 is the prompt's token.
    const Tensor chosen = at::cat({targets.unsqueeze(1), std::get<1>(logits.topk(count, 1))}, 1);
    const Tensor logprobs = logits.log_softmax(1).gather(1, chosen).cpu();
    const Tensor host_ids = chosen.to(at::kCPU, at::kInt);
    const auto id = host_ids.accessor<int32_t, 2>();
    const auto logprob = logprobs.accessor<float, 2>();
    for (int64_t row = 0; row < logits.size(0); ++row) {
      scored.push_back({id[row][0], logprob[row][0]});
      for (int64_t k = 1; k <= count; ++k)
        scored.back().top.push_back({id[row][k], logprob[row][k]});
    }
  };
  ForEachChunk(decoder, adapter, {ids.begin(), ids.end()}, take);
  return scored;
}

absl::Status ScoreLines(const std::filesystem::path& model, bool nf4,
                        const std::optional<std::filesystem::path>& adapter_folder,
                        std::istream& in, std::ostream& out) {
  const c10::InferenceMode no_autograd;
  HONE_ASSIGN_OR_RETURN(const Backend backend, ChooseBackend({}, {}));
  HONE_ASSIGN_OR_RETURN(const AdaptedModel scored,
                        LoadModelFolder(backend, model, nf4, adapter_folder));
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
