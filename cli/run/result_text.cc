#include "cli/run/result_text.h"

#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/artifacts/run_folder.h"
#include "common/base/json.h"
#include "common/base/printable.h"

namespace hone {
namespace {

// JSON's quoting is Python's too.
std::string PythonText(const std::string& text) { return DumpJson(text); }

std::string ShellWord(const std::string& text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

std::string HowToLoad(const v1::RunSpec& spec, const std::string& result) {
  const v1::ModelSpec& model = spec.model();
  const auto load = [](const std::string& arguments) {
    return absl::StrCat("To load it:\n  model = transformers.AutoModelForCausalLM.from_pretrained(",
                        arguments, ")\n");
  };
  if (!model.has_lora()) return load(PythonText(result));
  std::string base = PythonText(model.name());
  if (!model.revision().empty())
    absl::StrAppend(&base, ", revision=", PythonText(model.revision()));
  if (model.quantization() == v1::QUANTIZATION_NF4) {
    absl::StrAppend(&base,
                    ", quantization_config=transformers.BitsAndBytesConfig(load_in_4bit=True, ",
                    R"(bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True))");
  }
  return absl::StrCat(load(base), "  model = peft.PeftModel.from_pretrained(model, ",
                      PythonText(result), ")\nTo make one model of the two:\n  hone export ",
                      ShellWord(spec.output_dir()), " --merged FOLDER\n");
}

}  // namespace

void PrintResult(const v1::RunSpec& spec, const v1::Evaluation& first, const v1::Evaluation& last) {
  const auto print_change = [&](const std::string& name, double before, double after) {
    if (last.step() <= first.step()) return;
    std::cout << absl::StrFormat("eval %s: %.3f before, %.3f after step %d\n", Printable(name),
                                 before, after, last.step());
  };
  if (last.has_loss()) print_change("loss", first.loss(), last.loss());
  if (!spec.environments().empty() && last.has_reward())
    print_change("reward", first.reward(), last.reward());
  for (const v1::RewardSpec& reward : spec.eval().rewards()) {
    const std::string& name = reward.name();
    if (!first.rewards().contains(name) || !last.rewards().contains(name)) continue;
    print_change(name, first.rewards().at(name), last.rewards().at(name));
  }
  const std::filesystem::path result = RunFolder(spec.output_dir()).result(spec);
  std::cout << result.filename().string() << ": " << Printable(result.string()) << std::endl;
  std::cerr << Printable(HowToLoad(spec, result.string()));
}

}  // namespace hone
