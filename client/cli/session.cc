#include "client/cli/session.h"

#include <cstdlib>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "client/cli/interrupts.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "common/report_words.h"

namespace quantd {
namespace {

constexpr char kTokenVariable[] = "QUANTCTL_TOKEN";
constexpr uint64_t kMaxCredentialBytes = 16 << 20;

// Messages name the flag and not the path, which could be a secret given in
// place of its file.
absl::StatusOr<std::string> ReadCredential(std::string_view flag,
                                           const std::string& path) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(const SharedBytes bytes,
                   Within(flag, MapInput(path, kMaxCredentialBytes)));
  std::string text = DecodeTextFile(bytes.view());
  absl::StripAsciiWhitespace(&text);
  if (text.empty()) return BadInput(flag, ": the file is empty");
  return text;
}

absl::StatusOr<ClientOptions> RemoteOptions(const ServerFlags& flags) {
  ClientOptions options{.address = flags.address,
                        .allow_plaintext_token = flags.insecure};
  ASSIGN_OR_RETURN(options.token,
                   ReadCredential("--token-file", flags.token_file));
  if (const char* token = std::getenv(kTokenVariable);
      token != nullptr && options.token.empty()) {
    options.token = absl::StripAsciiWhitespace(token);
  }
  if (flags.tls ||
      !(flags.tls_ca + flags.tls_cert + flags.tls_key + flags.tls_server_name)
           .empty()) {
    TlsOptions& tls =
        options.tls.emplace(TlsOptions{.server_name = flags.tls_server_name});
    ASSIGN_OR_RETURN(tls.authorities, ReadCredential("--tls-ca", flags.tls_ca));
    ASSIGN_OR_RETURN(tls.certificate,
                     ReadCredential("--tls-cert", flags.tls_cert));
    ASSIGN_OR_RETURN(tls.key, ReadCredential("--tls-key", flags.tls_key));
  }
  if (!flags.retry_for.empty()) {
    if (!absl::ParseDuration(flags.retry_for, &options.patience) ||
        options.patience < absl::ZeroDuration()) {
      return BadInput(
          "--retry-for: expected a time such as 90s or 10m, but got ",
          Quoted(flags.retry_for));
    }
    options.first_patience = options.patience;
  }
  return options;
}

}  // namespace

absl::StatusOr<Session> Session::Open(const ServerFlags& flags,
                                      ProgressDisplay& progress) {
  const bool is_private = flags.address.empty();
  if (is_private) unsetenv(kTokenVariable);  // It is for another server.
  const std::stop_token stop = StopOnInterrupt();
  ClientOptions options;
  std::unique_ptr<PrivateServer> server;
  if (is_private) {
    ASSIGN_OR_RETURN(server, PrivateServer::Start());
    options.address = server->address();
    options.patience = absl::ZeroDuration();  // Nobody would restart it.
  } else {
    ASSIGN_OR_RETURN(options, RemoteOptions(flags));
  }
  options.stop = stop;
  options.on_retry = [&progress](std::string_view cause) {
    progress.Note(absl::StrCat("trying again: ", cause));
  };
  ASSIGN_OR_RETURN(Client client, Client::Create(std::move(options)));
  return Session(progress, stop, std::move(server), std::move(client));
}

absl::StatusOr<Session> Session::Open(const ServerFlags& flags,
                                      const LocalBlobs& blobs,
                                      ProgressDisplay& progress) {
  ASSIGN_OR_RETURN(Session session, Open(flags, progress));
  const auto show = [&](uint64_t done, uint64_t total) {
    progress.Show("upload", done, total);
  };
  RETURN_IF_ERROR(session.client().Upload(blobs, show));
  return session;
}

absl::StatusOr<Session> Session::OpenShared(const ServerFlags& flags,
                                            ProgressDisplay& progress) {
  if (flags.address.empty()) {
    return BadInput(
        "jobs are kept by a server: give --server or QUANTD_SERVER");
  }
  return Open(flags, progress);
}

absl::StatusOr<v1::Job> Session::Wait(const std::string& job_id) const {
  return client_.Wait(job_id, [&](const v1::Job& job) {
    const v1::Progress& now = job.progress();
    if (job.state() == v1::JOB_STATE_QUEUED) {
      progress_->Show("queued");
    } else if (job.state() == v1::JOB_STATE_RUNNING &&
               now.stage() != v1::STAGE_UNSPECIFIED) {
      progress_->Show(StageName(now.stage()), now);
    }
  });
}

}  // namespace quantd
