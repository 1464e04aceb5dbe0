#include "client/cpp/request.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "common/sha256.h"

namespace quantd {
namespace {

// A blob takes no further tensor once it has this size.
constexpr uint64_t kPackBytes = 16 << 20;
constexpr uint64_t kMaxPlanFileBytes = 512 << 20;

absl::StatusOr<v1::Blob> AddBlob(const FileRange& range, LocalBlobs& blobs) {
  ASSIGN_OR_RETURN(const auto file, range.Open());
  Sha256 hash;
  RETURN_IF_ERROR(file->ReadChunks(range.offset, range.size, [&](auto chunk) {
    hash.Update(chunk);
    return absl::OkStatus();
  }));
  v1::Blob blob;
  blob.mutable_digest()->set_sha256(hash.FinishHex());
  blob.mutable_digest()->set_size_bytes(range.size);
  blobs.try_emplace(blob.digest().sha256(), range);
  return blob;
}

absl::StatusOr<v1::Blob> AddFile(const std::filesystem::path& path,
                                 LocalBlobs& blobs) {
  ASSIGN_OR_RETURN(const auto file, Within(path.string(), File::Open(path)));
  return AddBlob({path, 0, file->size()}, blobs);
}

// Divides the spool into blobs at the edges of arrays, by starting offset.
absl::StatusOr<std::map<uint64_t, v1::Blob>> Pack(const Dataset& dataset,
                                                  LocalBlobs& blobs) {
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (const SpooledBatch& batch : dataset.batches) {
    for (const SpooledArray& array : batch.inputs) {
      if (array.bytes > 0) extents.emplace_back(array.offset, array.bytes);
    }
  }
  std::ranges::sort(extents);
  std::map<uint64_t, v1::Blob> packs;
  for (auto next = extents.begin(); next != extents.end();) {
    const uint64_t first = next->first;
    const uint64_t start = first - (first % kSpoolAlignment);
    uint64_t end = start;
    for (; next != extents.end() &&
           (next->first < end || end - start < kPackBytes);
         ++next) {
      end = next->first + next->second;
    }
    ASSIGN_OR_RETURN(packs[first],
                     AddBlob({dataset.spool, start, end - start}, blobs));
  }
  return packs;
}

v1::Tensor TensorIn(const std::map<uint64_t, v1::Blob>& packs,
                    const SpooledArray& array) {
  v1::Tensor tensor;
  tensor.set_type(array.type);
  tensor.mutable_shape()->Assign(array.shape.begin(), array.shape.end());
  v1::Blob& content = *tensor.mutable_content();
  if (array.bytes > 0) {
    const auto& [first, blob] = *std::prev(packs.upper_bound(array.offset));
    content = blob;
    tensor.set_offset(array.offset - first + (first % kSpoolAlignment));
  }
  return tensor;
}

v1::Tensor LabelTensor(const std::vector<int64_t>& labels) {
  v1::Tensor tensor;
  tensor.set_type(v1::DATA_TYPE_INT64);
  tensor.add_shape(std::ssize(labels));
  tensor.mutable_content()->set_data(
      std::string_view(reinterpret_cast<const char*>(labels.data()),
                       labels.size() * sizeof(int64_t)));
  return tensor;
}

}  // namespace

absl::StatusOr<std::shared_ptr<File>> FileRange::Open() const {
  if (const auto* path = std::get_if<std::filesystem::path>(&file)) {
    return Within(path->string(), File::Open(*path));
  }
  return std::get<std::shared_ptr<File>>(file);
}

absl::StatusOr<v1::Model> AddModel(const LocalModel& model, LocalBlobs& blobs) {
  v1::Model remote;
  remote.set_name(Printable(model.path.string()));
  ASSIGN_OR_RETURN(*remote.mutable_onnx(), AddFile(model.path, blobs));
  for (const auto& [location, path] : model.external_files) {
    ASSIGN_OR_RETURN((*remote.mutable_external_data())[location],
                     AddFile(path, blobs));
  }
  return remote;
}

absl::StatusOr<google::protobuf::RepeatedPtrField<v1::Batch>> AddBatches(
    const Dataset& dataset, const LocalModel& model, LocalBlobs& blobs) {
  google::protobuf::RepeatedPtrField<v1::Batch> batches;
  ASSIGN_OR_RETURN(const auto packs, Pack(dataset, blobs));
  for (const SpooledBatch& spooled : dataset.batches) {
    v1::Batch& batch = *batches.Add();
    batch.set_name(Printable(spooled.name));
    for (size_t i = 0; i < spooled.inputs.size(); ++i) {
      const std::string name = spooled.names.empty()
                                   ? model.inputs[i].name
                                   : Printable(spooled.names[i]);
      (*batch.mutable_inputs())[name] = TensorIn(packs, spooled.inputs[i]);
    }
    if (!spooled.labels.empty()) {
      *batch.mutable_labels() = LabelTensor(spooled.labels);
    }
  }
  return batches;
}

absl::StatusOr<v1::Folder> AddFolder(const LocalFolder& folder,
                                     LocalBlobs& blobs) {
  v1::Folder remote;
  remote.set_name(Printable(folder.path.string()));
  for (const auto& [name, path] : folder.files) {
    if (Printable(name) != name) {
      return BadInput(path.string(), ": the file's name is not plain UTF-8");
    }
    ASSIGN_OR_RETURN((*remote.mutable_files())[name], AddFile(path, blobs));
  }
  return remote;
}

absl::StatusOr<google::protobuf::RepeatedPtrField<v1::Batch>> AddBatches(
    std::span<const FolderSamples> samples, LocalBlobs& blobs) {
  google::protobuf::RepeatedPtrField<v1::Batch> all;
  for (const auto& [model, dataset] : samples) {
    ASSIGN_OR_RETURN(auto batches, AddBatches(dataset, LocalModel(), blobs));
    for (v1::Batch& batch : batches) {
      batch.set_model(Printable(model));
      all.Add(std::move(batch));
    }
  }
  return all;
}

absl::StatusOr<v1::SavedPlan> AddPlan(const std::filesystem::path& json,
                                      const std::filesystem::path& weights,
                                      LocalBlobs& blobs) {
  v1::SavedPlan plan;
  plan.set_name(Printable(json.string()));
  ASSIGN_OR_RETURN(const SharedBytes bytes,
                   Within(json.string(), MapInput(json, kMaxPlanFileBytes)));
  ASSIGN_OR_RETURN(const std::shared_ptr<File> text, File::Temporary());
  RETURN_IF_ERROR(text->Append(DecodeTextFile(bytes.view())));
  ASSIGN_OR_RETURN(*plan.mutable_json(),
                   AddBlob({text, 0, text->size()}, blobs));
  // A broken link is an error, not a plan without weights.
  std::error_code absent;
  if (std::filesystem::exists(
          std::filesystem::symlink_status(weights, absent))) {
    ASSIGN_OR_RETURN(*plan.mutable_weights(), AddFile(weights, blobs));
  }
  return plan;
}

}  // namespace quantd
