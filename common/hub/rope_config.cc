#include "common/hub/rope_config.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <vector>

#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/hub/config_fields.h"

namespace hone {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::string_view kOriginalLength = "original_max_position_embeddings";

// One object with the spelling of transformers 5, whichever version wrote the file.
absl::StatusOr<Json> GatherParameters(const Json& config) {
  Json rope = Member(config, "rope_scaling");
  if (rope.empty()) rope = Member(config, "rope_parameters");
  if (Member(rope, "full_attention").is_object()) rope = Json(Member(rope, "full_attention"));
  if (rope.is_null()) rope = Json::object();
  if (!rope.is_object()) return BadInput("rope_scaling and rope_parameters must be objects");

  const auto fill = [&rope](std::string_view key, Json value) {
    if (Member(rope, key).is_null()) rope[std::string(key)] = std::move(value);
  };
  fill("rope_type", Member(rope, "type"));
  fill("rope_theta", Member(config, "rope_theta"));
  fill("rope_theta", Member(Member(config, "rope_parameters"), "rope_theta"));
  fill("partial_rotary_factor", Member(config, "partial_rotary_factor"));
  fill("max_position_embeddings", Member(config, "max_position_embeddings"));
  if (const Json& length = Member(config, kOriginalLength); !length.is_null()) {
    rope[std::string(kOriginalLength)] = length;
  }
  fill(kOriginalLength, Member(config, "max_position_embeddings"));
  return rope;
}

// theta^(2i / head_dim): how many positions turn each pair by one radian.
std::vector<float> Periods(double theta, int64_t head_dim) {
  std::vector<float> periods;
  for (int64_t i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    periods.push_back(static_cast<float>(std::pow<double>(static_cast<float>(theta), exponent)));
  }
  return periods;
}

RopeConfig Linear(const std::vector<float>& periods, double factor) {
  RopeConfig rope;
  for (const float period : periods) {
    rope.inverse_frequencies.push_back(1 / period / static_cast<float>(factor));
  }
  return rope;
}

RopeConfig Llama3(const std::vector<float>& periods, ConfigFields& fields) {
  const auto factor = static_cast<float>(fields.Positive("factor"));
  const double low = fields.Positive("low_freq_factor");
  const double high = fields.Positive("high_freq_factor");
  const double length = fields.Positive(kOriginalLength);
  RopeConfig rope = Linear(periods, 1);
  for (float& frequency : rope.inverse_frequencies) {
    // PyTorch divides a number by a tensor as a product with the reciprocal.
    const float wavelength = 1 / frequency * static_cast<float>(kTurn);
    if (wavelength > static_cast<float>(length / low)) {
      frequency /= factor;
    } else if (wavelength >= static_cast<float>(length / high)) {
      const float turns = 1 / wavelength * static_cast<float>(length);
      const float smooth = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
      frequency = (1 - smooth) * frequency / factor + smooth * frequency;
    }
  }
  return rope;
}

// transformers takes a 0 in these keys for "not set".
double NonZeroOr(const Json& rope, std::string_view key, double fallback, ConfigFields& fields) {
  return Member(rope, key) == 0 ? fallback : fields.Positive(key, fallback);
}

double YarnAttentionFactor(const Json& rope, double factor, ConfigFields& fields) {
  const auto gain = [factor](double scale) {
    return factor <= 1 ? 1 : 0.1 * scale * std::log(factor) + 1;
  };
  const double scale = NonZeroOr(rope, "mscale", 0, fields);
  const double all = NonZeroOr(rope, "mscale_all_dim", 0, fields);
  return fields.Positive("attention_factor",
                         scale > 0 && all > 0 ? gain(scale) / gain(all) : gain(1));
}

RopeConfig Yarn(const std::vector<float>& periods, double theta, const Json& parameters,
                ConfigFields& fields) {
  const double head_dim = 2.0 * static_cast<double>(periods.size());
  const double length = fields.Positive(kOriginalLength);
  const double factor = fields.Has("factor") ? fields.Positive("factor")
                                             : fields.Positive("max_position_embeddings") / length;
  const auto pair_that_turns = [&](double times) {
    return head_dim * std::log(length / (times * kTurn)) / (2 * std::log(theta));
  };
  double low = pair_that_turns(NonZeroOr(parameters, "beta_fast", 32, fields));
  double high = pair_that_turns(NonZeroOr(parameters, "beta_slow", 1, fields));
  if (fields.Flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, head_dim - 1);
  if (low == high) high += 0.001;

  RopeConfig rope;
  rope.attention_factor = static_cast<float>(YarnAttentionFactor(parameters, factor, fields));
  for (size_t i = 0; i < periods.size(); ++i) {
    const float ramp =
        (static_cast<float>(i) - static_cast<float>(low)) / static_cast<float>(high - low);
    const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
    const float stretched = 1 / (static_cast<float>(factor) * periods[i]);
    rope.inverse_frequencies.push_back(stretched * (1 - kept) + 1 / periods[i] * kept);
  }
  return rope;
}

// Frequencies go to time, row and column in turn, until the row's and the column's sections are
// full.
absl::StatusOr<std::vector<int64_t>> Axes(const Json& parameters, int64_t frequencies) {
  Json sections = Member(parameters, "mrope_section");
  if (sections.is_null()) sections = {11U, 11U, 10U};
  if (!sections.is_array() || sections.size() != 3 ||
      !std::ranges::all_of(sections, &Json::is_number_unsigned)) {
    return BadInput("mrope_section must be three whole numbers");
  }
  std::vector<int64_t> axes;
  for (int64_t i = 0; i < frequencies; ++i) axes.push_back(sections[i % 3] > i / 3 ? i % 3 : 0);
  return axes;
}

}  // namespace

absl::StatusOr<double> ReadScoreGain(const Json& config) {
  HONE_ASSIGN_OR_RETURN(const Json parameters, GatherParameters(config));
  ConfigFields fields(parameters);
  if (fields.Text("rope_type", "default") == "default") return 1;
  const double factor = fields.Positive("factor", 1);
  const double scale = NonZeroOr(parameters, "mscale_all_dim", 0, fields);
  HONE_RETURN_IF_ERROR(WithContext(fields.status(), "RoPE"));
  return factor <= 1 ? 1 : std::pow(0.1 * scale * std::log(factor) + 1, 2);
}

absl::StatusOr<RopeConfig> ReadRopeConfig(const Json& config, int64_t head_dim, bool multimodal) {
  HONE_ASSIGN_OR_RETURN(const Json parameters, GatherParameters(config));
  ConfigFields fields(parameters);
  const double share = fields.Positive("partial_rotary_factor", multimodal ? 0.25 : 1);
  if (share != 1 && !multimodal) {
    return BadInput("a partial_rotary_factor other than 1 is not supported for this family");
  }
  const auto rotated = static_cast<int64_t>(static_cast<double>(head_dim) * std::min(share, 2.0));
  if (rotated == 0 || rotated > head_dim || rotated % 2 != 0) {
    return BadInput("partial_rotary_factor must take an even number of a head's values");
  }
  if (!fields.Has("rope_theta")) {
    std::fputs("warning: config.json has no rope_theta; using 10000, as transformers does\n",
               stderr);
  }
  const double theta = fields.Positive("rope_theta", 10000);
  const std::vector<float> periods = Periods(theta, rotated);

  const std::string type = fields.Text("rope_type", "default");
  RopeConfig rope;
  if (type == "default") {
    rope = Linear(periods, 1);
  } else if (type == "linear") {
    rope = Linear(periods, fields.Positive("factor"));
  } else if (type == "llama3") {
    rope = Llama3(periods, fields);
  } else if (type == "yarn") {
    rope = Yarn(periods, theta, parameters, fields);
  } else {
    return BadInput("rope_type ", Quoted(type),
                    " is not supported; hone has default, linear, llama3 and yarn");
  }
  HONE_RETURN_IF_ERROR(WithContext(fields.status(), "RoPE"));
  if (!std::ranges::all_of(rope.inverse_frequencies, [](float f) { return std::isfinite(f); })) {
    return BadInput("the RoPE parameters give frequencies that are not finite");
  }
  if (multimodal) {
    HONE_ASSIGN_OR_RETURN(rope.axes, Axes(parameters, rotated / 2));
  }
  return rope;
}

}  // namespace hone
