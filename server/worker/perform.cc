#include "server/worker/perform.h"

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/shared_bytes.h"
#include "server/store/blob_key.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"
#include "server/wire_text.h"

namespace quantd {
namespace {

// One tenant's blobs, as the engine reads and writes them.
struct Files {
  absl::StatusOr<SharedBytes> Open(const v1::Blob& blob) const {
    if (!blob.has_digest()) return SharedBytes();  // A field left unset.
    ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, blob.digest()));
    return store.Map(key);
  }

  absl::Status Store(const SharedBytes& bytes, v1::Blob& blob) {
    ASSIGN_OR_RETURN(const BlobKey key, store.Put(tenant, bytes.view()));
    *blob.mutable_digest() = key.ToDigest();
    return absl::OkStatus();
  }

  absl::Status Store(const ModelFiles& files, v1::Model& model) {
    RETURN_IF_ERROR(Store(files.onnx, *model.mutable_onnx()));
    for (const auto& [location, bytes] : files.external_data) {
      RETURN_IF_ERROR(Store(bytes, (*model.mutable_external_data())[location]));
    }
    return absl::OkStatus();
  }

  absl::Status Store(const std::vector<NamedModel>& named,
                     google::protobuf::RepeatedPtrField<v1::Model>& models) {
    for (const auto& [name, files] : named) {
      v1::Model& model = *models.Add();
      model.set_name(name);
      RETURN_IF_ERROR(Store(files, model));
    }
    return absl::OkStatus();
  }

  absl::Status Store(QuantizeResult result, v1::QuantizeModelResponse& answer) {
    *answer.mutable_report() = std::move(result.report);
    answer.mutable_evaluated()->Assign(result.evaluated.begin(),
                                       result.evaluated.end());
    if (result.model) {
      RETURN_IF_ERROR(Store(*result.model, *answer.mutable_model()));
    }
    if (!result.new_files.empty()) {
      *answer.mutable_folder() = std::move(result.kept_files);
    }
    for (const auto& [path, bytes] : result.new_files) {
      RETURN_IF_ERROR(
          Store(bytes, (*answer.mutable_folder()->mutable_files())[path]));
    }
    if (result.plan.json.size() > 0) {
      RETURN_IF_ERROR(
          Store(result.plan.json, *answer.mutable_plan()->mutable_json()));
    }
    if (result.plan.weights.size() > 0) {
      RETURN_IF_ERROR(Store(result.plan.weights,
                            *answer.mutable_plan()->mutable_weights()));
    }
    RETURN_IF_ERROR(Store(result.parts, *answer.mutable_parts()));
    return Store(result.stages, *answer.mutable_stages());
  }

  BlobStore store;
  Tenant tenant;
};

absl::StatusOr<uint64_t> Admit(const Engine& engine, const server::Work& work,
                               const Host& host) {
  if (work.has_compare()) return engine.admit_compare(work.compare(), host);
  if (work.has_split()) return engine.admit_split(work.split(), host);
  return engine.admit_quantize(work.quantize(), host);
}

}  // namespace

absl::StatusOr<server::Outcome> Perform(
    const Engine& engine, const worker::Task& task,
    std::function<void(const v1::Progress&)> on_progress,
    BlobStore::OnDamage on_damage) {
  ASSIGN_OR_RETURN(const Tenant tenant, Tenant::Named(task.tenant()));
  const Durability durability = task.folder_is_temporary()
                                    ? Durability::kTemporary
                                    : Durability::kFlushed;
  Files files = {
      BlobStore(task.data_folder(), durability, std::move(on_damage)), tenant};
  const Host host = {
      .open_blob = [&files](const v1::Blob& blob) { return files.Open(blob); },
      .on_progress = std::move(on_progress),
      .threads = task.threads(),
      .deadline = absl::Now() + absl::Seconds(task.time_limit_seconds()),
      .scratch_folder = task.scratch_folder(),
  };
  const server::Work& work = task.work();
  server::Outcome outcome;
  if (task.check_only()) {
    ASSIGN_OR_RETURN(const uint64_t bytes, Admit(engine, work, host));
    outcome.set_memory_bytes(bytes);
  } else if (work.has_quantize()) {
    ASSIGN_OR_RETURN(QuantizeResult result,
                     engine.quantize(work.quantize(), host));
    RETURN_IF_ERROR(
        files.Store(std::move(result), *outcome.mutable_quantize()));
  } else if (work.has_inspect()) {
    ASSIGN_OR_RETURN(*outcome.mutable_inspect(),
                     engine.inspect(work.inspect(), host));
  } else if (work.has_compare()) {
    ASSIGN_OR_RETURN(*outcome.mutable_compare()->mutable_report(),
                     engine.compare(work.compare(), host));
  } else if (work.has_split()) {
    ASSIGN_OR_RETURN(const std::vector<NamedModel> pieces,
                     engine.split(work.split(), host));
    RETURN_IF_ERROR(
        files.Store(pieces, *outcome.mutable_split()->mutable_pieces()));
  } else {
    return absl::UnimplementedError("this release does not know the work");
  }
  EscapeInvalidUtf8(outcome);
  return outcome;
}

}  // namespace quantd
