// A mixture of experts, with the MLP that all tokens share if it has one.
//
// Recomputation stays within a process, so ranks that share out the experts make the same
// exchanges whatever each has chosen to forget.
#include "common/base/status.h"
#include "common/model/routed_experts.h"
#include "common/model/router.h"

namespace hone {
namespace {

struct Saved : BlockSaved {
  Tensor chosen;
  std::unique_ptr<ExpertRoute> route;
  Tensor weights;  // by row
  Tensor gate_up;
  std::unique_ptr<BlockSaved> shared;
  Tensor shared_out;  // before its gate, if it has one

  void Forget(const Recomputed& parts, SavedLinears& linears) override {
    if (parts.experts) gate_up.reset();
    if (shared) shared->Forget(parts, linears);
    if (parts.mlp) shared_out.reset();
  }

  void List(std::vector<Tensor*>& all) override {
    all.insert(all.end(), {&chosen, &weights, &gate_up, &shared_out});
    if (shared) shared->List(all);
  }
};

class Experts : public Block {
 public:
  Experts(const BlockParts& parts, RoutedExperts routed, std::shared_ptr<const Block> shared)
      : kernels_(*parts.loader.backend.kernels),
        layer_(parts.layer),
        count_(parts.config.experts->count),
        gated_(parts.config.experts->shared_gate),
        router_(parts, *parts.config.experts),
        routed_(std::move(routed)),
        shared_(std::move(shared)) {}

  const RoutedExperts& routed() const { return routed_; }
  bool recordable() const override { return !routed_.waits(); }

  Projected Forward(const BlockCall& call) const override {
    auto& saved = call.Begin<Saved>();
    const Tensor out = Routed(call.input(kGateUp), call.pass, saved);
    if (!shared_) return {out};
    const Tensor shared = Settled(kernels_, shared_->Forward(SharedCall(call)));
    if (!gated_) return {out.add_(shared)};
    saved.shared_out = shared;
    Linear::Saved unused;
    return {out.addcmul_(shared, Gate(call, unused))};
  }

  void Recall(const BlockCall& call) const override {
    if (shared_) shared_->Recall(SharedCall(call));
    Tensor& shared_out = call.Resume<Saved>().shared_out;
    if (gated_ && !shared_out.defined()) shared_out = Settled(kernels_, call.ProjectAgain(kDown));
  }

  Tensor Backward(const Tensor& grad, const BlockCall& call, bool /*need_input*/) const override {
    const auto& saved = call.Resume<Saved>();
    const ExpertRoute& route = *saved.route;
    const Tensor& x = call.input(kGateUp);
    const RoutedExperts::Call own = {route, LoraOf(CoveringRanges(call.pass).front()),
                                     route.Dispatch(x), saved.weights};
    const RoutedExperts::Gradients grads =
        routed_.Backward(route.Dispatch(grad), own, saved.gate_up);
    Tensor grad_x = route.Combine(grads.rows);
    router_.Backward(route.ReturnWeights(grads.weights), x, saved.chosen, grad_x);
    if (!shared_) return grad_x;

    Tensor grad_shared = grad;
    if (gated_) {
      Linear::Saved kept;
      const Tensor gate = Gate(call, kept);
      const Tensor grad_gate = (grad * saved.shared_out).sum(1, /*keepdim=*/true);
      grad_x.add_(call.linears[kSharedGate].Backward(at::sigmoid_backward(grad_gate, gate),
                                                     call.pass.adapters, kept));
      grad_shared = grad * gate;
    }
    return grad_x.add_(shared_->Backward(grad_shared, SharedCall(call), /*need_input=*/true));
  }

 private:
  static BlockCall SharedCall(const BlockCall& call) {
    return {call.pass, call.linears, call.kept, call.Resume<Saved>().shared};
  }

  Tensor Gate(const BlockCall& call, Linear::Saved& kept) const {
    return Settled(kernels_,
                   call.linears[kSharedGate].Forward(call.input(kGateUp), call.pass.adapters, kept))
        .sigmoid();
  }

  std::span<const ExpertLora> LoraOf(const AdapterRows& range) const {
    return range.adapter != nullptr ? range.adapter->experts(layer_)
                                    : std::span<const ExpertLora>();
  }

  Tensor Routed(const Tensor& x, const Pass& pass, Saved& saved) const {
    const Tensor scores = router_.Scores(x);
    saved.chosen = router_.Choose(scores, pass.routing);
    const Tensor weights = router_.Weights(scores, saved.chosen);
    // Sorting by expert would mix the rows of several adapters, which only sampling has.
    std::vector<AdapterRows> ranges = CoveringRanges(pass);
    if (std::ranges::all_of(ranges,
                            [&](const AdapterRows& range) { return LoraOf(range).empty(); })) {
      ranges = {{0, x.size(0)}};
    }
    std::vector<Tensor> parts;
    for (const AdapterRows& range : ranges) {
      const auto own = [&](const Tensor& all) { return all.slice(0, range.begin, range.end); };
      saved.route = routed_.count() == count_
                        ? std::make_unique<LocalRoute>(own(saved.chosen), count_)
                        : pass.routing.exchange->Route(own(saved.chosen), count_);
      const ExpertRoute& route = *saved.route;
      saved.weights = route.SendWeights(own(weights));
      parts.push_back(route.Combine(routed_.Forward(
          {route, LoraOf(range), route.Dispatch(own(x)), saved.weights}, saved.gate_up)));
    }
    return parts.size() == 1 ? parts.front() : at::cat(parts);
  }

  const Kernels& kernels_;
  const int64_t layer_;
  const int64_t count_;
  const bool gated_;
  const Router router_;
  const RoutedExperts routed_;
  const std::shared_ptr<const Block> shared_;  // may be null
};

}  // namespace

MadeBlock MakeExperts(const BlockParts& parts) {
  const auto* base = static_cast<const Experts*>(parts.base);
  HONE_ASSIGN_OR_RETURN(RoutedExperts routed,
                        RoutedExperts::Load(parts, base != nullptr ? &base->routed() : nullptr));
  std::shared_ptr<const Block> shared;
  if (parts.config.experts->shared_width > 0) {
    HONE_ASSIGN_OR_RETURN(shared, MakeMlp(parts));
  }
  return std::make_shared<Experts>(parts, std::move(routed), std::move(shared));
}

}  // namespace hone
