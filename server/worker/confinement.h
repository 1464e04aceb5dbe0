// Keeps a model that takes over its worker from all but its own job.
#ifndef QUANTD_SERVER_WORKER_CONFINEMENT_H_
#define QUANTD_SERVER_WORKER_CONFINEMENT_H_

#include <filesystem>
#include <span>

#include "absl/status/status.h"

namespace quantd {

// Each of these holds for the calling thread and those that it starts later,
// and cannot be undone. Neither needs any privilege.

// With Landlock: it can open no file but those that are `readable`, those in
// `writable_folder`, the locales, and what describes the CPU and the process
// itself. Its libraries are loaded already. A path that does not exist is
// passed over.
absl::Status ConfineFiles(std::span<const std::filesystem::path> readable,
                          const std::filesystem::path& writable_folder);

// With seccomp: it can compute, start threads and use files. It can make no
// socket or process, signal no other process, and change no file's attributes.
absl::Status ConfineSystemCalls();

// Which of the two work here: OK, or why not.
struct Confinement {
  absl::Status files;
  absl::Status system_calls;
};

// Tries them on threads of their own. `sample` is a file on the file system of
// the blobs, since Landlock does not recognize the files of some.
Confinement ProbeConfinement(const std::filesystem::path& sample);

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_CONFINEMENT_H_
