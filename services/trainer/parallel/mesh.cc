#include "services/trainer/parallel/mesh.h"

#include "absl/strings/str_cat.h"
#include "common/base/progress.h"
#include "common/base/status.h"
#include "common/spec/rank_layout.h"

namespace hone {
namespace {

// The group of `size` ranks, `stride` apart, that this one is in.
absl::StatusOr<std::shared_ptr<Communicator>> Join(const RankPlace& place, std::string_view kind,
                                                   int size, int stride, at::Device device,
                                                   absl::Duration timeout) {
  const int member = place.rank / stride % size;
  const int first = place.rank - member * stride;
  HONE_ASSIGN_OR_RETURN(
      std::shared_ptr<Communicator> group,
      JoinGroup(place.meeting_point,
                {.group = absl::StrCat(place.name, "/", kind, "/", first),
                 .rank = member,
                 .size = size,
                 .name_of = [=](int peer) { return absl::StrCat("rank ", first + peer * stride); },
                 .device = device,
                 .timeout = timeout}));
  NoteProgress();
  return group;
}

}  // namespace

Mesh Mesh::Alone(at::Device device) {
  return {Communicator::Alone(at::kCPU), Communicator::Alone(device), Communicator::Alone(device),
          Communicator::Alone(device),   Communicator::Alone(device), Communicator::Alone(device)};
}

absl::StatusOr<Mesh> Mesh::Form(const RankPlace& place, const v1::ParallelSpec& layout,
                                at::Device device, int expert_parts) {
  HONE_RETURN_IF_ERROR(CheckLayout(layout, place.ranks));
  const int replicas = Replicas(layout, place.ranks);
  const absl::Duration timeout = absl::Seconds(layout.timeout_seconds());
  const int shards = place.ranks / replicas;
  Mesh mesh;
  HONE_ASSIGN_OR_RETURN(mesh.all, Join(place, "all", place.ranks, 1, at::kCPU, timeout));
  HONE_ASSIGN_OR_RETURN(mesh.shards, Join(place, "shards", shards, 1, device, timeout));
  HONE_ASSIGN_OR_RETURN(mesh.replicas, Join(place, "replicas", replicas, shards, device, timeout));
  HONE_ASSIGN_OR_RETURN(mesh.context, Join(place, "context", layout.cp(), 1, device, timeout));
  const int holders = expert_parts > 1 ? shards / expert_parts : 1;
  HONE_ASSIGN_OR_RETURN(mesh.experts,
                        Join(place, "experts", expert_parts, holders, device, timeout));
  HONE_ASSIGN_OR_RETURN(mesh.holders, Join(place, "holders", holders, 1, device, timeout));
  return mesh;
}

int64_t Mesh::bytes_sent() const {
  return all->bytes_sent() + shards->bytes_sent() + replicas->bytes_sent() + context->bytes_sent() +
         experts->bytes_sent() + holders->bytes_sent();
}

void Mesh::Check() const {
  for (const auto& group : {shards, replicas, context, experts, holders}) group->Check();
}

}  // namespace hone
