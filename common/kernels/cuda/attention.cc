// CudaKernels' attention: which kernel serves a shape, and the plans that hone's own ones read.
#include "common/kernels/cuda/bridge.h"
#include "common/kernels/cuda/cuda_kernels.h"
#include "common/kernels/cuda/device/decode_attention.h"
#include "common/kernels/cuda/device/forest_attention.h"
#include "common/kernels/cuda/device/merge.h"
#include "common/kernels/cuda/library_attention.h"

namespace hone {
namespace {

using gpu::Data;
using gpu::Size;
using gpu::Words;

class Forest : public PackedAttention {
 public:
  Forest(std::span<const PackedSegment> segments, const AttentionShape& shape)
      : heads_(gpu::HeadsOf(shape.heads, shape.kv_heads, shape.dim)),
        // No block then takes more than half of a multiprocessor's time.
        plan_(PlanForest(segments, CeilDiv(2 * gpu::Multiprocessors(), heads_.kv))) {
    Words words;
    words.Add(plan_.visible_ends);
    tiles_ = words.Add(plan_.tiles);
    query_blocks_ = words.Add(plan_.query_blocks);
    key_blocks_ = words.Add(plan_.key_blocks);
    key_sums_ = words.Add(plan_.key_sums);
    words_ = ToDevice(words.all(), shape.device);
  }

  Attended Forward(const Qkv& in) const override {
    Attended result = {at::empty_like(in.q),
                       at::empty({heads_.queries, in.q.size(0)}, in.q.options().dtype(at::kFloat))};
    gpu::Enqueue(Arguments(in, result));
    return result;
  }

  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& result) const override {
    TORCH_CHECK(grad.is_contiguous());
    Qkv out = {at::empty_like(in.q), at::empty_like(in.k), at::empty_like(in.v)};
    const Tensor means = at::empty_like(result.lse);
    const Tensor partials =
        at::empty({plan_.partials, 2, kForestBlockRows, heads_.kv, heads_.dim}, means.options());
    gpu::Enqueue(gpu::ForestBackward{
        Arguments(in, result), Words::At<KeyBlock>(words_, key_blocks_),
        static_cast<int>(plan_.key_blocks.size()), Words::At<KeySum>(words_, key_sums_),
        static_cast<int>(plan_.key_sums.size()), Data(grad), Data<float>(means),
        Data<float>(partials), Data(out.q), Data(out.k), Data(out.v)});
    return out;
  }

 private:
  gpu::ForestForward Arguments(const Qkv& in, const Attended& result) const {
    TORCH_CHECK(in.q.is_contiguous() && in.k.is_contiguous() && in.v.is_contiguous());
    return {Size(in.q),
            heads_,
            Data<int32_t>(words_),
            Words::At<KeyTile>(words_, tiles_),
            Words::At<QueryBlock>(words_, query_blocks_),
            static_cast<int>(plan_.query_blocks.size()),
            Data(in.q),
            Data(in.k),
            Data(in.v),
            Data(result.out),
            Data<float>(result.lse)};
  }

  gpu::Heads heads_;
  ForestPlan plan_;
  Tensor words_;
  // Where the plan's lists start in words_.
  int64_t tiles_;
  int64_t query_blocks_;
  int64_t key_blocks_;
  int64_t key_sums_;
};

// The plan's lists lie at offsets that depend on the rows alone, which a recording also fixes.
class PagedParts : public ReplayableAttention {
 public:
  PagedParts(int32_t rows, int32_t pages, const AttentionShape& shape)
      : heads_(gpu::HeadsOf(shape.heads, shape.kv_heads, shape.dim)),
        planner_(shape.heads, shape.kv_heads, shape.dim, ResidentWarps(heads_.dim)) {
    const at::TensorOptions fp32 = at::TensorOptions(shape.device).dtype(at::kFloat);
    words_ = at::empty({std::ssize(Lay({}, rows).all()) + pages}, fp32.dtype(at::kInt));
    partial_out_ = at::empty({planner_.MostPartials(rows), shape.heads, shape.dim}, fp32);
    partial_lse_ = at::empty({planner_.MostPartials(rows), shape.heads}, fp32);
  }

  void Plan(std::span<const PagedGroup> groups, int32_t rows) override {
    const Words words = Lay(planner_.Plan(groups), rows);
    const Tensor staged = StagingBuffer(std::ssize(words.all()), at::kInt, words_.device());
    std::ranges::copy(words.all(), Data<int32_t>(staged));
    words_.narrow(0, 0, staged.numel()).copy_(staged, /*non_blocking=*/true);
  }

  Tensor Forward(const Tensor& q, const KvPages& cache) const override {
    Tensor out = at::empty(q.sizes(), q.options());
    gpu::Enqueue(gpu::DecodeAttention{
        Size(q), planner_.MostShares(), heads_, Words::At<DecodeShare>(words_, 0),
        Words::At<DecodePart>(words_, parts_), Words::At<DecodeMerge>(words_, merges_),
        Words::At<int32_t>(words_, pages_), gpu::RowsOf(q), gpu::CacheOf(cache),
        Data<float>(partial_out_), Data<float>(partial_lse_), gpu::RowsOf<gpu::Bf16>(out)});
    return out;
  }

 private:
  static int ResidentWarps(int dim) {
    int each = 0;
    C10_CUDA_CHECK(gpu::ResidentDecodeWarps(dim, each));
    return each * gpu::Multiprocessors();
  }

  Words Lay(const DecodePlan& plan, int32_t rows) {
    Words words;
    words.Add(plan.shares, planner_.MostShares());
    parts_ = words.Add(plan.parts, planner_.MostParts(rows));
    merges_ = words.Add(plan.merges, rows);
    pages_ = words.Add(plan.pages);
    return words;
  }

  gpu::Heads heads_;
  DecodePlanner planner_;
  Tensor words_;
  int64_t parts_ = 0;
  int64_t merges_ = 0;
  int64_t pages_ = 0;
  Tensor partial_out_;
  Tensor partial_lse_;
};

class FusedMerge : public SpanAttention {
 public:
  explicit FusedMerge(const SpanAttention& library) : library_(library) {}

  Attended Forward(const Qkv& in, const SpanPairs& pairs) const override {
    return library_.Forward(in, pairs);
  }
  Qkv Backward(const Tensor& grad, const Qkv& in, const Attended& merged,
               const SpanPairs& pairs) const override {
    return library_.Backward(grad, in, merged, pairs);
  }
  void MergeInto(const Attended& total, const Tensor& rows, const Attended& part) const override {
    gpu::Enqueue(gpu::MergeAttention{
        Size(part.out), Size(total.out), Size(part.out, 1), Size(part.out, 2), Data<int64_t>(rows),
        Data(part.out), Data<float>(part.lse), Data(total.out), Data<float>(total.lse)});
  }

 private:
  const SpanAttention& library_;
};

}  // namespace

const SpanAttention& CudaKernels::Library() const {
  static const FusedMerge flash(gpu::FlashSpans());
  static const FusedMerge cudnn(gpu::CudnnSpans());
  return options_.attention == AttentionKind::kCudnn ? cudnn : flash;
}

std::unique_ptr<PackedAttention> CudaKernels::PlanPacked(std::span<const PackedSegment> segments,
                                                         const AttentionShape& shape) const {
  if (options_.attention == AttentionKind::kAuto && (shape.dim == 64 || shape.dim == 128) &&
      gpu::HasForestAttention()) {
    return std::make_unique<Forest>(segments, shape);
  }
  return AtenKernels::PlanPacked(segments, shape);
}

std::unique_ptr<PagedAttention> CudaKernels::PlanPaged(std::span<const PagedGroup> groups,
                                                       const AttentionShape& shape) const {
  int32_t rows = 0;
  int32_t pages = 0;
  for (const PagedGroup& group : groups) {
    rows += static_cast<int32_t>(group.sequences.size());
    pages += PagesFor(group.prompt.length);
    for (const PagedTokens& own : group.sequences) pages += PagesFor(own.length);
  }
  if (std::unique_ptr<ReplayableAttention> attention = ReservePaged(rows, pages, shape)) {
    attention->Plan(groups, rows);
    return attention;
  }
  return AtenKernels::PlanPaged(groups, shape);
}

std::unique_ptr<ReplayableAttention> CudaKernels::ReservePaged(int32_t rows, int32_t pages,
                                                               const AttentionShape& shape) const {
  if (!gpu::HasKernelsForHeadDim(shape.dim) ||
      shape.heads / shape.kv_heads > MostDecodeQueries(shape.dim)) {
    return nullptr;
  }
  return std::make_unique<PagedParts>(rows, pages, shape);
}

}  // namespace hone
