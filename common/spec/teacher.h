// The model of `loss.teacher`, which scores the student's token ids as they are.
#pragma once

#include "absl/status/statusor.h"
#include "common/hub/model_config.h"
#include "common/hub/model_folder.h"
#include "hone/v1/spec.pb.h"

namespace hone {

struct TeacherFiles {
  ModelFolder folder;
  ModelConfig config;
};

inline bool HasTeacher(const v1::RunSpec& spec) { return !spec.loss().teacher().empty(); }

// Downloads those files, and refuses an architecture that the decoder lacks. With the weights, it
// checks their headers too.
absl::StatusOr<TeacherFiles> FetchTeacher(const v1::RunSpec& spec, ModelFiles files);

// Fetches the teacher's small files, and refuses one that would read an id as another token than
// the student does. `folder` and `config` are the student's.
absl::StatusOr<TeacherFiles> CheckTeacher(const v1::RunSpec& spec, const ModelFolder& folder,
                                          const ModelConfig& config);

}  // namespace hone
