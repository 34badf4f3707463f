// The Prometheus metrics of one process. Declare each beside the code that produces it.
#pragma once

#include <memory>
#include <string>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"

namespace prometheus {
class Registry;
}

namespace hone {

// Thread-safe. Asking for a name again gives the same metric, which lives as long as this does.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  prometheus::Counter& Counter(const std::string& name, const std::string& help);
  prometheus::Gauge& Gauge(const std::string& name, const std::string& help);

  // Prometheus's text format.
  std::string Render() const;

 private:
  std::unique_ptr<prometheus::Registry> registry_;
};

}  // namespace hone
