#include "cli/run/result_text.h"

#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/artifacts/how_to_load.h"
#include "common/artifacts/run_folder.h"
#include "common/base/printable.h"

namespace hone {
namespace {

std::string ShellWord(const std::string& text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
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
  std::cerr << "To load it:\n"
            << Printable(HowToLoad(spec, spec.model().name(), result.string(), /*indent=*/"  "));
  if (!spec.model().has_lora()) return;
  std::cerr << "To make one model of the two:\n  hone export "
            << Printable(ShellWord(spec.output_dir())) << " --merged FOLDER\n";
}

}  // namespace hone
