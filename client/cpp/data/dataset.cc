#include "client/cpp/data/dataset.h"

#include <algorithm>
#include <map>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "client/cpp/data/dataset_builder.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/folder.h"
#include "client/cpp/data/labels.h"
#include "client/cpp/data/npy.h"
#include "client/cpp/data/npz.h"
#include "client/cpp/data/safetensors.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormats =
    ".npz, .npy, .safetensors, input_N.pb, JPEG or PNG";

bool IsImage(const fs::path& path) {
  return KindOfFile(path) == FileKind::kImage;
}

// The files that hold samples: `path` itself, or those in that folder.
absl::StatusOr<FolderListing> FindSamples(const fs::path& path,
                                          const DatasetOptions& options,
                                          DatasetBuilder& builder) {
  std::error_code error;
  if (!fs::is_directory(path, error)) {
    if (error) return BadInput(path.string(), ": ", error.message());
    if (KindOfFile(path) == FileKind::kOther) {
      return BadInput(path.string(), ": expected a folder, or a ", kFormats,
                      " file");
    }
    return FolderListing{.files = {path}};
  }
  ASSIGN_OR_RETURN(FolderListing listing, ListFolder(path));
  std::erase_if(listing.files, [&](const fs::path& file) {
    if (options.labels && fs::equivalent(file, *options.labels, error)) {
      return true;
    }
    const FileKind kind = KindOfFile(file);
    if (kind == FileKind::kOther) {
      builder.Note(file, absl::StrCat("skipped, not being ", kFormats));
    }
    return kind == FileKind::kOther ||
           (kind == FileKind::kTensorProto &&
            !file.filename().string().starts_with("input_"));
  });
  if (listing.files.empty()) {
    return BadInput(path.string(), ": no data: the folder has no ", kFormats,
                    " files");
  }
  return listing;
}

// Files that hold one input each, and make up a batch together.
absl::Status AddInputFiles(std::span<const fs::path> files,
                           DatasetBuilder& builder) {
  const bool numbered = KindOfFile(files[0]) == FileKind::kTensorProto;
  std::vector<fs::path> ordered(files.begin(), files.end());
  // Of input_2.pb and input_10.pb, the shorter name comes first.
  std::ranges::stable_sort(
      ordered, {}, [](const fs::path& file) { return file.native().size(); });
  std::vector<StoredArray> arrays;
  for (const fs::path& file : ordered) {
    if (numbered) {
      ASSIGN_OR_RETURN(arrays.emplace_back(),
                       Within(file.string(), TensorProtoArray(file)));
    } else {
      arrays.push_back({file.stem(), NpyArray(file).copy_to});
    }
  }
  return builder.AddArrays(
      files.size() == 1 ? files[0] : files[0].parent_path(), arrays, numbered);
}

absl::StatusOr<std::vector<StoredArray>> ListArrays(const fs::path& file) {
  const FileKind kind = KindOfFile(file);
  if (kind == FileKind::kNpz) return ListNpz(file);
  if (kind == FileKind::kSafetensors) return ListSafetensors(file);
  return std::vector{NpyArray(file)};
}

absl::Status AddArrayFiles(std::span<const fs::path> files, size_t input_count,
                           DatasetBuilder& builder) {
  while (!files.empty()) {
    const fs::path& first = files.front();
    const FileKind kind = KindOfFile(first);
    size_t count = 1;
    if (kind == FileKind::kTensorProto ||
        (kind == FileKind::kNpy && input_count > 1)) {
      while (count < files.size() && KindOfFile(files[count]) == kind &&
             files[count].parent_path() == first.parent_path()) {
        ++count;
      }
      RETURN_IF_ERROR(AddInputFiles(files.first(count), builder));
    } else {
      ASSIGN_OR_RETURN(const std::vector<StoredArray> arrays,
                       Within(first.string(), ListArrays(first)));
      RETURN_IF_ERROR(builder.AddArrays(first, arrays, false));
    }
    files = files.subspan(count);
  }
  return absl::OkStatus();
}

// Labels images by the subfolder that each is in, if there are several.
absl::Status LabelBySubfolder(const fs::path& root,
                              const FolderListing& listing,
                              DatasetBuilder& builder) {
  if (listing.subfolders.size() < 2) return absl::OkStatus();
  std::map<std::string, uint32_t> classes;
  bool numbered = true;
  for (const fs::path& folder : listing.subfolders) {
    const std::string name = folder.filename();
    numbered &= absl::SimpleAtoi(name, &classes[name]);
  }
  if (!numbered) {
    uint32_t next = 0;
    for (auto& [name, number] : classes) number = next++;
  }
  Labels labels;
  for (const fs::path& file : listing.files) {
    const auto found = classes.find(*file.lexically_relative(root).begin());
    if (found == classes.end()) {
      builder.Note(file, "not in a class subfolder, so no image has a label");
      return absl::OkStatus();
    }
    labels.classes.push_back(found->second);
  }
  const auto& [last_name, last_class] = *classes.rbegin();
  builder.Note(root, absl::StrCat("labels come from ", classes.size(),
                                  " subfolders, such as class ", last_class,
                                  " for ", Quoted(last_name)));
  return builder.SetLabels(labels);
}

absl::Status AddImageFiles(const fs::path& root, const FolderListing& listing,
                           std::span<const ModelInput> inputs,
                           const DatasetOptions& options,
                           DatasetBuilder& builder) {
  if (inputs.size() > 1) {
    return BadInput(root.string(),
                    ": images fill one input, but the model has ",
                    inputs.size(), "; give its samples as .npz files");
  }
  ASSIGN_OR_RETURN(
      const Preprocessor preprocessor,
      Within(root.string(), Preprocessor::Create(inputs[0], options.images)));
  builder.Note(root, "images: " + preprocessor.Describe());
  RETURN_IF_ERROR(builder.AddImages(listing.files, preprocessor));
  if (options.labels || !options.label_by_subfolder) return absl::OkStatus();
  return LabelBySubfolder(root, listing, builder);
}

}  // namespace

absl::StatusOr<Dataset> ReadDataset(const fs::path& path,
                                    std::span<const ModelInput> inputs,
                                    const DatasetOptions& options) {
  if (inputs.empty()) return BadInput("the model has no inputs to calibrate");
  Labels labels;
  if (options.labels) {
    ASSIGN_OR_RETURN(labels, ReadLabels(*options.labels));
  }
  ASSIGN_OR_RETURN(std::shared_ptr<File> spool, File::Temporary());
  DatasetBuilder builder(inputs, std::move(spool));
  ASSIGN_OR_RETURN(const FolderListing listing,
                   FindSamples(path, options, builder));

  const auto image = std::ranges::find_if(listing.files, IsImage);
  const auto array = std::ranges::find_if_not(listing.files, IsImage);
  if (image == listing.files.end()) {
    RETURN_IF_ERROR(AddArrayFiles(listing.files, inputs.size(), builder));
  } else if (array == listing.files.end()) {
    RETURN_IF_ERROR(AddImageFiles(path, listing, inputs, options, builder));
  } else {
    return BadInput(path.string(), ": the folder has both images (",
                    image->string(), ") and arrays (", array->string(),
                    "); keep one kind in it");
  }
  if (options.labels) {
    RETURN_IF_ERROR(
        Within(options.labels->string(), builder.SetLabels(labels)));
  }
  return std::move(builder).Finish();
}

absl::StatusOr<Dataset> ReadArrays(const fs::path& path) {
  ASSIGN_OR_RETURN(std::shared_ptr<File> spool, File::Temporary());
  DatasetBuilder builder({}, std::move(spool));
  ASSIGN_OR_RETURN(const FolderListing listing, FindSamples(path, {}, builder));
  Dataset dataset = std::move(builder).Finish();
  std::map<fs::path, size_t> places;  // Of batches, by their names.
  for (const fs::path& file : listing.files) {
    if (IsImage(file) || KindOfFile(file) == FileKind::kTensorProto) {
      return BadInput(
          file.string(),
          ": expected arrays, as .npz, .npy or .safetensors. For a model that "
          "takes others, put them in a subfolder that is named like it");
    }
    ASSIGN_OR_RETURN(std::vector<StoredArray> arrays,
                     Within(file.string(), ListArrays(file)));
    // Beside an input_ids.npy, each such file is one input of a batch.
    std::error_code absent;
    const bool is_input =
        file != path && KindOfFile(file) == FileKind::kNpy &&
        fs::exists(file.parent_path() / "input_ids.npy", absent);
    if (is_input) arrays[0].name = file.stem();
    const auto [place, is_new] =
        places.try_emplace(is_input ? file.parent_path() : file, places.size());
    if (is_new) dataset.batches.push_back({place->first});
    SpooledBatch& batch = dataset.batches[place->second];
    for (const StoredArray& array : arrays) {
      batch.names.push_back(array.name == "arr_0" ? "" : array.name);
      ASSIGN_OR_RETURN(batch.inputs.emplace_back(),
                       Within(file.string(), array.copy_to(*dataset.spool)));
    }
  }
  return dataset;
}

}  // namespace quantd
