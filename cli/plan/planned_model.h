// What a plan needs of a spec's models, with none of their weights downloaded.
#pragma once

#include "common/spec/forecast.h"

namespace hone {

struct PlannedModel {
  RunShape run;
  int64_t stored_values = 0;
  int64_t stored_bytes = 0;  // only of a catalog's model
  int64_t download_bytes = 0;
};

// A model of the catalog takes no request. Unavailable if the hub cannot be reached for another.
absl::StatusOr<PlannedModel> DescribeModel(const v1::RunSpec& spec);

}  // namespace hone
