#include "common/kernels/reference/nf4.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "common/kernels/layouts.h"

namespace hone {
namespace {

// Bounds the fp32 temporaries of quantizing and of reading.
constexpr int64_t kWeightsAtOnce = 1 << 24;

Tensor Levels() { return at::tensor(at::ArrayRef<float>(kNf4Levels)); }

// Seven decades, each with twice the levels of the one below, on both sides of 0; and 1. These
// are the 8-bit moments' signed levels, but rounded step by step as bitsandbytes rounds them.
Tensor NestedLevels() {
  std::vector<Tensor> levels = {at::tensor({0.0F, 1.0F})};
  for (int decade = 0; decade < 7; ++decade) {
    const Tensor edges = at::linspace(0.1, 1, (1 << decade) + 1, at::kFloat);
    const Tensor middles = (edges.slice(0, 0, -1) + edges.slice(0, 1)) / 2;
    levels.push_back(middles * std::pow(10.0, decade - 6));
    levels.push_back(-levels.back());
  }
  return std::get<0>(at::cat(levels).sort());
}

// [blocks, block], padded with zeros.
Tensor InBlocks(const Tensor& flat, int64_t block) {
  const int64_t missing = RoundUp(flat.size(0), block) - flat.size(0);
  return (missing == 0 ? flat : at::constant_pad_nd(flat, {0, missing})).view({-1, block});
}

Tensor ToUnitRange(const Tensor& blocks, const Tensor& scales) {
  return blocks * scales.clamp_min(kNf4LeastScale).reciprocal().unsqueeze(1);
}

Tensor Nearest(const Tensor& values, const Tensor& levels) {
  const Tensor bounds = (levels.slice(0, 0, -1) + levels.slice(0, 1)) / 2;
  return at::bucketize(values, bounds, /*out_int32=*/true).to(at::kByte).flatten();
}

// bitsandbytes' CPU library finds a nested level in a table of 65,536 evenly spaced values.
Tensor ToTableEntries(const Tensor& values) {
  constexpr double kLast = 65535;
  return ((values + 1) * 0.5 * kLast + 0.5).floor() * 2 / kLast - 1;
}

// In pieces that ATen sums on one thread, so that every process finds the same.
float Mean(const Tensor& values) {
  double sum = 0;
  for (const Tensor& piece : values.cpu().split(32768)) sum += piece.sum().item<float>();
  return static_cast<float>(sum) / static_cast<float>(values.size(0));
}

}  // namespace

Nf4View Nf4Weight::View() const {
  Nf4View view = {.rows = static_cast<int>(rows),
                  .columns = static_cast<int>(columns),
                  .codes = codes.data_ptr<uint8_t>(),
                  .block_bits = std::countr_zero<uint64_t>(block),
                  .scales = scales.data_ptr()};
  if (nested) {
    view.nested_levels = nested->levels.data_ptr<float>();
    view.nested_scales = nested->scales.data_ptr<float>();
    view.nested_bits = std::countr_zero<uint64_t>(nested->block);
    view.offset = nested->offset;
  }
  return view;
}

Nf4Weight QuantizeBlocks(const Tensor& weight) {
  const Tensor levels = Levels().to(weight.device());
  std::vector<Tensor> codes;
  std::vector<Tensor> scales;
  for (const Tensor& piece : weight.flatten().split(kWeightsAtOnce)) {
    const Tensor blocks = InBlocks(piece.to(at::kFloat), kNf4Block);
    scales.push_back(blocks.abs().amax(1));
    const Tensor pairs = Nearest(ToUnitRange(blocks, scales.back()), levels).view({-1, 2});
    codes.push_back(pairs.select(1, 1).add(pairs.select(1, 0), /*alpha=*/16));
  }
  return {.rows = weight.size(0),
          .columns = weight.size(1),
          .block = kNf4Block,
          .codes = at::cat(codes).narrow(0, 0, (weight.numel() + 1) / 2),
          .scales = at::cat(scales)};
}

Nf4Weight NestScales(Nf4Weight weight) {
  NestedScales nested = {.levels = NestedLevels().to(weight.scales.device()),
                         .block = kNf4NestedBlock,
                         .offset = Mean(weight.scales)};
  const Tensor blocks = InBlocks(weight.scales - nested.offset, nested.block);
  nested.scales = blocks.abs().amax(1);
  const Tensor units = ToUnitRange(blocks, nested.scales);
  weight.scales = Nearest(units.is_cpu() ? ToTableEntries(units) : units, nested.levels)
                      .narrow(0, 0, weight.scales.size(0));
  weight.nested = std::move(nested);
  return weight;
}

Nf4Reader::Nf4Reader(Nf4Weight weight)
    : weight_(std::move(weight)),
      pairs_(at::cartesian_prod({Levels(), Levels()})
                 .view(at::kLong)
                 .flatten()
                 .to(weight_.codes.device())) {}

Tensor Nf4Reader::RunScales() const {
  Tensor scales = weight_.scales;
  if (const auto& nested = weight_.nested) {
    scales = InBlocks(nested->levels.index_select(0, scales.to(at::kInt)), nested->block)
                 .mul_(nested->scales.unsqueeze(1))
                 .add_(nested->offset);
  }
  const int64_t run = std::gcd(weight_.columns, weight_.block);
  return scales.view({-1, 1})
      .expand({-1, weight_.block / run})
      .flatten()
      .narrow(0, 0, weight_.rows * weight_.columns / run)
      .view({weight_.rows, -1});
}

void Nf4Reader::Decode(const std::function<Tensor(const Tensor&)>& select, const Tensor& run_scales,
                       const Tensor& out) const {
  const auto levels_of = [&](const Tensor& codes) {
    return pairs_.index_select(0, codes.flatten().to(at::kInt)).view(at::kFloat);
  };
  const int64_t rows = weight_.rows;
  // With an odd number of columns, rows share bytes.
  const Tensor levels =
      weight_.columns % 2 == 0
          ? levels_of(select(weight_.codes.view({rows, -1})))
          : select(levels_of(weight_.codes).narrow(0, 0, rows * weight_.columns).view({rows, -1}));
  const int64_t runs = run_scales.size(1);
  Tensor by_runs = out.view({out.size(0), runs, weight_.columns / runs});
  at::mul_out(by_runs, levels.view_as(by_runs), select(run_scales).unsqueeze(2));
}

void Nf4Reader::Read(int64_t first, const Tensor& out) const {
  const Tensor run_scales = RunScales();
  for (const Tensor& piece : out.split(std::max<int64_t>(1, kWeightsAtOnce / weight_.columns))) {
    Decode([&](const Tensor& all) { return all.narrow(0, first, piece.size(0)); }, run_scales,
           piece);
    first += piece.size(0);
  }
}

Tensor Nf4Reader::Rows(const Tensor& ids) const {
  Tensor out = at::empty({ids.size(0), weight_.columns}, pairs_.options().dtype(at::kFloat));
  Decode([&](const Tensor& all) { return all.index_select(0, ids); }, RunScales(), out);
  return out;
}

}  // namespace hone
