#include "client/cpp/data/npz.h"

#include <zip.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/npy.h"
#include "common/limits.h"

namespace quantd {
namespace {

absl::StatusOr<std::shared_ptr<zip_t>> OpenArchive(
    const std::filesystem::path& path) {
  RETURN_IF_ERROR(File::Open(path).status());
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) {
    return std::shared_ptr<zip_t>(archive, zip_discard);
  }
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  absl::Status status = BadInput("truncated, or not an .npz file (",
                                 zip_error_strerror(&error), ")");
  zip_error_fini(&error);
  return status;
}

absl::StatusOr<SpooledArray> CopyMember(zip_t* archive, const zip_stat_t& entry,
                                        File& spool) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (member == nullptr) return BadInput(zip_strerror(archive));
  const auto damaged = [&] {
    return BadInput("the archive is damaged (", zip_file_strerror(member.get()),
                    ")");
  };
  const auto read = [&](uint64_t length) -> absl::StatusOr<std::string> {
    std::string bytes(length, '\0');
    if (std::cmp_not_equal(zip_fread(member.get(), bytes.data(), length),
                           length)) {
      return damaged();
    }
    return bytes;
  };
  ASSIGN_OR_RETURN(SpooledArray array, CopyNpy(read, entry.size, spool));
  // The checksum is compared only on reading past the end.
  char extra = 0;
  if (zip_fread(member.get(), &extra, 1) != 0) return damaged();
  return array;
}

}  // namespace

absl::StatusOr<std::vector<StoredArray>> ListNpz(
    const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<zip_t> archive, OpenArchive(path));
  std::vector<StoredArray> arrays;
  uint64_t allowance = kMaxArchiveBytes;
  const int64_t count = zip_get_num_entries(archive.get(), 0);
  for (int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0) {
      return BadInput(zip_strerror(archive.get()));
    }
    if (entry.size > allowance) {
      return BadInput("the archive unpacks to more than the limit of ",
                      kMaxArchiveBytes / kGiB, " GiB");
    }
    allowance -= entry.size;
    std::string_view name = entry.name;
    if (!absl::ConsumeSuffix(&name, ".npy") || name.starts_with("__MACOSX/")) {
      continue;
    }
    arrays.push_back({std::string(name), [archive, entry](File& spool) {
                        return CopyMember(archive.get(), entry, spool);
                      }});
  }
  return arrays;
}

}  // namespace quantd
