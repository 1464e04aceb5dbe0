// A file ends with its checksum, since it is not flushed and so may be torn by
// a power cut.
#include "engine/plan/scratch.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <string>
#include <system_error>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/random_name.h"

namespace quantd {

absl::StatusOr<SharedBytes> Scratch::Store(
    std::string_view name, std::span<const SharedBytes> pieces) const {
  if (folder_.empty()) {
    std::string joined;
    for (const SharedBytes& piece : pieces) joined += piece.view();
    return SharedBytes(std::move(joined));
  }
  const std::filesystem::path path = folder_ / name;
  // On a cluster, an attempt that has lost the job may still be writing.
  const std::filesystem::path draft =
      folder_ / absl::StrCat(name, ".", RandomName());
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  std::ofstream file(draft, std::ios::binary);
  absl::crc32c_t checksum{0};
  for (const SharedBytes& piece : pieces) {
    file << piece.view();
    checksum = absl::ExtendCrc32c(checksum, piece.view());
  }
  file.write(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
  file.close();
  if (!file || std::rename(draft.c_str(), path.c_str()) != 0) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot write the job's scratch files: ", std::strerror(errno)));
  }
  ASSIGN_OR_RETURN(const SharedBytes mapped, SharedBytes::MapFile(path));
  return mapped.Slice(0, mapped.size() - sizeof(checksum));
}

absl::StatusOr<TensorFile> Scratch::Store(std::string_view name,
                                          const TensorFile& tensors) const {
  if (folder_.empty()) return tensors;
  ASSIGN_OR_RETURN(const SharedBytes file, Store(name, PiecesOf(tensors)));
  return ReadTensorFile(file);
}

absl::StatusOr<TensorFile> Scratch::Checkpoint(
    std::string_view name, const TensorFile& tensors) const {
  ASSIGN_OR_RETURN(TensorFile stored, Store(name, tensors));
  if (on_checkpoint_) on_checkpoint_(name);
  return stored;
}

std::optional<TensorFile> Scratch::Find(std::string_view name) const {
  if (folder_.empty()) return std::nullopt;
  const absl::StatusOr<SharedBytes> file = SharedBytes::MapFile(folder_ / name);
  absl::crc32c_t checksum{0};
  if (!file.ok() || file->size() < sizeof(checksum)) return std::nullopt;
  const SharedBytes content = file->Slice(0, file->size() - sizeof(checksum));
  std::memcpy(&checksum, file->view().data() + content.size(),
              sizeof(checksum));
  if (absl::ComputeCrc32c(content.view()) != checksum) return std::nullopt;
  absl::StatusOr<TensorFile> tensors = ReadTensorFile(content);
  return tensors.ok() ? std::optional(*std::move(tensors)) : std::nullopt;
}

}  // namespace quantd
