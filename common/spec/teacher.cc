#include "common/spec/teacher.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "common/base/files.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/image_processor.h"
#include "common/hub/safetensors_header.h"
#include "common/spec/run_tokenizer.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

constexpr char kKey[] = "loss.teacher";
constexpr char kTokenizerFile[] = "tokenizer.json";

using Vocabulary = std::map<int64_t, std::string>;

// ParseJson keeps the order of keys, which is too slow for an object as wide as a vocabulary.
absl::StatusOr<Vocabulary> ParseVocabulary(const std::string& text, const fs::path& folder) {
  try {
    const auto tokenizer = nlohmann::json::parse(text);
    const nlohmann::json& tokens = tokenizer.at("model").at("vocab");
    Vocabulary vocabulary;
    for (const auto& [token, entry] : tokens.items()) {
      if (tokens.is_array()) {  // Unigram lists each token with its score
        vocabulary.emplace(std::ssize(vocabulary), entry.at(0).get<std::string>());
      } else {
        vocabulary[entry.get<int64_t>()] = token;
      }
    }
    if (const auto added = tokenizer.find("added_tokens"); added != tokenizer.end()) {
      for (const nlohmann::json& token : *added) {
        vocabulary[token.at("id").get<int64_t>()] = token.at("content").get<std::string>();
      }
    }
    return vocabulary;
  } catch (const nlohmann::json::exception&) {
    return BadInput((folder / kTokenizerFile).string(), " holds no vocabulary that can be read");
  }
}

absl::Status CheckSameVocabulary(const fs::path& student, const fs::path& teacher) {
  HONE_ASSIGN_OR_RETURN(const std::string our_text, ReadFile(student / kTokenizerFile));
  HONE_ASSIGN_OR_RETURN(const std::string their_text, ReadFile(teacher / kTokenizerFile));
  if (our_text == their_text) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const Vocabulary ours, ParseVocabulary(our_text, student));
  HONE_ASSIGN_OR_RETURN(const Vocabulary theirs, ParseVocabulary(their_text, teacher));
  if (ours == theirs) return absl::OkStatus();
  const auto [our, their] = std::ranges::mismatch(ours, theirs);
  const int64_t id = std::min(our == ours.end() ? INT64_MAX : our->first,
                              their == theirs.end() ? INT64_MAX : their->first);
  const auto token = [id](const Vocabulary& vocabulary) {
    return vocabulary.contains(id) ? Quoted(vocabulary.at(id)) : std::string("nothing");
  };
  return BadInput("it has another vocabulary than model.name: id ", id, " is ", token(theirs),
                  " to it and ", token(ours),
                  " to the student. Name a teacher with the student's tokenizer.");
}

absl::Status CheckAgainstStudent(const v1::RunSpec& spec, const TeacherFiles& teacher,
                                 ModelFolder student, const ModelConfig& config) {
  const std::string& tokenizer = spec.tokenizer().name();
  if (!tokenizer.empty() && tokenizer != spec.model().name()) {
    HONE_ASSIGN_OR_RETURN(student, FetchModel(tokenizer, kMainRevision, ModelFiles::kMetadata));
  }
  if (!spec.data().has_fake()) {
    HONE_RETURN_IF_ERROR(CheckSameVocabulary(student.path, teacher.folder.path));
  }
  if (const auto& theirs = teacher.config.vision;
      config.sees() &&
      (theirs->patch != config.vision->patch || theirs->merge != config.vision->merge)) {
    return BadInput("its vision tower cuts images into other patches than that of model.name");
  }
  if (teacher.config.vocab >= config.vocab) return absl::OkStatus();
  return BadInput("its vocabulary has ", teacher.config.vocab,
                  " ids, and model.name can sample any of ", config.vocab);
}

absl::StatusOr<TeacherFiles> Fetch(const std::string& name, ModelFiles files) {
  TeacherFiles teacher;
  HONE_ASSIGN_OR_RETURN(teacher.folder, FetchModel(name, kMainRevision, files));
  HONE_ASSIGN_OR_RETURN(teacher.config, ReadModelConfig(teacher.folder.path));
  if (files == ModelFiles::kAll) {
    HONE_RETURN_IF_ERROR(ReadCheckpointIndex(teacher.folder.path).status());
  }
  return teacher;
}

}  // namespace

absl::StatusOr<TeacherFiles> FetchTeacher(const v1::RunSpec& spec, ModelFiles files) {
  absl::StatusOr<TeacherFiles> teacher = Fetch(spec.loss().teacher(), files);
  HONE_RETURN_IF_ERROR(WithContext(teacher.status(), kKey));
  if (!spec.model().has_vlm()) return teacher;
  std::optional<VisionConfig>& vision = teacher->config.vision;
  if (!vision) return BadInput(kKey, " has no vision tower, which model.vlm needs");
  HONE_RETURN_IF_ERROR(WithContext(ReadImageProcessor(teacher->folder.path, *vision), kKey));
  vision->used = true;
  return teacher;
}

absl::StatusOr<TeacherFiles> CheckTeacher(const v1::RunSpec& spec, const ModelFolder& folder,
                                          const ModelConfig& config) {
  HONE_ASSIGN_OR_RETURN(TeacherFiles teacher, FetchTeacher(spec, ModelFiles::kMetadata));
  HONE_RETURN_IF_ERROR(WithContext(CheckAgainstStudent(spec, teacher, folder, config), kKey));
  return teacher;
}

}  // namespace hone
