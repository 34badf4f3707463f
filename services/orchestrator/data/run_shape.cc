#include "services/orchestrator/data/run_shape.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/spec/teacher.h"

namespace hone {
namespace {

constexpr int64_t kRowsLookedAt = 16;

template <typename Rows>
int64_t LongestOfFirst(const Rows& rows) {
  int64_t longest = 0;
  for (int64_t visit = 0; visit < std::min(rows.size(), kRowsLookedAt); ++visit) {
    if (const auto row = rows.Get(rows.RowAt(visit)); row.ok())
      longest = std::max(longest, std::ssize(row->token_ids));
  }
  return longest;
}

}  // namespace

absl::StatusOr<RunShape> ShapeOf(const v1::RunSpec& spec, const RunInputs& inputs) {
  RunShape run = {spec, inputs.config, inputs.adapter};
  if (!HasTeacher(spec)) return run;
  HONE_ASSIGN_OR_RETURN(const TeacherFiles teacher, FetchTeacher(spec, ModelFiles::kMetadata));
  run.teacher = teacher.config;
  return run;
}

int32_t KnownTokens(const v1::RunSpec& spec, const RunInputs& inputs) {
  if (spec.data().has_fake()) return spec.model().seq_len();
  int64_t longest = inputs.examples ? LongestOfFirst(*inputs.examples) : 1;
  for (const TaskSource& source : inputs.train) {
    longest = std::max(longest, (source.dataset ? LongestOfFirst(*source.dataset) : 0) +
                                    spec.rollout().max_tokens());
  }
  return static_cast<int32_t>(std::min<int64_t>(longest, spec.model().seq_len()));
}

}  // namespace hone
