#include "common/python/custom_loss.h"

#include <algorithm>
#include <future>

#include "absl/memory/memory.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/python/python_pool.h"

namespace hone {
namespace {

constexpr double kTimeoutSeconds = 300;

void Fill(const LossSample& sample, v1::LossInputs& inputs) {
  const auto copy = [](const std::vector<float>& from, google::protobuf::RepeatedField<float>* to) {
    to->Assign(from.begin(), from.end());
  };
  copy(sample.trainer_logprobs, inputs.mutable_trainer_logprobs());
  copy(sample.inference_logprobs, inputs.mutable_inference_logprobs());
  copy(sample.old_logprobs, inputs.mutable_old_logprobs());
  copy(sample.ref_logprobs, inputs.mutable_ref_logprobs());
  copy(sample.advantages, inputs.mutable_advantages());
  copy(sample.loss_weights, inputs.mutable_loss_weights());
}

}  // namespace

absl::StatusOr<std::unique_ptr<CustomLoss>> CustomLoss::Start(const v1::RunSpec& spec) {
  const PythonCode code = LossCode(spec.loss());
  HONE_ASSIGN_OR_RETURN(auto pool, PythonPool::Start(spec, {.code = {code}}));
  HONE_RETURN_IF_ERROR(pool->AwaitImports());
  return absl::WrapUnique(new CustomLoss(std::move(pool), code.kwargs));
}

CustomLoss::CustomLoss(std::unique_ptr<PythonPool> pool, std::string kwargs)
    : pool_(std::move(pool)), kwargs_(std::move(kwargs)) {}

CustomLoss::~CustomLoss() = default;

absl::StatusOr<std::vector<SampleLoss>> CustomLoss::Compute(std::span<const LossSample> samples) {
  v1::ComputeLossRequest request;
  request.mutable_callee()->set_kwargs_json(kwargs_);
  request.mutable_callee()->set_timeout_seconds(kTimeoutSeconds);
  for (const LossSample& sample : samples) Fill(sample, *request.add_samples());

  using Result = absl::StatusOr<Answer<v1::ComputeLossResponse>>;
  const auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> future = promise->get_future();
  pool_->Call<v1::ComputeLossResponse>(
      "ComputeLoss", std::move(request), {},
      [promise](Result result) { promise->set_value(std::move(result)); });
  HONE_ASSIGN_OR_RETURN(const auto answer, future.get());
  if (answer.response.has_failure()) {
    return absl::AbortedError("loss.import_path failed: " +
                              Printable(answer.response.failure().message()));
  }
  std::vector<SampleLoss> losses;
  for (const v1::LossOutputs& output : answer.response.samples()) {
    losses.push_back({output.loss(),
                      {output.gradient().begin(), output.gradient().end()},
                      {output.metrics().begin(), output.metrics().end()}});
    std::ranges::sort(losses.back().metrics);
  }
  return losses;
}

}  // namespace hone
