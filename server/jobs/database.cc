#include "server/jobs/database.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "server/errors.h"
#include "server/store/files.h"

namespace quantd {
namespace {

int Bind(sqlite3_stmt* statement, int index,
         const Database::Argument& argument) {
  if (const auto* number = std::get_if<int64_t>(&argument)) {
    return sqlite3_bind_int64(statement, index, *number);
  }
  if (const auto* text = std::get_if<std::string_view>(&argument)) {
    return sqlite3_bind_text(statement, index, text->data(), text->size(),
                             SQLITE_STATIC);
  }
  const std::string_view bytes = std::get<Database::Bytes>(argument).view;
  return sqlite3_bind_blob(statement, index, bytes.data(), bytes.size(),
                           SQLITE_STATIC);
}

// SQLite does not pass on the errno of a commit, but its log's file keeps it.
int LastErrorNumber(sqlite3* connection) {
  int number = sqlite3_system_errno(connection);
  sqlite3_file* log = nullptr;
  sqlite3_file_control(connection, "main", SQLITE_FCNTL_JOURNAL_POINTER,
                       static_cast<void*>(&log));
  if (number == 0 && log != nullptr && log->pMethods != nullptr) {
    log->pMethods->xFileControl(log, SQLITE_FCNTL_LAST_ERRNO, &number);
  }
  return number;
}

}  // namespace

Database::Database(sqlite3* connection)
    : connection_(connection, sqlite3_close) {}

absl::StatusOr<Database> Database::Open(const std::filesystem::path& path) {
  sqlite3* connection = nullptr;
  const int code = sqlite3_open(path.c_str(), &connection);
  Database database(connection);
  if (code != SQLITE_OK) return database.LastError();
  return database;
}

absl::StatusOr<std::vector<Database::Row>> Database::Run(
    const char* sql, std::initializer_list<Argument> arguments) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr) !=
      SQLITE_OK) {
    return LastError();
  }
  const absl::Cleanup finalize = [statement] { sqlite3_finalize(statement); };
  int index = 0;
  for (const Argument& argument : arguments) {
    if (Bind(statement, ++index, argument) != SQLITE_OK) return LastError();
  }
  std::vector<Row> rows;
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    Row& row = rows.emplace_back();
    for (int i = 0; i < sqlite3_column_count(statement); ++i) {
      const auto* bytes =
          static_cast<const char*>(sqlite3_column_blob(statement, i));
      row.emplace_back(bytes, bytes + sqlite3_column_bytes(statement, i));
    }
  }
  if (code != SQLITE_DONE) return LastError();
  return rows;
}

absl::Status Database::LastError() const {
  const std::string message =
      absl::StrCat("the server cannot use its job database: ",
                   sqlite3_errmsg(connection_.get()));
  const int code = sqlite3_errcode(connection_.get());
  return code == SQLITE_FULL ||
                 (code == SQLITE_IOERR &&
                  IsOutOfSpace(LastErrorNumber(connection_.get())))
             ? WithReason(kDiskFull, absl::ResourceExhaustedError(message))
             : absl::InternalError(message);
}

}  // namespace quantd
