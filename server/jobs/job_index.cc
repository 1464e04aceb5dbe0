#include "server/jobs/job_index.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "server/store/names.h"

namespace quantd {
namespace {

constexpr char kIndexFolder[] = "listed/";
constexpr int64_t kEndOfTime = std::numeric_limits<int64_t>::max();

std::string IndexStem(const Tenant& tenant, const JobPosition& position) {
  return absl::StrFormat(
      "%s%s/%019d-%s-", kIndexFolder, tenant.name(),
      kEndOfTime - std::max<int64_t>(position.create_nanos, 0), position.id);
}

std::vector<JobIndex::Entry> GroupByJob(
    const std::vector<ObjectStore::Entry>& objects) {
  std::vector<JobIndex::Entry> entries;
  for (const ObjectStore::Entry& object : objects) {
    const std::vector<std::string> parts =
        PartsOfKey(object.key, {IsAnyName, IsTenantName, IsAnyName});
    if (parts.empty()) continue;
    const std::vector<std::string> fields = absl::StrSplit(parts[2], '-');
    int64_t countdown = 0;
    int state = 0;
    if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &countdown) ||
        !IsId(fields[1]) || !absl::SimpleAtoi(fields[2], &state) ||
        !v1::JobState_IsValid(state)) {
      continue;
    }
    const Tenant tenant = *Tenant::Named(parts[1]);
    const JobPosition position = {kEndOfTime - countdown, fields[1]};
    if (entries.empty() || entries.back().position != position ||
        entries.back().tenant != tenant) {
      entries.push_back({tenant, position});
    }
    entries.back().states.insert(static_cast<v1::JobState>(state));
    entries.back().modified = object.modified;
  }
  return entries;
}

}  // namespace

absl::Status JobIndex::Add(const Tenant& tenant, const JobPosition& position,
                           v1::JobState state) const {
  return objects_.Put(absl::StrCat(IndexStem(tenant, position), state), "\n",
                      ObjectStore::kAlways);
}

void JobIndex::Remove(const Entry& entry) const {
  for (const v1::JobState state : entry.states) {
    objects_
        .Delete(absl::StrCat(IndexStem(entry.tenant, entry.position), state),
                ObjectStore::kAlways)
        .IgnoreError();
  }
}

absl::StatusOr<std::vector<JobIndex::Entry>> JobIndex::Before(
    const Tenant& tenant, const JobPosition& position, size_t names) const {
  ASSIGN_OR_RETURN(const auto objects,
                   objects_.List(absl::StrCat(kIndexFolder, tenant.name(), "/"),
                                 IndexStem(tenant, position) + "z", names));
  std::vector<Entry> entries = GroupByJob(objects);
  // The listing may have ended between two names of one job.
  if (objects.size() == names && entries.size() > 1) entries.pop_back();
  return entries;
}

absl::StatusOr<std::vector<JobIndex::Entry>> JobIndex::All() const {
  ASSIGN_OR_RETURN(const auto objects, objects_.ListAll(kIndexFolder));
  return GroupByJob(objects);
}

}  // namespace quantd
