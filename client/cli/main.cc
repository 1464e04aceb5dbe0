// quantctl's command line. Each subcommand declares its flags here, and runs in
// a file of its own.
#include <CLI/CLI.hpp>
#include <exception>
#include <functional>
#include <iostream>
#include <memory>
#include <string>

#include "absl/log/initialize.h"
#include "absl/status/statusor.h"
#include "client/cli/exit_code.h"
#include "client/cli/interrupts.h"
#include "client/cli/quantize.h"
#include "client/cpp/data/text.h"
#include "common/version.h"

namespace quantd {
namespace {

using Command = std::function<absl::StatusOr<ExitCode>()>;

// An empty value, as from an unset shell variable, must not pass for no flag.
CLI::Option* AddText(CLI::App& app, const std::string& name,
                     const std::string& type, std::string& value,
                     const std::string& help) {
  return app.add_option(name, value, help)
      ->type_name(type)
      ->check([](const std::string& text) {
        return text.empty() ? "the value is empty" : "";
      });
}

void AddOptionFlags(CLI::App& app, OptionFlags& flags) {
  app.option_defaults()->group("Quantization");
  AddText(app, "--target", "x86", flags.target, "The runtime to lay out for");
  AddText(app, "--calibrate-mode", "minmax|mse", flags.calibrate_mode,
          "How ranges are chosen (default: mse)");
  AddText(app, "--min-sqnr", "DB|off", flags.min_sqnr,
          "What the worst output must reach (default: 10)");
  // One value at a time: into a vector, CLI11 would read "[a,b]" as a list.
  app.add_option_function<std::string>(
         "--exclude",
         [&flags](const std::string& node) { flags.exclude.push_back(node); },
         "Leave a node in float; repeatable")
      ->type_name("NODE")
      ->trigger_on_parse();
  AddText(app, "--config", "FILE.json", flags.config,
          "Options as JSON; flags win over it");
}

void AddImageFlags(CLI::App& app, ImageFlags& flags) {
  app.option_defaults()->group("Images");
  AddText(app, "--resize", "N|HxW", flags.resize,
          "The shorter side, or both (default: the model's size)");
  AddText(app, "--crop", "N|HxW", flags.crop, "Keep this much of the centre");
  AddText(app, "--mean", "M[,M,M]", flags.mean, "Subtract from each channel");
  AddText(app, "--std", "S[,S,S]", flags.deviation, "Then divide by this");
  AddText(app, "--pixel-max", "1|255", flags.pixel_max,
          "White before --mean (default: 1; 255 if a mean or std is above 1)");
  app.add_flag("--bgr", flags.bgr, "Blue first, as in OpenCV");
}

void AddQuantize(CLI::App& parent, Command& chosen) {
  CLI::App& app = *parent.add_subcommand(
      "quantize", "Turn a float ONNX model into an int8 one");
  const auto flags = std::make_shared<QuantizeFlags>();
  AddText(app, "MODEL", "", flags->model, "The float ONNX model")->required();
  AddText(app, "--calib", "DATA", flags->calibration,
          "Typical inputs: .npz, .npy, .safetensors, or a folder of those, of "
          "images or of ONNX test data")
      ->required();
  AddText(app, "-o,--output", "OUT.onnx", flags->output, "The int8 model")
      ->required();
  AddText(app, "--eval", "DATA", flags->evaluation,
          "Inputs to measure on (default: an eighth of --calib)");
  AddText(app, "--labels", "FILE", flags->labels,
          "Classes of --eval, or else of --calib: .npy, text or CSV");
  AddText(app, "--report", "FILE.json", flags->report, "Write the full report");
  AddText(app, "--server", "ADDR", flags->server,
          "HOST:PORT or unix:PATH (default: start a private quantd)")
      ->envname("QUANTD_SERVER");
  AddOptionFlags(app, flags->options);
  AddImageFlags(app, flags->images);
  app.callback(
      [&chosen, flags] { chosen = [flags] { return RunQuantize(*flags); }; });
}

absl::StatusOr<ExitCode> Run(int argc, char** argv) try {
  CLI::App app("The client of quantd, which quantizes ONNX models.",
               "quantctl");
  app.set_version_flag("--version", "quantctl " + std::string(Version()));
  app.require_subcommand(0, 1);
  Command chosen;
  AddQuantize(app, chosen);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kExitDone;
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(std::string(error.what()) +
                                      " (see --help)");
  }
  if (chosen) return chosen();
  std::cerr << app.help();
  return kExitBadInput;
} catch (const std::exception& error) {  // Such as running out of memory.
  return absl::InternalError(error.what());
}

}  // namespace
}  // namespace quantd

int main(int argc, char** argv) {
  absl::InitializeLog();
  const absl::StatusOr<quantd::ExitCode> result = quantd::Run(argc, argv);
  if (!result.ok()) {
    std::cerr << "quantctl: " << quantd::Printable(result.status().message())
              << '\n';
  }
  quantd::ExitIfInterrupted();
  if (result.ok()) return *result;
  return absl::IsInvalidArgument(result.status()) ? quantd::kExitBadInput
                                                  : quantd::kExitFailed;
}
