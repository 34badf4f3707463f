#include "services/trainer/token_export.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/artifacts/run_folder.h"
#include "common/base/atomic_file.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "services/trainer/parallel/agreement.h"

namespace hone {
namespace {

constexpr int kSchemaVersion = 1;

constexpr std::array kTrainerColumns = {"trainer_logprobs", "entropy", "reference_logprobs",
                                        "teacher_logprobs", "loss",    "loss_gradient"};

// A line's arrays, in the order first named. Every token adds to the same ones in the same order.
class Columns {
 public:
  void NextToken() { next_ = 0; }
  void Add(const char* name, Json value) {
    if (next_ == columns_.size()) columns_.emplace_back(name, Json::array_t());
    columns_[next_++].second.push_back(std::move(value));
  }
  void MoveInto(Json& line) {
    for (auto& [name, values] : columns_) line[name] = std::move(values);
  }

 private:
  std::vector<std::pair<const char*, Json::array_t>> columns_;
  size_t next_ = 0;
};

// JSON writes a number that is not finite as null, so NaN stands for a value that is absent.
class Exporter {
 public:
  Exporter(const v1::Batch& batch, std::span<const MicroBatch> micro_batches,
           const TokenValues& values)
      : batch_(batch),
        forest_(batch.tokens()),
        counts_(forest_),
        packed_(forest_.segments_size()),
        lines_in_micro_(micro_batches.size()) {
    for (const auto& [name, parts] : values) values_[name] = at::cat(parts).to(at::kFloat).cpu();
    int64_t token = 0;
    for (size_t micro = 0; micro < micro_batches.size(); ++micro) {
      for (const TokenPlace place : micro_batches[micro].places) {
        Packed& packed = packed_[place.segment];
        if (packed.first_token < 0) packed = {static_cast<int>(micro), token};
        ++token;
      }
    }
  }

  absl::Status WriteTo(AtomicFile& file) {
    std::vector<bool> has_trained_descendant(packed_.size());
    for (int index = forest_.segments_size() - 1; index >= 0; --index) {
      const int parent = forest_.segments(index).parent();
      if (parent >= 0 && (has_trained_descendant[index] || packed_[index].first_token >= 0)) {
        has_trained_descendant[parent] = true;
      }
    }
    for (int leaf = 0; leaf < forest_.segments_size(); ++leaf) {
      if (packed_[leaf].first_token < 0 || has_trained_descendant[leaf]) continue;
      HONE_RETURN_IF_ERROR(file.Append(DumpJson(Line(leaf)) + "\n"));
    }
    return absl::OkStatus();
  }

 private:
  // Where a segment's trained tokens are, which are consecutive.
  struct Packed {
    int micro = 0;
    int64_t first_token = -1;
    bool exported = false;
  };

  Json Line(int leaf) {
    std::vector<int> path;
    for (int index = leaf; index >= 0; index = forest_.segments(index).parent()) {
      path.push_back(index);
    }
    std::ranges::reverse(path);
    Columns columns;
    std::string environment;
    int64_t position = 0;
    for (const int index : path) {
      const v1::Segment& segment = forest_.segments(index);
      if (segment.has_environment()) environment = segment.environment();
      // A prefix that branches share is trained once, and so is context in all lines but the first.
      const bool first = !std::exchange(packed_[index].exported, true);
      int64_t token = packed_[index].first_token;
      for (int i = 0; i < segment.token_ids_size(); ++i) {
        columns.NextToken();
        columns.Add("token_ids", segment.token_ids(i));
        columns.Add("position_ids", position++);
        AddToken(segment, i, first && IsTrained(segment, i) ? token++ : -1, columns);
      }
    }
    const int micro = packed_[leaf].micro;
    Json line = {
        {"schema_version", kSchemaVersion},
        {"step", batch_.step()},
        {"export_step", batch_.step()},
        {"rank", 0},
        {"micro_step", micro},
        {"micro_sequence_idx", lines_in_micro_[micro]++},
        {"export_sequence_idx", lines_++},
        {"run_id", batch_.run_id()},
        {"env_name", environment.empty() ? Json() : Json(environment)},
        {"sample", numbers_.emplace(counts_.sample_of[leaf], numbers_.size()).first->second}};
    columns.MoveInto(line);
    return line;
  }

  double Value(const char* name, int64_t token) const {
    const auto found = values_.find(name);
    return token < 0 || found == values_.end() ? NAN : found->second.data_ptr<float>()[token];
  }

  // `token` is its place among the trained ones, or -1.
  void AddToken(const v1::Segment& segment, int i, int64_t token, Columns& columns) const {
    const bool sampled = token >= 0 && IsSampled(segment, i);
    const double advantage = ValueAt(segment.advantages(), i);
    const double drawn = ValueAt(segment.logprobs(), i);
    columns.Add("loss_mask", sampled);
    columns.Add("advantages", advantage);
    columns.Add("inference_logprobs", drawn);
    columns.Add("old_logprobs",
                sampled && !segment.old_logprobs().empty() ? segment.old_logprobs(i) : NAN);
    for (const char* name : kTrainerColumns) columns.Add(name, Value(name, token));

    const double logprob = sampled ? Value("trainer_logprobs", token) : NAN;
    columns.Add("mismatch_kl", std::expm1(logprob - drawn) - (logprob - drawn));
    columns.Add("log_importance_ratio", logprob - drawn);
    columns.Add("importance_ratio", std::exp(logprob - drawn));
    columns.Add("prob_delta", std::exp(logprob) - std::exp(drawn));
    const double masked = sampled ? Value("is_masked", token) : NAN;
    const auto flag = [&](bool side) {
      return std::isnan(masked) ? Json() : Json(masked > 0 && side);
    };
    columns.Add("is_masked", flag(true));
    columns.Add("is_masked_high", flag(advantage > 0));
    columns.Add("is_masked_low", flag(advantage < 0));

    const auto weight = [&](const google::protobuf::RepeatedField<float>& stream, int64_t members) {
      if (members == 0) return NAN;
      return token < 0 ? 0 : ValueAt(stream, i);
    };
    columns.Add("rl_weights", weight(segment.rl_weights(), counts_.rl));
    columns.Add("ce_weights", weight(segment.ce_weights(), counts_.ce));
    columns.Add("ref_kl_weights", weight(segment.ref_kl_weights(), counts_.ref_kl));
  }

  const v1::Batch& batch_;
  const v1::TokenForest& forest_;
  const BatchCounts counts_;
  std::map<std::string, Tensor, std::less<>> values_;
  std::vector<Packed> packed_;
  std::vector<int> lines_in_micro_;
  int lines_ = 0;
  std::map<int32_t, size_t> numbers_;  // of the samples, in the order of their first lines
};

}  // namespace

TokenValues GatherValues(const TokenValues& own, const DealtBatch& dealt, const Mesh& mesh) {
  int64_t first = 0;
  int64_t total = 0;
  for (size_t i = 0; i < dealt.all.size(); ++i) {
    total += std::ssize(dealt.all[i].places);
    if (i < dealt.starts[mesh.data_rank()]) first = total;
  }
  NamedSums names;
  for (const auto& [name, parts] : own) names[name] = 1;
  TokenValues all;
  for (const auto& [name, ranks] : SumByName(*mesh.all, names)) {
    const Tensor values = at::zeros({total});
    if (own.contains(name) && mesh.context->rank() == 0) {
      const Tensor part = at::cat(own.at(name));
      values.narrow(0, first, part.size(0)).copy_(part);
    }
    mesh.all->AllReduce(values, Reduction::kSum).Await();
    all[name] = {values};
  }
  return all;
}

absl::Status ExportTokens(const v1::Batch& batch, std::span<const MicroBatch> micro_batches,
                          const TokenValues& values, const std::filesystem::path& run_folder) {
  const auto folder = RunFolder(run_folder).token_exports() / absl::StrCat("step_", batch.step());
  HONE_RETURN_IF_ERROR(MakeFolders(folder));
  AtomicFile file(folder / "rank_0.jsonl");
  HONE_RETURN_IF_ERROR(Exporter(batch, micro_batches, values).WriteTo(file));
  HONE_RETURN_IF_ERROR(file.Commit());
  return WriteFileAtomically(folder / "STABLE", std::string_view());
}

}  // namespace hone
