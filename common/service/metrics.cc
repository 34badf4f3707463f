#include "common/service/metrics.h"

#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"

namespace hone {

Metrics::Metrics() : registry_(std::make_unique<prometheus::Registry>()) {}
Metrics::~Metrics() = default;

prometheus::Counter& Metrics::Counter(const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(*registry_).Add({});
}

prometheus::Gauge& Metrics::Gauge(const std::string& name, const std::string& help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(*registry_).Add({});
}

std::string Metrics::Render() const {
  return prometheus::TextSerializer().Serialize(registry_->Collect());
}

RunMetrics::~RunMetrics() {
  for (const auto& [name, remove] : removers_) remove();
}

template <typename Metric, typename Builder>
Metric& RunMetrics::Add(Builder builder, const std::string& name, const std::string& help) {
  auto& family = builder.Name(name).Help(help).Register(*metrics_.registry_);
  Metric& metric = family.Add({{"run", run_id_}});
  removers_.try_emplace(name, [&family, &metric] { family.Remove(&metric); });
  return metric;
}

prometheus::Counter& RunMetrics::Counter(const std::string& name, const std::string& help) {
  return Add<prometheus::Counter>(prometheus::BuildCounter(), name, help);
}

prometheus::Gauge& RunMetrics::Gauge(const std::string& name, const std::string& help) {
  return Add<prometheus::Gauge>(prometheus::BuildGauge(), name, help);
}

}  // namespace hone
