// Packed and paged attention on the CPU, in tiles with a running softmax.
#pragma once

#include "common/kernels/kernels.h"

namespace hone::cpu {

std::unique_ptr<PackedAttention> PlanPackedTiles(std::span<const PackedSegment> segments);
std::unique_ptr<PagedAttention> PlanPagedTiles(std::span<const PagedGroup> groups);
std::unique_ptr<PagedAttention> PlanExtendedTiles(std::span<const PagedExtension> extensions);

}  // namespace hone::cpu
