#include "server/worker/perform.h"

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/shared_bytes.h"
#include "server/store/blob_key.h"
#include "server/store/folder_blobs.h"
#include "server/store/input_check.h"
#include "server/tenant.h"
#include "server/wire_text.h"
#include "server/worker/confinement.h"

namespace quantd {
namespace {

constexpr size_t kSentChunkBytes = 1 << 20;

// One tenant's blobs, as the engine reads and writes them.
struct Files {
  absl::StatusOr<SharedBytes> Open(const v1::Blob& blob) const {
    if (!blob.has_digest()) return SharedBytes();  // A field left unset.
    ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, blob.digest()));
    return store.Map(key);
  }

  v1::Digest Send(std::string_view bytes,
                  std::string_view checkpoint = "") const {
    v1::Digest digest = BlobKey::Of(tenant, bytes).ToDigest();
    do {  // Even an empty file takes one chunk.
      worker::Chunk chunk;
      *chunk.mutable_digest() = digest;
      chunk.set_offset(digest.size_bytes() - bytes.size());
      chunk.set_data(bytes.substr(0, kSentChunkBytes));
      bytes.remove_prefix(chunk.data().size());
      if (bytes.empty()) chunk.set_checkpoint(checkpoint);
      send_chunk(std::move(chunk));
    } while (!bytes.empty());
    return digest;
  }

  void Store(const SharedBytes& bytes, v1::Blob& blob) const {
    *blob.mutable_digest() = Send(bytes.view());
  }

  void Store(const ModelFiles& files, v1::Model& model) const {
    Store(files.onnx, *model.mutable_onnx());
    for (const auto& [location, bytes] : files.external_data) {
      Store(bytes, (*model.mutable_external_data())[location]);
    }
  }

  void Store(const std::vector<NamedModel>& named,
             google::protobuf::RepeatedPtrField<v1::Model>& models) const {
    for (const auto& [name, files] : named) {
      v1::Model& model = *models.Add();
      model.set_name(name);
      Store(files, model);
    }
  }

  void Store(QuantizeResult result, v1::QuantizeModelResponse& answer) const {
    *answer.mutable_report() = std::move(result.report);
    answer.mutable_evaluated()->Assign(result.evaluated.begin(),
                                       result.evaluated.end());
    if (result.model) {
      Store(*result.model, *answer.mutable_model());
    }
    if (!result.new_files.empty()) {
      *answer.mutable_folder() = std::move(result.kept_files);
    }
    for (const auto& [path, bytes] : result.new_files) {
      Store(bytes, (*answer.mutable_folder()->mutable_files())[path]);
    }
    if (result.plan.json.size() > 0) {
      Store(result.plan.json, *answer.mutable_plan()->mutable_json());
    }
    if (result.plan.weights.size() > 0) {
      Store(result.plan.weights, *answer.mutable_plan()->mutable_weights());
    }
    Store(result.parts, *answer.mutable_parts());
    Store(result.stages, *answer.mutable_stages());
  }

  FolderBlobs store;
  Tenant tenant;
  std::function<void(worker::Chunk)> send_chunk;
};

absl::StatusOr<uint64_t> Admit(const Engine& engine, const server::Work& work,
                               const Host& host) {
  if (work.has_compare()) return engine.admit_compare(work.compare(), host);
  if (work.has_split()) return engine.admit_split(work.split(), host);
  return engine.admit_quantize(work.quantize(), host);
}

}  // namespace

absl::Status ConfineTo(const worker::Task& task) {
  // If this fails, so does the first write to it, with a better message.
  CreateFolders(task.scratch_folder()).IgnoreError();
  if (task.use_landlock()) {
    ASSIGN_OR_RETURN(const Tenant tenant, Tenant::Named(task.tenant()));
    server::Work work = task.work();
    ASSIGN_OR_RETURN(const std::vector<BlobKey> inputs, InputsOf(tenant, work));
    const FolderBlobs store(task.data_folder());
    std::vector<std::filesystem::path> paths;
    paths.reserve(inputs.size());
    for (const BlobKey& input : inputs) paths.push_back(store.NameOf(input));
    RETURN_IF_ERROR(ConfineFiles(paths, task.scratch_folder()));
  }
  return task.use_seccomp() ? ConfineSystemCalls() : absl::OkStatus();
}

absl::StatusOr<server::Outcome> Perform(
    const Engine& engine, const worker::Task& task,
    std::function<void(const v1::Progress&)> on_progress,
    std::function<void(worker::Chunk)> send_chunk) {
  ASSIGN_OR_RETURN(const Tenant tenant, Tenant::Named(task.tenant()));
  const Files files = {FolderBlobs(task.data_folder()), tenant,
                       std::move(send_chunk)};
  const Host host = {
      .open_blob = [&files](const v1::Blob& blob) { return files.Open(blob); },
      .on_progress = std::move(on_progress),
      .threads = task.threads(),
      .deadline = absl::Now() + absl::Seconds(task.time_limit_seconds()),
      .scratch_folder = task.scratch_folder(),
      .on_checkpoint =
          [&](std::string_view name) {
            if (!task.sends_checkpoints()) return;
            const auto file = SharedBytes::MapFile(
                std::filesystem::path(task.scratch_folder()) / name);
            if (file.ok()) files.Send(file->view(), name);
          },
  };
  const server::Work& work = task.work();
  server::Outcome outcome;
  if (task.check_only()) {
    ASSIGN_OR_RETURN(const uint64_t bytes, Admit(engine, work, host));
    outcome.set_memory_bytes(bytes);
  } else if (work.has_quantize()) {
    ASSIGN_OR_RETURN(QuantizeResult result,
                     engine.quantize(work.quantize(), host));
    files.Store(std::move(result), *outcome.mutable_quantize());
  } else if (work.has_inspect()) {
    ASSIGN_OR_RETURN(*outcome.mutable_inspect(),
                     engine.inspect(work.inspect(), host));
  } else if (work.has_compare()) {
    ASSIGN_OR_RETURN(*outcome.mutable_compare()->mutable_report(),
                     engine.compare(work.compare(), host));
  } else if (work.has_split()) {
    ASSIGN_OR_RETURN(const std::vector<NamedModel> pieces,
                     engine.split(work.split(), host));
    files.Store(pieces, *outcome.mutable_split()->mutable_pieces());
  } else {
    return absl::UnimplementedError("this release does not know the work");
  }
  EscapeInvalidUtf8(outcome);
  return outcome;
}

}  // namespace quantd
