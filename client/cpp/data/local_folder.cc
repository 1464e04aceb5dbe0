#include "client/cpp/data/local_folder.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/folder.h"
#include "common/limits.h"
#include "re2/re2.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr LazyRE2 kOtherWeights = {
    R"((model|consolidated)([-.].*)?\.safetensors.*|pytorch_model.*|tf_model.*|flax_model.*|.*\.gguf)"};

// On one line, as messages are printed, and with the command last.
constexpr std::string_view kHowToTokenize =
    "quantctl takes token ids, as a .npy or .npz file. In Python, "
    "quantd.quantize takes the text itself. To make tokens.npy, install numpy "
    "and tokenizers, and run: python -c \"import sys, numpy, tokenizers; "
    "t = tokenizers.Tokenizer.from_file(sys.argv[1]); "
    "t = t.compile() if hasattr(t, 'compile') else t; "
    "numpy.save('tokens.npy', t.encode(open(sys.argv[2], "
    "encoding='utf-8-sig').read()).ids)\" FOLDER/tokenizer.json TEXT_FILE";

bool IsUnder(const fs::path& file, const fs::path& root,
             std::span<const fs::path> others) {
  fs::path partial = root;  // Which itself is never left out.
  return std::ranges::any_of(
      file.lexically_relative(root), [&](const fs::path& step) {
        partial /= step;
        return std::ranges::any_of(others, [&](const fs::path& other) {
          std::error_code absent;
          return fs::equivalent(partial, other, absent);
        });
      });
}

bool TakesTokens(const LocalModel& model) {
  return std::ranges::count(model.inputs, "input_ids", &ModelInput::name) > 0;
}

// The only one, or the encoder of pictures or sound. Else null.
const LocalModel* FirstModel(const LocalFolder& folder) {
  if (folder.models.size() == 1) return folder.models.data();
  if (std::ranges::count(folder.models, false, TakesTokens) != 1) {
    return nullptr;
  }
  return &*std::ranges::find_if_not(folder.models, TakesTokens);
}

absl::StatusOr<Dataset> ReadFor(const LocalModel* model, const fs::path& path,
                                const DatasetOptions& options) {
  if (!model) return ReadArrays(path);
  if (TakesTokens(*model) && !options.labels) {
    ASSIGN_OR_RETURN(Dataset dataset, ReadArrays(path));
    for (SpooledBatch& batch : dataset.batches) {
      if (batch.names == std::vector<std::string>{""}) {
        batch.names = {"input_ids"};
      }
    }
    return dataset;
  }
  ASSIGN_OR_RETURN(Dataset dataset, ReadDataset(path, model->inputs, options));
  for (SpooledBatch& batch : dataset.batches) {
    for (const ModelInput& input : model->inputs) {
      batch.names.push_back(input.name);
    }
  }
  return dataset;
}

bool HoldsArrays(const fs::path& file) {
  return KindOfFile(file) != FileKind::kOther;
}

}  // namespace

absl::StatusOr<LocalFolder> ReadLocalFolder(const fs::path& path,
                                            std::span<const fs::path> others) {
  ASSIGN_OR_RETURN(const FolderListing listing, ListFolder(path));
  LocalFolder folder{path};
  std::optional<fs::path> nested;
  for (const fs::path& file : listing.files) {
    const fs::path inner = file.lexically_relative(path);
    if (IsUnder(file, path, others)) continue;
    if (RE2::FullMatch(inner.filename().native(), *kOtherWeights) &&
        inner.extension() != ".onnx") {
      folder.notes.push_back(absl::StrCat(
          file.string(), ": left out, being another copy of the weights"));
      continue;
    }
    folder.files[inner.string()] = file;
    if (inner.extension() != ".onnx") continue;
    if (inner.has_parent_path()) {
      nested = file.parent_path();
      continue;
    }
    ASSIGN_OR_RETURN(folder.models.emplace_back(), ReadLocalModel(file));
  }
  if (folder.models.empty()) {
    return BadInput(
        path.string(), ": the folder has no .onnx file",
        nested
            ? absl::StrCat(
                  " at its top. Give ", nested->string(),
                  ", with the configuration and tokenizer files copied into it")
            : ". Export the model to ONNX first; "
              "docs/reference/language-models.md shows "
              "how");
  }
  for (const LocalModel& model : folder.models) {
    for (const auto& [location, file] : model.external_files) {
      folder.files[fs::path(location).lexically_normal().string()] = file;
    }
  }
  if (std::ssize(folder.files) > kMaxFolderFiles) {
    return BadInput(path.string(), ": the folder has ", folder.files.size(),
                    " files; the limit is ", kMaxFolderFiles);
  }
  return folder;
}

absl::StatusOr<std::vector<FolderSamples>> ReadFolderSamples(
    const fs::path& path, const LocalFolder& folder,
    const DatasetOptions& options) {
  std::error_code error;
  FolderListing listing{.files = {path}};
  if (fs::is_directory(path, error)) {
    ASSIGN_OR_RETURN(listing, ListFolder(path));
  }
  if (error) return BadInput(path.string(), ": ", error.message());
  if (!listing.files.empty() &&
      std::ranges::none_of(listing.files, HoldsArrays) &&
      std::ranges::all_of(folder.models, TakesTokens)) {
    return BadInput(path.string(), ": ", kHowToTokenize);
  }
  std::vector<FolderSamples> samples;
  std::optional<fs::path> stray;
  for (const fs::path& subfolder : listing.subfolders) {
    const auto model = std::ranges::find(
        folder.models, subfolder.filename(),
        [](const LocalModel& one) { return one.path.stem(); });
    if (model == folder.models.end()) {
      stray = subfolder;
      continue;
    }
    ASSIGN_OR_RETURN(Dataset dataset, ReadFor(&*model, subfolder, options));
    samples.push_back({subfolder.filename(), std::move(dataset)});
  }
  if (samples.empty()) {
    ASSIGN_OR_RETURN(samples.emplace_back().dataset,
                     ReadFor(FirstModel(folder), path, options));
  } else if (stray) {
    return BadInput(stray->string(), ": ", folder.path.string(),
                    " has no model of that name");
  }
  return samples;
}

}  // namespace quantd
