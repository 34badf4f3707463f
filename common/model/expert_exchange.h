// How tokens reach their experts and come back, wherever those are.
//
// The experts weight their own results, so the way back only adds. That is the division of work in
// DeepEP, whose dispatch and combine could implement these.
#pragma once

#include <memory>

#include "common/kernels/grouped_matrix.h"

namespace hone {

// One layer's choices for one pass. It serves both directions.
class ExpertRoute {
 public:
  virtual ~ExpertRoute() = default;

  // This process's experts, and the rows that come to them. There may be no rows.
  virtual int64_t first_expert() const = 0;
  virtual const RowGroups& groups() const = 0;

  // From [tokens, width] to a row for each choice of a local expert, and back to each token's sum.
  virtual Tensor Dispatch(const Tensor& tokens) const = 0;
  virtual Tensor Combine(const Tensor& rows) const = 0;
  // Between [tokens, choices] and [rows, 1].
  virtual Tensor SendWeights(const Tensor& weights) const = 0;
  virtual Tensor ReturnWeights(const Tensor& rows) const = 0;
};

// Its calls, and those of its routes, are collective.
class ExpertExchange {
 public:
  virtual ~ExpertExchange() = default;
  // chosen: [tokens, choices], int64.
  virtual std::unique_ptr<ExpertRoute> Route(const Tensor& chosen, int64_t experts) const = 0;
};

// For a process that has all the experts. It sorts the choices by expert.
class LocalRoute : public ExpertRoute {
 public:
  LocalRoute(const Tensor& chosen, int64_t experts);

  int64_t first_expert() const override { return 0; }
  const RowGroups& groups() const override { return groups_; }
  Tensor Dispatch(const Tensor& tokens) const override;
  Tensor Combine(const Tensor& rows) const override;
  Tensor SendWeights(const Tensor& weights) const override;
  Tensor ReturnWeights(const Tensor& rows) const override;

 private:
  int64_t choices_;
  Tensor order_;   // the choice that each row is
  Tensor places_;  // the row that each choice is
  RowGroups groups_;
};

// The permutation that undoes this one.
Tensor Inverse(const Tensor& order);
// How often each expert is among the ids. It does not wait for the device.
Tensor CountChoices(const Tensor& chosen, int64_t experts);

}  // namespace hone
