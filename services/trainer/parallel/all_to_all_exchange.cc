#include "services/trainer/parallel/all_to_all_exchange.h"

#include <numeric>

namespace hone {
namespace {

// Rows that are sorted by expert are sorted by rank too. They arrive by sender, and are sorted
// again.
class AllToAllRoute : public ExpertRoute {
 public:
  AllToAllRoute(Communicator& group, const Tensor& chosen, int64_t experts)
      : group_(group), own_(chosen, experts), each_(experts / group.size()) {
    const Tensor asked = own_.groups().counts().view({group.size(), each_});
    const Tensor offered = at::empty_like(asked);
    const std::vector<int64_t> ones(group.size(), 1);
    group.AllToAll(offered, ones, asked, ones).Await();
    const Tensor totals = at::stack({asked.sum(1), offered.sum(1)}).cpu();
    const int64_t* total = totals.const_data_ptr<int64_t>();
    sent_.assign(total, total + group.size());
    received_.assign(total + group.size(), total + 2 * group.size());

    const Tensor experts_of_rows =
        at::repeat_interleave(offered.flatten(), /*output_size=*/std::optional(Sum(received_))) %
        each_;
    order_ = experts_of_rows.argsort(/*stable=*/true, /*dim=*/0);
    places_ = Inverse(order_);
    groups_ = RowGroups(offered.sum(0));
  }

  int64_t first_expert() const override { return group_.rank() * each_; }
  const RowGroups& groups() const override { return groups_; }
  Tensor Dispatch(const Tensor& tokens) const override { return Out(own_.Dispatch(tokens)); }
  Tensor Combine(const Tensor& rows) const override { return own_.Combine(Back(rows)); }
  Tensor SendWeights(const Tensor& weights) const override {
    return Out(own_.SendWeights(weights));
  }
  Tensor ReturnWeights(const Tensor& rows) const override { return own_.ReturnWeights(Back(rows)); }

 private:
  static int64_t Sum(const std::vector<int64_t>& counts) {
    return std::reduce(counts.begin(), counts.end());
  }

  Tensor Swap(const Tensor& in, const std::vector<int64_t>& in_rows,
              const std::vector<int64_t>& out_rows) const {
    Tensor out = in.new_empty({Sum(out_rows), in.size(1)});
    group_.AllToAll(out, out_rows, in, in_rows).Wait();
    return out;
  }
  Tensor Out(const Tensor& rows) const {
    return Swap(rows, sent_, received_).index_select(0, order_);
  }
  Tensor Back(const Tensor& rows) const {
    return Swap(rows.index_select(0, places_), received_, sent_);
  }

  Communicator& group_;
  const LocalRoute own_;
  const int64_t each_;
  std::vector<int64_t> sent_;  // rows, by member
  std::vector<int64_t> received_;
  Tensor order_;
  Tensor places_;
  RowGroups groups_;
};

}  // namespace

std::unique_ptr<ExpertRoute> AllToAllExchange::Route(const Tensor& chosen, int64_t experts) const {
  return std::make_unique<AllToAllRoute>(group_, chosen, experts);
}

}  // namespace hone
