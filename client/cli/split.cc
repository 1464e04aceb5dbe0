#include <algorithm>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"
#include "client/cli/sections.h"
#include "client/cli/session.h"
#include "client/cli/used_paths.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "client/cpp/output.h"
#include "client/cpp/request.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<v1::Cut> ParseCut(std::string_view text) {
  const size_t colon = text.rfind(':');
  uint32_t index = 0;
  if (colon == 0 || colon == std::string_view::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &index)) {
    return BadInput(
        "--after: expected OPERATOR:INDEX, such as clip:1, but got ",
        Quoted(text));
  }
  v1::Cut cut;
  cut.set_op_name(Printable(text.substr(0, colon)));
  cut.set_op_index(index);
  return cut;
}

bool IsPieceFile(std::string_view name) {
  return absl::ConsumePrefix(&name, "piece-") &&
         absl::ConsumeSuffix(&name, ".onnx") && !name.empty() &&
         (name == "0" || name[0] != '0') &&
         std::ranges::all_of(name, absl::ascii_isdigit);
}

Lines Ports(const std::vector<ModelInput>& ports) {
  Lines lines;
  for (const ModelInput& port : ports) {
    std::string& line = lines.emplace_back(port.name);
    if (port.type == v1::DATA_TYPE_UNSPECIFIED) continue;
    line += ": " + absl::AsciiStrToLower(absl::StripPrefix(
                       v1::DataType_Name(port.type), "DATA_TYPE_"));
    if (port.shape) line += " " + port.ShapeText();
  }
  return lines;
}

absl::StatusOr<std::vector<fs::path>> SavePieces(
    const Client& client, const v1::SplitModelResponse& answer,
    const fs::path& folder) {
  OutputSet outputs;
  RETURN_IF_ERROR(outputs.AddFolder(folder));
  for (const fs::path& old : ListFamily(folder, IsPieceFile)) {
    outputs.RemoveIfStale(old);
  }
  std::vector<fs::path> paths;
  for (const v1::Model& piece : answer.pieces()) {
    paths.push_back(folder / absl::StrCat("piece-", paths.size(), ".onnx"));
    RETURN_IF_ERROR(outputs.AddModel(client, piece, paths.back()));
  }
  RETURN_IF_ERROR(outputs.Commit());
  return paths;
}

}  // namespace

absl::StatusOr<ExitCode> RunSplit(const SplitFlags& flags) {
  v1::SplitModelRequest request;
  for (const std::string& place : flags.after) {
    ASSIGN_OR_RETURN(*request.add_after(), ParseCut(place));
  }
  ASSIGN_OR_RETURN(const LocalModel model, ReadLocalModel(flags.model));
  UsedPaths used;
  used.AddInput(model);
  RETURN_IF_ERROR(used.CheckOutputFolder(flags.folder, IsPieceFile));
  LocalBlobs blobs;
  ASSIGN_OR_RETURN(*request.mutable_model(), AddModel(model, blobs));

  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::Open(flags.server, blobs, progress));
  progress.Show("split");
  ASSIGN_OR_RETURN(const v1::SplitModelResponse answer,
                   session.client().Split(request, blobs));
  progress.Show("download");
  ASSIGN_OR_RETURN(const std::vector<fs::path> paths,
                   SavePieces(session.client(), answer, flags.folder));
  progress.Erase();
  for (const fs::path& path : paths) {
    ASSIGN_OR_RETURN(const LocalModel piece, ReadLocalModel(path));
    std::cout << Printable(path.string()) << '\n'
              << FormatSections({{"  Inputs", Ports(piece.inputs)},
                                 {"  Outputs", Ports(piece.outputs)}})
              << std::flush;
  }
  return kExitDone;
}

}  // namespace quantd
