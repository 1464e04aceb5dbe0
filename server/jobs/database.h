#ifndef QUANTD_SERVER_JOBS_DATABASE_H_
#define QUANTD_SERVER_JOBS_DATABASE_H_

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

struct sqlite3;

namespace quantd {

// A connection to an SQLite file. Not thread-safe.
class Database {
 public:
  struct Bytes {
    std::string_view view;
  };
  using Argument = std::variant<int64_t, std::string_view, Bytes>;
  using Row = std::vector<std::string>;  // Numbers are given as text.

  static absl::StatusOr<Database> Open(const std::filesystem::path& path);

  // Runs one statement as a transaction of its own.
  absl::StatusOr<std::vector<Row>> Run(
      const char* sql, std::initializer_list<Argument> arguments = {});

 private:
  explicit Database(sqlite3* connection);

  absl::Status LastError() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_DATABASE_H_
