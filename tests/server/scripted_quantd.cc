// quantd with a scripted engine. The "model" says what the job does:
//
//   crash, exit          the process ends by SIGSEGV, or with status 7
//   throw, bad_alloc     an exception escapes the engine
//   invalid              InvalidArgument, with a long message that is not UTF-8
//   miss                 a report whose verdict fails
//   hang                 progress whose `done` is the process id, then nothing
//   await PATH           the same, but it succeeds once PATH exists
//   hog                  takes 300 MiB, then hangs
//   try ACTION TARGET    fails with the system's answer, such as "Success", to
//                        read, write, truncate or chmod PATH, scratch NAME,
//                        connect PORT on loopback, signal PID (with 0), or fork
//   refuse               the check at submission gives InvalidArgument
//   anything else        succeeds
//
// A success returns the model with every calibration input appended, the same
// side files and plan, and with dump_stages the model again as a stage. Its
// report has the options, the process id as sizes.float_bytes, and its threads
// as sizes.quantized_bytes. A model whose name is a number is estimated to need
// so many MiB.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "common/shared_bytes.h"
#include "engine/tasks/quantize.h"
#include "server/command_line.h"

namespace quantd {
namespace {

void Crash() {
  const rlimit no_core_file = {};
  setrlimit(RLIMIT_CORE, &no_core_file);
  std::signal(SIGSEGV, SIG_DFL);  // A sanitizer would catch it.
  std::raise(SIGSEGV);
}

void AwaitFile(const std::filesystem::path& path, const Host& host) {
  v1::Progress progress;
  progress.set_stage(v1::STAGE_CALIBRATE);
  progress.set_done(getpid());
  host.on_progress(progress);
  while (!std::filesystem::exists(path)) absl::SleepFor(absl::Milliseconds(5));
}

// Negative, with errno, if the system refused.
int TryAction(const std::string& action, const std::string& target,
              const Host& host) {
  if (action == "read") return open(target.c_str(), O_RDONLY);
  if (action == "write") return open(target.c_str(), O_WRONLY | O_CREAT, 0600);
  if (action == "truncate") return open(target.c_str(), O_RDONLY | O_TRUNC);
  if (action == "scratch") {
    return TryAction("write", host.scratch_folder / target, host);
  }
  if (action == "chmod") return chmod(target.c_str(), 0600);
  if (action == "signal") return kill(std::stoi(target), 0);
  if (action == "fork") {
    const pid_t child = fork();
    if (child == 0) std::_Exit(0);
    return child;
  }
  const sockaddr_in address = {
      AF_INET, htons(std::stoi(target)), {htonl(INADDR_LOOPBACK)}};
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  return connection < 0
             ? connection
             : connect(connection, reinterpret_cast<const sockaddr*>(&address),
                       sizeof(address));
}

absl::StatusOr<ModelFiles> Echo(const v1::QuantizeModelRequest& request,
                                const Host& host, std::string onnx) {
  for (const v1::Batch& batch : request.calibration()) {
    for (const auto& [name, tensor] : batch.inputs()) {
      ASSIGN_OR_RETURN(const SharedBytes bytes,
                       host.open_blob(tensor.content()));
      onnx += bytes.view();
    }
  }
  ModelFiles files = {.onnx = SharedBytes(std::move(onnx))};
  for (const auto& [location, blob] : request.model().external_data()) {
    ASSIGN_OR_RETURN(files.external_data[location], host.open_blob(blob));
  }
  return files;
}

absl::StatusOr<std::string> FollowScript(const v1::Model& model,
                                         const Host& host) {
  ASSIGN_OR_RETURN(const SharedBytes onnx, host.open_blob(model.onnx()));
  std::string_view script = onnx.view();
  if (script == "crash") Crash();
  if (script == "exit") std::_Exit(7);
  if (script == "throw") throw std::runtime_error("scripted");
  if (script == "bad_alloc") throw std::bad_alloc();
  if (script == "invalid") {
    return absl::InvalidArgumentError(
        absl::StrCat("node '", std::string(100'000, '\xff'), "' is wrong"));
  }
  if (absl::ConsumePrefix(&script, "try ")) {
    const std::pair<std::string, std::string> words =
        absl::StrSplit(script, absl::MaxSplits(' ', 1));
    return absl::InvalidArgumentError(std::strerror(
        TryAction(words.first, words.second, host) < 0 ? errno : 0));
  }
  const SharedBytes hoard(std::string(script == "hog" ? 300 << 20 : 0, 'h'));
  if (script == "hang" || hoard.size() > 0) AwaitFile("", host);
  if (absl::ConsumePrefix(&script, "await ")) AwaitFile(script, host);
  return std::string(onnx.view());
}

absl::StatusOr<QuantizeResult> ScriptedQuantize(
    const v1::QuantizeModelRequest& request, const Host& host) {
  ASSIGN_OR_RETURN(const std::string script,
                   FollowScript(request.model(), host));
  QuantizeResult result;
  *result.report.mutable_options() = request.options();
  result.report.mutable_sizes()->set_float_bytes(getpid());
  result.report.mutable_sizes()->set_quantized_bytes(host.threads);
  result.report.add_layers()->set_name("conv\xff");
  v1::StageTime& time = *result.report.add_stages();
  time.set_stage(v1::STAGE_CALIBRATE);
  time.set_seconds(2);
  ASSIGN_OR_RETURN(result.plan.json, host.open_blob(request.plan().json()));
  ASSIGN_OR_RETURN(result.plan.weights,
                   host.open_blob(request.plan().weights()));
  if (request.dump_stages()) {
    result.stages.push_back({"1-import", {SharedBytes(script)}});
  }
  if (script == "miss") return result;
  result.report.mutable_verdict()->set_passed(true);
  ASSIGN_OR_RETURN(result.model, Echo(request, host, script));
  return result;
}

absl::StatusOr<v1::InspectModelResponse> ScriptedInspect(
    const v1::InspectModelRequest& request, const Host& host) {
  v1::InspectModelResponse response;
  ASSIGN_OR_RETURN(*response.add_inputs()->mutable_name(),
                   FollowScript(request.model(), host));
  return response;
}

absl::StatusOr<v1::Report> ScriptedCompare(
    const v1::CompareModelsRequest& request, const Host& host) {
  v1::Report report;
  ASSIGN_OR_RETURN(*report.mutable_model_name(),
                   FollowScript(request.candidate(), host));
  return report;
}

absl::StatusOr<std::vector<NamedModel>> ScriptedSplit(
    const v1::SplitModelRequest& request, const Host& host) {
  ASSIGN_OR_RETURN(const std::string script,
                   FollowScript(request.model(), host));
  return std::vector<NamedModel>{{"piece-0", {SharedBytes(script)}}};
}

absl::StatusOr<uint64_t> Admit(const v1::Model& model, const Host& host) {
  ASSIGN_OR_RETURN(const SharedBytes onnx, host.open_blob(model.onnx()));
  if (onnx.view() == "refuse") return absl::InvalidArgumentError("refused");
  uint64_t mebibytes = 0;
  return absl::SimpleAtoi(model.name(), &mebibytes) ? mebibytes << 20 : 0;
}

constexpr Engine kScriptedEngine = {
    .quantize = ScriptedQuantize,
    .inspect = ScriptedInspect,
    .compare = ScriptedCompare,
    .split = ScriptedSplit,
    .admit_quantize =
        [](const v1::QuantizeModelRequest& request, const Host& host) {
          return Admit(request.model(), host);
        },
    .admit_compare =
        [](const v1::CompareModelsRequest& request, const Host& host) {
          return Admit(request.candidate(), host);
        },
    .admit_split =
        [](const v1::SplitModelRequest& request, const Host& host) {
          return Admit(request.model(), host);
        },
};

}  // namespace
}  // namespace quantd

int main(int argc, char** argv) {
  return quantd::QuantdMain(argc, argv, quantd::kScriptedEngine);
}
