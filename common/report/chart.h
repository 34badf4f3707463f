// Curves over a run's steps, as SVG.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace hone {

struct Curve {
  struct Point {
    double step = 0;
    double value = 0;
  };

  size_t run = 0;
  std::vector<Point> steps;        // in order
  std::vector<Point> evaluations;  // drawn as rings
};

// Its size does not grow with the steps: a long curve is drawn as its stretches' means, in a band
// from their least to their most. Empty if there are no points.
std::string DrawChart(std::string_view title, std::span<const Curve> curves);

}  // namespace hone
