#include "common/report/chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "common/report/html.h"

namespace hone {
namespace {

using Points = std::span<const Curve::Point>;

constexpr int kWidth = 360;
constexpr int kHeight = 190;
constexpr double kLeft = 50;
constexpr double kRight = kWidth - 16;
constexpr double kTop = 8;
constexpr double kBottom = kHeight - 20;
constexpr size_t kMostVertices = 200;
constexpr size_t kMostRings = 40;

class Axis {
 public:
  void Include(double value) {
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }
  bool empty() const { return low_ > high_; }

  // Widens it to round numbers that are at least `finest` apart, and gives those.
  std::vector<double> Ticks(double finest) {
    if (high_ - low_ < std::abs(high_) * 1e-3) Include(0);  // a flat line shows its level
    const double span = std::max(high_ - low_, high_ == low_ ? 1 : 1e-30);
    const double unit = std::pow(10, std::floor(std::log10(span / 5)));
    const double units = span / 5 / unit;
    const double gap = std::max(finest, unit * (units > 5   ? 10
                                                : units > 2 ? 5
                                                : units > 1 ? 2
                                                            : 1));
    const double first = std::floor(low_ / gap);
    const int gaps = std::max(1, static_cast<int>(std::ceil(high_ / gap) - first));
    std::vector<double> ticks;
    for (int i = 0; i <= gaps; ++i) ticks.push_back((first + i) * gap);
    low_ = ticks.front();
    high_ = ticks.back();
    return ticks;
  }
  double Between(double from, double to, double value) const {
    return from + (to - from) * (value - low_) / (high_ - low_);
  }

 private:
  double low_ = HUGE_VAL;
  double high_ = -HUGE_VAL;
};

struct Plot {
  Axis steps;
  Axis values;

  double X(double step) const { return steps.Between(kLeft, kRight, step); }
  double Y(double value) const { return values.Between(kBottom, kTop, value); }
  std::string Vertex(double step, double value) const {
    return absl::StrFormat("%.1f,%.1f ", X(step), Y(value));
  }

  std::string Grid() {
    std::string svg;
    for (const double tick : values.Ticks(0)) {
      absl::StrAppendFormat(
          &svg,
          R"(<line x1="%g" x2="%g" y1="%.1f" y2="%.1f"/><text x="%g" y="%.1f" text-anchor="end">%.5g</text>)",
          kLeft, kRight, Y(tick), Y(tick), kLeft - 5, Y(tick) + 4, tick);
    }
    for (const double tick : steps.Ticks(1)) {
      absl::StrAppendFormat(&svg, R"(<text x="%.1f" y="%d" text-anchor="middle">%.0f</text>)",
                            X(tick), kHeight - 4, tick);
    }
    return svg;
  }

  std::string Line(Points points) const {
    const size_t each = (points.size() + kMostVertices - 1) / kMostVertices;
    std::string means;
    std::string upper;
    std::string lower;
    for (size_t first = 0; first < points.size(); first += each) {
      const Points stretch = points.subspan(first, std::min(each, points.size() - first));
      const double step = (stretch.front().step + stretch.back().step) / 2;
      const auto [least, most] = std::ranges::minmax(stretch, {}, &Curve::Point::value);
      double sum = 0;
      for (const Curve::Point& point : stretch) sum += point.value;
      means += Vertex(step, sum / static_cast<double>(stretch.size()));
      upper += Vertex(step, most.value);
      lower.insert(0, Vertex(step, least.value));
    }
    return absl::StrCat(each > 1 ? absl::StrCat("<polygon points=\"", upper, lower, "\"/>") : "",
                        "<polyline points=\"", means, "\"/>");
  }

  // The last is always one of them.
  std::string Rings(Points points) const {
    std::string svg;
    const size_t each = (points.size() + kMostRings - 1) / kMostRings;
    for (size_t i = 0; i < points.size(); ++i) {
      if (i % each != 0 && i + 1 < points.size()) continue;
      const auto& [step, value] = points[i];
      absl::StrAppendFormat(
          &svg,
          R"(<circle cx="%.1f" cy="%.1f" r="3.5"><title>%.4g after step %.0f</title></circle>)",
          X(step), Y(value), value, step);
    }
    return svg;
  }
};

}  // namespace

std::string DrawChart(std::string_view title, std::span<const Curve> curves) {
  Plot plot;
  bool evaluated = false;
  for (const Curve& curve : curves) {
    evaluated |= !curve.evaluations.empty();
    for (const Points points : {Points(curve.steps), Points(curve.evaluations)}) {
      for (const auto& [step, value] : points) {
        plot.steps.Include(step);
        plot.values.Include(value);
      }
    }
  }
  if (plot.steps.empty()) return "";
  std::string svg = plot.Grid();
  for (const Curve& curve : curves) {
    const std::string steps =
        curve.steps.size() == 1 ? plot.Rings(curve.steps) : plot.Line(curve.steps);
    svg += HtmlElement("g", steps + plot.Rings(curve.evaluations), RunColour(curve.run));
  }
  const std::string heading =
      absl::StrCat(EscapeHtml(title), evaluated ? " <small>rings are held-out</small>" : "");
  return HtmlElement(
      "div",
      absl::StrFormat(R"(%s<svg viewBox="0 0 %d %d" role="img" aria-label="%s by step">%s</svg>)",
                      HtmlElement("h3", heading), kWidth, kHeight, EscapeHtml(title), svg),
      "card");
}

}  // namespace hone
