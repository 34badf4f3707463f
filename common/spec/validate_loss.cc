// The rules for `loss`.
#include <algorithm>

#include "common/base/printable.h"
#include "common/spec/rules.h"
#include "common/spec/schema.h"
#include "re2/re2.h"

namespace hone {
namespace {

void CheckRanges(const v1::LossSpec& loss, Rules& rules) {
  rules.AtLeast("loss.dppo_mask_low", loss.dppo_mask_low(), 0);
  rules.AtLeast("loss.dppo_mask_high", loss.dppo_mask_high(), 0);
  rules.AtLeast("loss.adv_tau", loss.adv_tau(), 0);
  rules.AtLeast("loss.kl_tau", loss.kl_tau(), 0);
  rules.AtLeast("loss.ipo_threshold", loss.ipo_threshold(), 0);
  rules.Require(loss.clip_low() >= 0 && loss.clip_low() <= 1, "loss.clip_low must be from 0 to 1");
  rules.AtLeast("loss.clip_high", loss.clip_high(), 0);
  rules.AtLeast("loss.reference_kl", loss.reference_kl(), 0);
  rules.AtLeast("loss.ce_weight", loss.ce_weight(), 0);
}

void CheckType(const v1::LossSpec& loss, Rules& rules) {
  const v1::LossType type = loss.type();
  const auto* word = v1::LossType_descriptor()->FindValueByNumber(type);
  const std::string setting = "loss.type " + (word == nullptr ? "" : EnumWord(*word));
  const auto only = [&](bool applies, std::initializer_list<std::string_view> keys) {
    if (!applies) rules.Unused(loss, "loss.", keys, setting);
  };
  only(type == v1::LOSS_TYPE_DEFAULT, {"dppo_mask_low", "dppo_mask_high"});
  only(type == v1::LOSS_TYPE_IPO, {"ipo_threshold"});
  only(type == v1::LOSS_TYPE_DEFAULT || type == v1::LOSS_TYPE_IPO, {"adv_tau", "kl_tau"});
  only(type == v1::LOSS_TYPE_CLIP, {"clip_low", "clip_high", "ratio"});
  only(type == v1::LOSS_TYPE_CUSTOM, {"import_path", "kwargs"});
  if (type != v1::LOSS_TYPE_CUSTOM) return;
  static const LazyRE2 kImportPath = {R"([\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)+)"};
  rules.Require(!loss.import_path().empty(),
                "loss.type custom needs loss.import_path, as module.function");
  rules.Require(RE2::FullMatch(loss.import_path(), *kImportPath),
                "loss.import_path must be module.function, not ", Quoted(loss.import_path()));
}

void CheckDistillation(const v1::LossSpec& loss, Rules& rules) {
  rules.Require(!loss.teacher().empty(),
                "algorithm distill needs loss.teacher: a hub id or a folder");
  rules.PlainText("loss.teacher", loss.teacher());
  rules.Unused(
      loss, "loss.",
      {"type", "dppo_mask_low", "dppo_mask_high", "adv_tau", "kl_tau", "ipo_threshold", "clip_low",
       "clip_high", "ratio", "aggregate", "reference_kl", "import_path", "kwargs"},
      "algorithm distill, whose loss is the KL to loss.teacher");
}

bool Replies(const v1::EnvironmentSpec& environment) {
  return !environment.tools().empty() || !environment.import_path().empty() ||
         !environment.address().empty();
}

}  // namespace

void CheckLoss(const v1::RunSpec& spec, Rules& rules) {
  const v1::LossSpec& loss = spec.loss();
  CheckRanges(loss, rules);
  if (spec.algorithm() == v1::ALGORITHM_DISTILL) {
    CheckDistillation(loss, rules);
  } else {
    rules.Require(loss.teacher().empty(), "loss.teacher needs algorithm distill");
    CheckType(loss, rules);
  }
  rules.Require(loss.ce_weight() == 0 || std::ranges::any_of(spec.environments(), Replies),
                "loss.ce_weight trains on what an environment replies, and so needs one in "
                "`environments` with tools, import_path or address");
}

}  // namespace hone
