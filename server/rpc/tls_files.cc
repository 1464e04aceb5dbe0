#include "server/rpc/tls_files.h"

#include <openssl/ssl.h>

#include <memory>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/store/files.h"

namespace quantd {
namespace {

absl::StatusOr<std::string> ReadChecked(const FileFlag& file, bool is_valid,
                                        std::string_view expected) {
  const auto& [flag, path] = file;
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadFile(path);
  if (text.ok() && is_valid) return text;
  return absl::InvalidArgumentError(
      text.ok()
          ? absl::StrCat(flag, ": ", path, " is not ", expected, " in PEM form")
          : absl::StrCat(flag, ": ", text.status().message()));
}

}  // namespace

absl::StatusOr<TlsFiles> ReadTlsFiles(const FileFlag& certificate,
                                      const FileFlag& key,
                                      const FileFlag& authorities) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> owner(
      SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* trial = owner.get();
  // Or OpenSSL would ask the terminal for a password.
  SSL_CTX_set_default_passwd_cb(trial,
                                [](char*, int, int, void*) { return 0; });

  TlsFiles files;
  bool valid =
      SSL_CTX_use_certificate_chain_file(trial, certificate.path.c_str()) == 1;
  ASSIGN_OR_RETURN(files.certificate_chain,
                   ReadChecked(certificate, valid, "a certificate"));
  valid = SSL_CTX_use_PrivateKey_file(trial, key.path.c_str(),
                                      SSL_FILETYPE_PEM) == 1 &&
          SSL_CTX_check_private_key(trial) == 1;
  ASSIGN_OR_RETURN(
      files.private_key,
      ReadChecked(key, valid, "the certificate's unencrypted key"));
  valid = SSL_CTX_load_verify_file(trial, authorities.path.c_str()) == 1;
  ASSIGN_OR_RETURN(files.authorities,
                   ReadChecked(authorities, valid, "a certificate"));
  return files;
}

}  // namespace quantd
