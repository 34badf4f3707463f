#include "services/orchestrator/api/submission.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/spec/catalog.h"
#include "common/spec/load.h"
#include "common/spec/print.h"
#include "common/spec/quantization.h"
#include "common/spec/resolve.h"
#include "common/spec/rules.h"
#include "common/spec/run_tokenizer.h"
#include "common/spec/teacher.h"
#include "common/spec/text_roles.h"
#include "common/spec/trained_layout.h"
#include "common/spec/validate.h"
#include "common/spec/yaml_reader.h"
#include "re2/re2.h"
#include "services/orchestrator/api/api_limits.h"

namespace hone {
namespace {

constexpr int kMostSections = 256;
constexpr int kMostValues = 1024;
// A default id adds a number, and must be a valid name too.
constexpr size_t kMaxNameBytes = 180;

// Resolving copies a run's data settings for each environment, so long lists are refused first.
absl::Status CheckListSizes(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const Field*> fields;
  access.ListFields(message, &fields);
  for (const Field* field : fields) {
    const bool sections = field->message_type() != nullptr;
    if (!field->is_repeated()) {
      if (sections) HONE_RETURN_IF_ERROR(CheckListSizes(access.GetMessage(message, field)));
      continue;
    }
    const int size = access.FieldSize(message, field);
    const int most = sections ? kMostSections : kMostValues;
    if (size > most) return BadInput(field->name(), " has over ", most, " items");
    for (int i = 0; sections && i < size; ++i) {
      HONE_RETURN_IF_ERROR(CheckListSizes(access.GetRepeatedMessage(message, field, i)));
    }
  }
  return absl::OkStatus();
}

// These work only where a run has its services to itself, or has run before.
absl::Status CheckNothingIgnored(const v1::RunSpec& spec) {
  Rules rules;
  rules.Unused(
      spec.ckpt(), "ckpt.",
      {"resume_step", "skip_progress", "skip_scheduler", "skip_dataloader", "skip_optimizer"},
      "a submitted spec, which always starts a new run");
  rules.Unused(spec.log(), "log.", {"level", "json"},
               "a submitted spec, since the services' logs are their operator's");
  rules.Unused(spec.rollout(), "rollout.", {"replicas"},
               "a submitted spec, which uses the rollout servers that there are");
  if (!ImportsPython(spec)) {
    rules.Require(spec.env_vars().empty(), "env_vars reaches only the Python of a submitted spec, ",
                  "and this one has none; remove it");
    rules.Unused(spec, "", {"python"}, "a spec that has no Python");
  }
  rules.Require(spec.name().size() <= kMaxNameBytes, "name is longer than ", kMaxNameBytes,
                " bytes");
  return rules.status();
}

// Every worker must load the same snapshot, even if the hub's branch moves meanwhile.
absl::Status PinModel(v1::RunSpec& spec) {
  v1::ModelSpec& model = *spec.mutable_model();
  const absl::StatusOr<ModelFolder> folder =
      FetchModel(model.name(), model.revision().empty() ? kMainRevision : model.revision(),
                 ModelFiles::kMetadata);
  HONE_RETURN_IF_ERROR(WithContext(folder.status(), "model.name"));
  if (!folder->commit.empty()) model.set_revision(folder->commit);
  HONE_ASSIGN_OR_RETURN(const ModelConfig config, ReadRunModel(spec, folder->path));
  HONE_RETURN_IF_ERROR(CheckQuantization(spec, config));
  return PlanAdapter(spec, config).status();
}

absl::Status CheckOtherModels(const v1::RunSpec& spec) {
  if (HasTeacher(spec)) HONE_RETURN_IF_ERROR(FetchTeacher(spec, ModelFiles::kMetadata).status());
  const std::string& tokenizer = spec.tokenizer().name();
  if (tokenizer.empty() || tokenizer == spec.model().name()) return absl::OkStatus();
  return WithContext(FetchModel(tokenizer, kMainRevision, ModelFiles::kMetadata).status(),
                     "tokenizer.name");
}

// The run is saved as YAML, whose reader has limits that a message has not.
absl::Status CheckItLoadsAgain(const v1::RunSpec& spec) {
  constexpr size_t kRoomForIds = 8192;
  v1::RunSpec again;
  return ReadAsWritten(SpecToYaml(spec) + std::string(kRoomForIds, '\n'),
                       "the spec with its defaults", {}, again);
}

}  // namespace

absl::Status CheckSubmitRequest(const v1::SubmitRunRequest& request) {
  if (request.ByteSizeLong() > kMaxSpecBytes) {
    return BadInput("the request is larger than the limit of 1 MiB for a spec");
  }
  if (request.overrides_size() > kMaxOverrides) {
    return BadInput("overrides has over ", kMaxOverrides, " items");
  }
  if (!request.has_spec() && !request.has_spec_yaml()) return BadInput("set spec or spec_yaml");
  static const LazyRE2 kRunId = {R"([A-Za-z0-9][\w.-]{0,62})"};
  if (!request.run_id().empty() && !RE2::FullMatch(request.run_id(), *kRunId)) {
    return BadInput("run_id ", Quoted(request.run_id()),
                    " must be up to 63 ASCII letters, digits, ",
                    "dots, dashes and underscores, and start with a letter or digit");
  }
  if (request.request_id().size() > kMaxRequestIdBytes ||
      !std::ranges::all_of(request.request_id(), absl::ascii_isgraph)) {
    return BadInput("request_id must be up to ", kMaxRequestIdBytes,
                    " visible ASCII characters, such as a UUID");
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::RunSpec> SubmittedSpec(const v1::SubmitRunRequest& request, const Trust& trust) {
  v1::RunSpec spec = request.spec();
  HONE_RETURN_IF_ERROR(CheckListSizes(spec));
  HONE_RETURN_IF_ERROR(ValidateWireValues(spec));
  const std::vector<std::string> overrides(request.overrides().begin(), request.overrides().end());
  HONE_RETURN_IF_ERROR(ReadAsWritten(request.spec_yaml(), "spec_yaml", overrides, spec));
  HONE_RETURN_IF_ERROR(CheckListSizes(spec));
  HONE_RETURN_IF_ERROR(Confine(spec, trust));
  HONE_RETURN_IF_ERROR(Resolve(spec));
  spec.clear_output_dir();
  HONE_RETURN_IF_ERROR(CheckNothingIgnored(spec));
  HONE_RETURN_IF_ERROR(CheckThinking(spec));
  // A folder in the data root may have taken a listed name.
  if (trust.catalog_only) HONE_RETURN_IF_ERROR(CheckIsInCatalog(spec, kCatalogIsForced));
  if (ImportsPython(spec)) (*spec.mutable_env_vars())[kSubmittedVariable] = "1";
  HONE_RETURN_IF_ERROR(CheckItLoadsAgain(spec));
  HONE_RETURN_IF_ERROR(PinModel(spec));
  HONE_RETURN_IF_ERROR(CheckOtherModels(spec));
  return spec;
}

}  // namespace hone
