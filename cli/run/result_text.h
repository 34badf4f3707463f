// What `hone run` prints at its end.
#pragma once

#include "hone/v1/runs.pb.h"
#include "hone/v1/spec.pb.h"

namespace hone {

// The evaluations and the result's folder on stdout, and how to load it on stderr.
void PrintResult(const v1::RunSpec& spec, const v1::Evaluation& first, const v1::Evaluation& last);

}  // namespace hone
