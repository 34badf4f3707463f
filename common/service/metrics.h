// The Prometheus metrics of one process. Declare each beside the code that produces it.
#pragma once

#include <functional>
#include <map>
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
  friend class RunMetrics;

  std::unique_ptr<prometheus::Registry> registry_;
};

// Metrics with one run's `run` label, which go when this does. It is for one thread, and no two may
// have the same run at once.
class RunMetrics {
 public:
  RunMetrics(Metrics& metrics, std::string run_id)
      : metrics_(metrics), run_id_(std::move(run_id)) {}
  RunMetrics(const RunMetrics&) = delete;
  ~RunMetrics();

  prometheus::Counter& Counter(const std::string& name, const std::string& help);
  prometheus::Gauge& Gauge(const std::string& name, const std::string& help);

 private:
  template <typename Metric, typename Builder>
  Metric& Add(Builder builder, const std::string& name, const std::string& help);

  Metrics& metrics_;
  const std::string run_id_;
  std::map<std::string, std::function<void()>> removers_;  // by name
};

}  // namespace hone
