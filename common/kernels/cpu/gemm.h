// fp32 matrix products on the CPU.
//
// Each element of the result is summed in an order that depends on the inner size alone. A token's
// result is therefore the same in any batch, with any number of threads, packed or not.
#pragma once

#include <cstdint>

namespace hone::cpu {

struct Strided {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

enum class Packing {
  kNone,
  kPanels,            // `b.data` is PackPanels(B)
  kTransposedPanels,  // `b.data` is PackPanels(B^T)
  kSource,            // `b_source` makes B's panels as they are needed
};

// A product takes at most this much of the inner size at once, so that A's rows stay in L1.
inline constexpr int64_t kMaxDepth = 768;

// Rows [k0, k0 + depth) of a panel. `k0` and `first_column` are multiples of the panels' width.
struct PanelPart {
  int64_t k0 = 0;
  int64_t depth = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

class PanelSource {
 public:
  virtual ~PanelSource() = default;
  // Writes that part of B to `panel` [depth, width], which is zero past `columns` already.
  virtual void Fill(const PanelPart& part, float* panel) const = 0;
};

// C [m, n] = scale * A [m, k] * B [k, n], added to C if `accumulate`.
struct Product {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Strided a;
  Strided b;  // one of its strides is 1
  Packing b_packing = Packing::kNone;
  const PanelSource* b_source = nullptr;
  float* c = nullptr;
  int64_t c_stride = 0;
  float scale = 1;
  bool accumulate = false;
};

// The columns in a panel: two vectors of the processor's widest kind.
int64_t PanelWidth();

// Rearranges B [k, n] as [ceil(n / width), k, width], padded with zeros, so that a product reads it
// as one stream.
void PackPanels(Strided b, int64_t k, int64_t n, float* panels);

void Gemm(const Product& product);        // on all threads
void SerialGemm(const Product& product);  // on the calling thread

}  // namespace hone::cpu
