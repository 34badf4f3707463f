#include "common/artifacts/trace.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/base/status.h"
#include "google/protobuf/json/json.h"

namespace hone {
namespace {

using google::protobuf::FieldDescriptor;

constexpr int kTraceFormatVersion = 1;
constexpr std::string_view kStatePrefix = "RUN_STATE_";

Json Event(std::string_view name) {
  return {{"event", name}, {"time", absl::ToUnixMicros(absl::Now()) / 1e6}};
}

std::string SummaryLine(std::string_view event, const google::protobuf::Message& summary) {
  Json line = Event(event);
  line.update(SummaryJson(summary));
  return DumpJson(line);
}

// The hashes of what an evaluation reads.
Json HeldOutInputs(const Json& hashes) {
  Json held_out = Json::object();
  for (const auto& [key, hash] : hashes.items()) {
    if (key.starts_with("eval.data") || absl::StrContains(key, "eval_data")) held_out[key] = hash;
  }
  return held_out;
}

absl::Status ReadLine(const std::string& text, Trace& trace) try {
  HONE_ASSIGN_OR_RETURN(const Json line, ParseJson(text));
  const std::string event = line.at("event");
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  if (event == "step") {
    return google::protobuf::json::JsonStringToMessage(text, &trace.steps.emplace_back(), options);
  }
  if (event == "eval") {
    return google::protobuf::json::JsonStringToMessage(text, &trace.evaluations.emplace_back(),
                                                       options);
  }
  if (event == "run_start") {
    if (line.at("format_version") != kTraceFormatVersion) {
      return BadInput("another version of hone wrote this trace");
    }
    trace.data = line.at("sha256").get<Fingerprints>();
  } else if (event == "run_finish") {
    if (line.contains("result")) trace.result_step = line.at("steps").get<int64_t>();
    const std::string state = absl::AsciiStrToUpper(line.at("state").get<std::string>());
    if (!v1::RunState_Parse(absl::StrCat(kStatePrefix, state), &trace.state)) {
      return BadInput("unknown state");
    }
  }
  return absl::OkStatus();
} catch (const Json::exception&) {
  return BadInput("not a line of a hone trace");
}

}  // namespace

std::string StateWord(v1::RunState state) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::RunState_Name(state), kStatePrefix));
}

absl::StatusOr<TraceWriter> TraceWriter::Start(const std::filesystem::path& path,
                                               const v1::RunSpec& spec, const Fingerprints& data,
                                               std::optional<Resume> resume) {
  Json line = Event("run_start");
  line["format_version"] = kTraceFormatVersion;
  line["hone_version"] = HONE_VERSION;
  line["name"] = spec.name();
  line["model"] = spec.model().name();
  if (spec.model().has_revision()) line["revision"] = spec.model().revision();
  line["sha256"] = data;
  std::string kept;
  bool comparable = true;
  std::ifstream earlier(path);
  for (std::string text; resume && std::getline(earlier, text) && !earlier.eof();) {
    Json old = ParseJson(text).value_or(Json());
    if (!comparable && Member(old, "event") == "eval") {
      old["event"] = "eval_of_other_data";
      text = DumpJson(old);
    }
    const Json& step = Member(old, "step");
    if (step.is_number() && step <= resume->last_kept_step) absl::StrAppend(&kept, text, "\n");
    if (Member(old, "event") != "run_start") continue;
    line["time"] = Member(old, "time");
    comparable = HeldOutInputs(Member(old, "sha256")) == HeldOutInputs(line["sha256"]);
    if (Member(old, "resumed").is_array()) line["resumed"] = old["resumed"];
    for (const Json& change : Member(old, "changed_on_resume")) {
      if (Member(change, "step") < resume->checkpoint_step)
        line["changed_on_resume"].push_back(change);
    }
  }
  if (resume) line["resumed"].push_back(resume->checkpoint_step);
  if (resume && !resume->changed_keys.empty()) {
    line["changed_on_resume"].push_back(
        {{"step", resume->checkpoint_step}, {"keys", resume->changed_keys}});
  }
  HONE_RETURN_IF_ERROR(WriteFileAtomically(path, absl::StrCat(DumpJson(line), "\n", kept)));
  return TraceWriter(path);
}

absl::Status TraceWriter::Sync() const {
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  return fsync(descriptor) == 0 ? absl::OkStatus()
                                : absl::ErrnoToStatus(errno, "cannot write " + path_.string());
}

absl::Status TraceWriter::Step(const v1::StepSummary& step) {
  return Append(SummaryLine("step", step));
}

absl::Status TraceWriter::Eval(const v1::Evaluation& evaluation) {
  return Append(SummaryLine("eval", evaluation));
}

absl::Status TraceWriter::Finish(const v1::Run& run) {
  Json line = Event("run_finish");
  line["state"] = StateWord(run.state());
  line["steps"] = run.last_step().step();
  if (run.has_first_token_time()) {
    line["first_token_time"] =
        run.first_token_time().seconds() + run.first_token_time().nanos() / 1e9;
  }
  if (run.has_device()) line["device"] = run.device();
  if (run.has_result_path()) {
    line["result"] = std::filesystem::path(run.result_path()).filename().string();
  }
  if (run.has_error()) line["error"] = run.error().message();
  return Append(DumpJson(line));
}

absl::Status TraceWriter::Append(const std::string& line) {
  if (file_ << line << '\n' << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno != 0 ? errno : EIO, "cannot write " + path_.string());
}

// Protobuf's own JSON would put each int64 in quotes.
Json SummaryJson(const google::protobuf::Message& summary) {
  const auto value_of = [](const google::protobuf::Message& message, const FieldDescriptor* field) {
    const google::protobuf::Reflection& access = *message.GetReflection();
    if (field->message_type() != nullptr) return SummaryJson(access.GetMessage(message, field));
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING)
      return Json(access.GetString(message, field));
    return field->cpp_type() == FieldDescriptor::CPPTYPE_INT64
               ? Json(access.GetInt64(message, field))
               : Json(access.GetDouble(message, field));
  };
  const google::protobuf::Reflection& access = *summary.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(summary, &fields);
  Json object = Json::object();
  for (const FieldDescriptor* field : fields) {
    std::map<std::string, Json> sorted;
    for (int i = 0; field->is_map() && i < access.FieldSize(summary, field); ++i) {
      const google::protobuf::Message& entry = access.GetRepeatedMessage(summary, field, i);
      sorted[entry.GetReflection()->GetString(entry, field->message_type()->map_key())] =
          value_of(entry, field->message_type()->map_value());
    }
    object[std::string(field->name())] = field->is_map() ? Json(sorted) : value_of(summary, field);
  }
  return object;
}

double EvaluationScore(const v1::Evaluation& evaluation, const std::string& metric) {
  const auto look_up = [](const auto& values, std::string_view name) {
    return values.contains(name) ? values.at(name) : NAN;
  };
  // A value that is not finite is null in the trace, and so absent once read.
  double score = NAN;
  if (metric == "loss" ||
      (metric.empty() && !evaluation.has_mean_tokens() && evaluation.has_trained_tokens())) {
    if (evaluation.has_loss()) score = -evaluation.loss();
  } else if (metric.empty() || metric == "reward") {
    if (evaluation.has_reward()) score = evaluation.reward();
  } else if (metric.starts_with("pass@")) {
    score = look_up(evaluation.pass_at(), absl::StripPrefix(metric, "pass@"));
  } else {
    score = look_up(evaluation.rewards(), metric);
  }
  return std::isfinite(score) ? score : -HUGE_VAL;
}

absl::StatusOr<Trace> ReadTrace(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) return BadInput("cannot read ", path.string());
  Trace trace;
  std::string line;
  for (int64_t number = 1; std::getline(file, line) && !file.eof(); ++number) {
    HONE_RETURN_IF_ERROR(
        WithContext(ReadLine(line, trace), absl::StrCat(path.string(), ":", number)));
  }
  return trace;
}

}  // namespace hone
