// NF4 on the CPU: making codes, and decoding them into the GEMM's panels.
#pragma once

#include <cstdint>

#include "common/kernels/cpu/gemm.h"
#include "common/kernels/nf4_view.h"

namespace hone::cpu {

inline constexpr int64_t kCodesPerWord = 8;

// `blocks` blocks of kNf4Block values, to their codes and plain scales.
void EncodeNf4(const float* values, int64_t blocks, uint8_t* codes, float* scales);

// A module, or its transpose, as a product's B. Its rows hold whole words.
class Nf4Panels : public PanelSource {
 public:
  Nf4Panels(const Nf4View& weight, bool transposed) : weight_(weight), transposed_(transposed) {}

  void Fill(const PanelPart& part, float* panel) const override;

 private:
  Nf4View weight_;
  bool transposed_;
};

}  // namespace hone::cpu
