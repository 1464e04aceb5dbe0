// quantctl's command line. Each subcommand declares its flags here, and runs in
// a file of its own.
#include <openssl/crypto.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <exception>
#include <functional>
#include <iostream>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/log/initialize.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "client/cli/commands.h"
#include "client/cli/interrupts.h"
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

// Calls `take` at each use, with the words as typed. Into a vector, CLI11 would
// read "[a,b]" as a list.
CLI::Option* AddRepeatable(
    CLI::App& app, const std::string& name, const std::string& type,
    std::string_view help,
    const std::function<void(const CLI::results_t&)>& take) {
  const auto callback = [take](const CLI::results_t& words) {
    take(words);
    return true;
  };
  return app.add_option(name, CLI::callback_t(callback), std::string(help))
      ->type_name(type)
      ->trigger_on_parse();
}

// Without `all`, only those that apply to a comparison.
void AddOptionFlags(CLI::App& app, OptionFlags& flags, bool all) {
  app.option_defaults()->group("Sets of options");
  AddText(app, "--config", "FILE.json", flags.config,
          "Read options from a JSON file; flags win over it");
  if (all) {
    AddRepeatable(app, "--override", "NODES OPTION=VALUE,...",
                  "Set options marked [per layer] for a node, or a glob of "
                  "nodes; may be repeated",
                  [&flags](const CLI::results_t& words) {
                    flags.overrides.emplace_back(words.at(0), words.at(1));
                  })
        ->type_size(2);
  }
  for (const OptionFlag& flag : AllOptionFlags()) {
    if (!all && !flag.applies_to_compare) continue;
    AddRepeatable(app, flag.name,
                  flag.is_switch ? "[true|false]" : flag.value_name, flag.help,
                  [&flags, &flag](const CLI::results_t& words) {
                    flags.values.emplace_back(flag.name, words.at(0));
                  })
        ->group(std::string(flag.group));
  }
  if (all) app.footer("--no-FLAG is the same as --FLAG false.");
}

bool IsSwitch(const std::string& word) {
  return std::ranges::any_of(AllOptionFlags(), [&](const OptionFlag& flag) {
    return flag.is_switch && flag.name == word;
  });
}

// Spells out the values that CLI11 would take from the next word, whatever that
// is: those of --switch, --no-switch and --flag=.
std::vector<std::string> SpellOut(std::span<char*> arguments) {
  std::vector<std::string> words;
  bool in_flags = true;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string word = arguments[i];
    const std::string next = i + 1 < arguments.size() ? arguments[i + 1] : "";
    in_flags &= word != "--";
    if (!in_flags || !word.starts_with("--")) {
      words.push_back(word);
    } else if (word.starts_with("--no-") && IsSwitch("--" + word.substr(5))) {
      words.push_back("--" + word.substr(5) + "=false");
    } else if (word.find('=') == word.size() - 1) {
      words.insert(words.end(), {word.substr(0, word.size() - 1), ""});
    } else {
      const bool is_bare = IsSwitch(word) &&
                           !absl::EqualsIgnoreCase(next, "true") &&
                           !absl::EqualsIgnoreCase(next, "false");
      words.push_back(is_bare ? word + "=true" : word);
    }
  }
  return words;
}

void AddServerFlags(CLI::App& app, ServerFlags& flags) {
  app.option_defaults()->group("Server");
  AddText(app, "--server", "ADDR", flags.address,
          "HOST:PORT or unix:PATH of a quantd. Without it, a private one runs "
          "for this command, except for `jobs` and `console`")
      ->envname("QUANTD_SERVER");
  AddText(app, "--retry-for", "TIME", flags.retry_for,
          "How long to wait for a server that is away or busy (default: 60s)")
      ->envname("QUANTCTL_RETRY_FOR");
  AddText(app, "--token-file", "FILE", flags.token_file,
          "A file that holds your token; the variable QUANTCTL_TOKEN may hold "
          "it instead")
      ->envname("QUANTCTL_TOKEN_FILE");
  // As an unknown flag, it would be repeated in the error with its value.
  app.add_option("--token")->group("")->check([](const std::string&) {
    return "other users can see a command line; give --token-file or "
           "QUANTCTL_TOKEN";
  });
  app.add_flag("--insecure", flags.insecure,
               "Send the token to another machine without TLS")
      ->envname("QUANTCTL_INSECURE");
  app.add_flag("--tls", flags.tls,
               "Connect with TLS. Each flag below implies it")
      ->envname("QUANTCTL_TLS");
  AddText(app, "--tls-ca", "FILE", flags.tls_ca,
          "Trust these certificate authorities, and not the system's (PEM)")
      ->envname("QUANTCTL_TLS_CA");
  AddText(app, "--tls-cert", "FILE", flags.tls_cert,
          "This client's certificate, for mutual TLS")
      ->envname("QUANTCTL_TLS_CERT");
  AddText(app, "--tls-key", "FILE", flags.tls_key,
          "That certificate's private key (PEM, with no password)")
      ->envname("QUANTCTL_TLS_KEY");
  AddText(
      app, "--tls-server-name", "NAME", flags.tls_server_name,
      "The name in the server's certificate, if it is not the address's host")
      ->envname("QUANTCTL_TLS_SERVER_NAME");
}

void AddJsonFlag(CLI::App& app, std::string& json) {
  AddText(app, "--json", "FILE|-", json,
          "Write the whole answer as JSON; - prints it");
}

void AddReportFlags(CLI::App& app, ReportFlags& flags) {
  AddText(app, "--report", "FILE.json", flags.json,
          "Write the full report as JSON");
  AddText(app, "--html", "FILE.html", flags.html,
          "Write the report as a web page, with charts");
}

void AddResultFlags(CLI::App& app, ResultFlags& flags) {
  AddText(app, "-o,--output", "OUT.onnx", flags.model,
          "Where to write the quantized model, or the new folder");
  AddReportFlags(app, flags.report);
  AddText(app, "--save-plan", "FILE", flags.plan,
          "Write each layer's precision and scales, to edit or to apply again");
  AddText(app, "--dump-stages", "DIR", flags.stages,
          "Write the graph after each stage");
}

void AddImageFlags(CLI::App& app, ImageFlags& flags) {
  app.option_defaults()->group("Images");
  AddText(app, "--resize", "N|HxW", flags.resize,
          "Resize the shorter side, or both sides (default: the model's size)");
  AddText(app, "--crop", "N|HxW", flags.crop, "Crop the centre to this size");
  AddText(app, "--mean", "M[,M,M]", flags.mean,
          "Subtract this from each channel");
  AddText(app, "--std", "S[,S,S]", flags.deviation, "Then divide by this");
  AddText(app, "--pixel-max", "1|255", flags.pixel_max,
          "The value of white, before --mean (default: 1, or 255 if a mean or "
          "std is above 1)");
  app.add_flag("--bgr", flags.bgr,
               "Put the blue channel first, as OpenCV does");
}

// Has `app` choose `run`, and returns the flags that it will be given.
template <typename Flags>
Flags& Bind(CLI::App& app, absl::StatusOr<ExitCode> (*run)(const Flags&),
            Command& chosen) {
  const auto flags = std::make_shared<Flags>();
  app.callback([&chosen, run, flags] { chosen = [=] { return run(*flags); }; });
  return *flags;
}

void AddQuantize(CLI::App& parent, Command& chosen) {
  CLI::App& app = *parent.add_subcommand(
      "quantize", "Turn a float ONNX model into a quantized one");
  app.usage("quantctl quantize MODEL --calib DATA -o OUT.onnx [OPTIONS]");
  QuantizeFlags& flags = Bind(app, RunQuantize, chosen);
  AddText(app, "MODEL", "", flags.model,
          "The float ONNX model, or an exporter's folder")
      ->required();
  AddText(app, "--calib", "DATA|random", flags.data.calibration,
          "Calibration samples, which are typical inputs: .npz, .npy, "
          ".safetensors, or a folder of those, of "
          "images or of ONNX test data");
  AddText(app, "--eval", "DATA", flags.data.evaluation,
          "Samples to check the result on (default: an eighth of --calib, held "
          "out)");
  AddText(app, "--labels", "FILE", flags.data.labels,
          "The class of each sample of --eval, or else of --calib: .npy, text "
          "or CSV");
  AddText(app, "--plan", "FILE", flags.plan,
          "Apply a saved plan instead of calibrating");
  AddResultFlags(app, flags.results);
  app.add_flag("--detach", flags.detach,
               "Print the job's id and leave; -o is then not needed");
  AddText(app, "--request-id", "ID", flags.request_id,
          "Name the job, so that the same command picks it up again");
  AddOptionFlags(app, flags.options, /*all=*/true);
  AddImageFlags(app, flags.data.images);
  AddServerFlags(app, flags.server);
}

void AddInspect(CLI::App& parent, Command& chosen) {
  CLI::App& app = *parent.add_subcommand(
      "inspect", "Describe a model, and what quantize would do with it");
  InspectFlags& flags = Bind(app, RunInspect, chosen);
  AddText(app, "MODEL", "", flags.model, "An ONNX model")->required();
  AddJsonFlag(app, flags.json);
  AddOptionFlags(app, flags.options, /*all=*/true);
  AddServerFlags(app, flags.server);
}

void AddCompare(CLI::App& parent, Command& chosen) {
  CLI::App& app = *parent.add_subcommand(
      "compare", "Measure one model against another with the same interface");
  CompareFlags& flags = Bind(app, RunCompare, chosen);
  AddText(app, "REFERENCE", "", flags.reference,
          "The model to compare with, such as the float one")
      ->required();
  AddText(app, "CANDIDATE", "", flags.candidate, "The model to measure")
      ->required();
  AddText(app, "--eval", "DATA|random", flags.data.evaluation,
          "Inputs to measure on")
      ->required();
  AddText(app, "--labels", "FILE", flags.data.labels,
          "Their classes: .npy, text or CSV");
  AddReportFlags(app, flags.report);
  AddOptionFlags(app, flags.options, /*all=*/false);
  AddImageFlags(app, flags.data.images);
  AddServerFlags(app, flags.server);
}

void AddSplit(CLI::App& parent, Command& chosen) {
  CLI::App& app = *parent.add_subcommand(
      "split", "Cut a model into pieces that run one after another");
  SplitFlags& flags = Bind(app, RunSplit, chosen);
  AddText(app, "MODEL", "", flags.model, "An ONNX model")->required();
  AddRepeatable(app, "--after", "OPERATOR:INDEX",
                "Where to cut: clip:1 is after the second Clip; repeatable",
                [&flags](const CLI::results_t& words) {
                  flags.after.push_back(words.at(0));
                })
      ->required();
  AddText(app, "-o,--output", "DIR", flags.folder,
          "The folder for piece-0.onnx and the rest")
      ->required();
  AddServerFlags(app, flags.server);
}

void AddJobsList(CLI::App& jobs, Command& chosen) {
  CLI::App& app = *jobs.add_subcommand("list", "List jobs, the newest first");
  JobListFlags& flags = Bind(app, RunJobsList, chosen);
  AddText(app, "--state", "STATE", flags.state,
          "List only queued, running, completed, failed or cancelled ones");
  CLI::Option* limit = app.add_option("--limit", flags.limit,
                                      "List at most so many (default: 50)")
                           ->type_name("N")
                           ->check(CLI::Range(1, 1'000'000).description(""));
  app.add_flag("--all", flags.all, "List them all")->excludes(limit);
  AddText(app, "--page-token", "TOKEN", flags.page_token,
          "Go on where an earlier list ended");
  AddJsonFlag(app, flags.json);
  AddServerFlags(app, flags.server);
}

void AddJobs(CLI::App& parent, Command& chosen) {
  CLI::App& jobs =
      *parent.add_subcommand("jobs", "Manage the jobs of a server");
  jobs.require_subcommand(1);
  AddJobsList(jobs, chosen);
  using AddFlags = void (*)(CLI::App&, JobFlags&);
  const auto add = [&](const char* name, const char* help, auto run,
                       AddFlags add_flags = nullptr) {
    CLI::App& app = *jobs.add_subcommand(name, help);
    JobFlags& flags = Bind(app, run, chosen);
    AddText(app, "ID", "", flags.id, "The job")->required();
    if (add_flags != nullptr) add_flags(app, flags);
    AddServerFlags(app, flags.server);
  };
  add("get", "Show a job as it is now", RunJobsGet,
      [](CLI::App& app, JobFlags& flags) { AddJsonFlag(app, flags.json); });
  add("watch", "Show a job's progress, and then its summary", RunJobsFetch);
  add("fetch", "Wait for a job, and write its results", RunJobsFetch,
      [](CLI::App& app, JobFlags& flags) {
        AddResultFlags(app, flags.results);
        app.get_option("--output")->required();
      });
  add("cancel", "Stop a job that is queued or running", RunJobsCancel);
  add("delete", "Forget a job that has ended", RunJobsDelete);
}

void AddConsole(CLI::App& parent, Command& chosen) {
  CLI::App& app = *parent.add_subcommand(
      "console",
      "Show a server's jobs on a page, for a browser on this machine");
  ConsoleFlags& flags = Bind(app, RunConsole, chosen);
  app.add_option("--port", flags.port, "The page's port (default: a free one)")
      ->type_name("PORT")
      ->check(CLI::Range(0, 65535).description(""));
  AddServerFlags(app, flags.server);
}

absl::StatusOr<ExitCode> Run(int argc, char** argv) try {
  CLI::App app(
      "Makes ONNX models smaller and faster by quantizing them, on a quantd "
      "server or on this machine.",
      "quantctl");
  app.set_version_flag("--version", "quantctl " + std::string(Version()));
  app.require_subcommand(0, 1);
  Command chosen;
  AddQuantize(app, chosen);
  AddInspect(app, chosen);
  AddCompare(app, chosen);
  AddSplit(app, chosen);
  AddJobs(app, chosen);
  AddConsole(app, chosen);
  std::vector<std::string> words = SpellOut({argv + 1, argv + argc});
  std::ranges::reverse(words);  // As CLI11 takes them.
  try {
    app.parse(words);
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
  // A write past a limit on file sizes then fails, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  // Its cleanup at exit can crash while gRPC's threads are still ending.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  absl::InitializeLog();
  const absl::StatusOr<quantd::ExitCode> result = quantd::Run(argc, argv);
  if (!result.ok()) {
    std::cerr << "quantctl: " << quantd::Printable(result.status().message())
              << (absl::IsUnauthenticated(result.status())
                      ? "; give it with --token-file or QUANTCTL_TOKEN"
                      : "")
              << '\n';
  }
  quantd::ExitIfInterrupted();
  if (result.ok()) return *result;
  return absl::IsInvalidArgument(result.status()) ? quantd::kExitBadInput
                                                  : quantd::kExitFailed;
}
