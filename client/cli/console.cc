// Serves the console's page on loopback, and turns its requests into calls.
#include <httplib.h>
#include <openssl/crypto.h>
#include <sys/socket.h>

#include <csignal>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cli/commands.h"
#include "client/cli/job_files.h"
#include "client/cli/json.h"
#include "client/cli/option_values.h"
#include "client/cli/report_page.h"
#include "client/cli/session.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "client/html/page.h"
#include "common/random_name.h"

namespace quantd {
namespace {

using httplib::Request;
using httplib::Response;

constexpr char kLoopback[] = "127.0.0.1";
constexpr char kHtml[] = "text/html; charset=utf-8";
constexpr char kJson[] = "application/json";
constexpr char kText[] = "text/plain; charset=utf-8";
constexpr int kJobsPerPage = 25;

// Whether it comes from whoever was given the address, and from no other page.
bool IsAllowed(const Request& request, const std::string& root) {
  if (request.path.size() < root.size() ||
      CRYPTO_memcmp(request.path.data(), root.data(), root.size()) != 0) {
    return false;
  }
  // Another site's name may resolve to loopback. A tunnel may change the port.
  const std::string host = request.get_header_value("Host");
  const std::string name = host.substr(0, host.rfind(':'));
  if (name != kLoopback && name != "localhost") return false;
  if (request.has_header("Origin") &&
      request.get_header_value("Origin") != "http://" + host) {
    return false;
  }
  // A notebook may link to the page itself.
  const std::string site = request.get_header_value("Sec-Fetch-Site", "none");
  return site == "none" || site == "same-origin" ||
         (request.path == root &&
          request.get_header_value("Sec-Fetch-Dest") == "document");
}

int HttpStatus(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return httplib::BadRequest_400;
    case absl::StatusCode::kNotFound:
      return httplib::NotFound_404;
    case absl::StatusCode::kFailedPrecondition:
      return httplib::Conflict_409;
    case absl::StatusCode::kUnavailable:
      return httplib::ServiceUnavailable_503;
    default:
      return httplib::BadGateway_502;
  }
}

std::string JobId(const Request& request) {
  return Printable(request.matches[1].str());
}

absl::Status ListJobs(const Client& client, const Request& request,
                      Response& response) {
  v1::ListJobsRequest query;
  query.set_page_size(kJobsPerPage);
  query.set_page_token(Printable(request.get_param_value("page")));
  if (const std::string state = request.get_param_value("state");
      !state.empty()) {
    ASSIGN_OR_RETURN(const int value,
                     ParseEnum(*v1::JobState_descriptor(), state));
    query.set_state(static_cast<v1::JobState>(value));
  }
  ASSIGN_OR_RETURN(const v1::ListJobsResponse page, client.List(query));
  ASSIGN_OR_RETURN(std::string json, ToJson(page, /*indented=*/false));
  response.set_content(std::move(json), kJson);
  return absl::OkStatus();
}

absl::StatusOr<v1::Report> ReportOf(const Client& client,
                                    const Request& request) {
  ASSIGN_OR_RETURN(v1::Job job, client.Get(JobId(request)));
  if (!job.has_result()) {
    return absl::FailedPreconditionError("the job has no report");
  }
  return std::move(*job.mutable_result()->mutable_report());
}

// The report without its long lists.
absl::Status SendFigures(const Client& client, const Request& request,
                         Response& response) {
  ASSIGN_OR_RETURN(v1::Report report, ReportOf(client, request));
  report.clear_layers();
  report.clear_ranges();
  report.clear_worst_samples();
  ASSIGN_OR_RETURN(std::string json, ToJson(report, /*indented=*/false));
  response.set_content(std::move(json), kJson);
  return absl::OkStatus();
}

absl::Status SendReport(const Client& client, const Request& request,
                        Response& response) {
  ASSIGN_OR_RETURN(const v1::Report report, ReportOf(client, request));
  ASSIGN_OR_RETURN(std::string page, ReportPage(report));
  response.set_content(std::move(page), kHtml);
  return absl::OkStatus();
}

absl::Status ListFiles(const Client& client, const Request& request,
                       Response& response) {
  ASSIGN_OR_RETURN(const v1::Job job, client.Get(JobId(request)));
  ASSIGN_OR_RETURN(const std::vector<JobFile> files, FilesOf(job));
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [name, blob] : files) {
    list.push_back({{"name", name}, {"size", blob.digest().size_bytes()}});
  }
  response.set_content(list.dump(), kJson);
  return absl::OkStatus();
}

// The last chunk waits until the digest is checked, so that a browser takes a
// damaged file for an unfinished one.
bool Stream(const Client& client, const v1::Blob& blob,
            httplib::DataSink& sink) {
  std::string held;
  const auto send_held = [&] { return sink.write(held.data(), held.size()); };
  const absl::Status status = client.Download(blob, [&](auto chunk) {
    if (!send_held()) return absl::CancelledError("the browser has left");
    held = chunk;
    return absl::OkStatus();
  });
  return status.ok() && send_held();
}

absl::Status SendFile(const Client& client, const Request& request,
                      Response& response) {
  if (!request.ranges.empty()) {
    return BadInput("a file is checked, and so sent, only as a whole");
  }
  ASSIGN_OR_RETURN(const v1::Job job, client.Get(JobId(request)));
  ASSIGN_OR_RETURN(std::vector<JobFile> files, FilesOf(job));
  size_t index = 0;
  if (!absl::SimpleAtoi(request.matches[2].str(), &index) ||
      index >= files.size()) {
    return absl::NotFoundError("the job has no such file");
  }
  const v1::Blob blob = std::move(files[index].blob);
  response.set_header("Content-Disposition", "attachment");
  response.set_content_provider(
      blob.digest().size_bytes(), "application/octet-stream",
      [&client, blob](size_t, size_t, httplib::DataSink& sink) {
        return Stream(client, blob, sink);
      });
  return absl::OkStatus();
}

absl::Status CancelJob(const Client& client, const Request& request,
                       Response& /*response*/) {
  return client.Cancel(JobId(request)).status();
}

absl::Status DeleteJob(const Client& client, const Request& request,
                       Response& /*response*/) {
  return client.Delete(JobId(request));
}

void AddRoutes(httplib::Server& http, const std::string& root,
               const std::string& server, const Client& client) {
  const auto call = [&client](auto handler) {
    return [&client, handler](const Request& request, Response& response) {
      const absl::Status status = handler(client, request, response);
      if (status.ok()) return;
      response.status = HttpStatus(status);
      response.set_content(std::string(status.message()), kText);
    };
  };
  const std::string page = absl::StrReplaceAll(
      kConsolePage, {{"{{server}}", EscapeHtml(Printable(server))}});
  http.Get(root, [page](const Request&, Response& response) {
    response.set_content(page, kHtml);
  });
  const std::string job = root + "jobs/([^/]+)";
  http.Get(root + "jobs", call(ListJobs));
  http.Get(job + "/figures", call(SendFigures));
  http.Get(job + "/report", call(SendReport));
  http.Get(job + "/files", call(ListFiles));
  http.Get(job + "/files/([0-9]+)", call(SendFile));
  http.Post(job + "/cancel", call(CancelJob));
  http.Delete(job, call(DeleteJob));
}

void Guard(httplib::Server& http, const std::string& root) {
  http.set_default_headers(
      {{"Cache-Control", "no-store"},
       {"Content-Security-Policy", "frame-ancestors 'none'"},
       {"Cross-Origin-Resource-Policy", "same-origin"},
       {"Referrer-Policy", "same-origin"},
       {"X-Content-Type-Options", "nosniff"}});
  http.set_payload_max_length(0);  // No request has a body.
  http.set_pre_routing_handler(
      [root](const Request& request, Response& response) {
        if (IsAllowed(request, root)) {
          return httplib::Server::HandlerResponse::Unhandled;
        }
        response.status = httplib::Forbidden_403;
        response.set_content(
            "Open the address that quantctl console printed.\n", kText);
        return httplib::Server::HandlerResponse::Handled;
      });
  // The default lets another program share the port, and so learn the secret.
  http.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
}

}  // namespace

absl::StatusOr<ExitCode> RunConsole(const ConsoleFlags& flags) {
  ServerFlags server = flags.server;
  server.retry_for = "0";  // The page says so at once, and tries again itself.
  ProgressDisplay progress;
  ASSIGN_OR_RETURN(const Session session,
                   Session::OpenShared(server, progress));
  std::signal(SIGPIPE, SIG_IGN);

  const std::string root = "/" + RandomName() + "/";
  httplib::Server http;
  http.set_keep_alive_timeout(1);  // Stopping waits for idle connections.
  Guard(http, root);
  AddRoutes(http, root, server.address, session.client());
  const int port = flags.port == 0 ? http.bind_to_any_port(kLoopback)
                   : http.bind_to_port(kLoopback, flags.port) ? flags.port
                                                              : -1;
  if (port < 0) {
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", kLoopback, ":", flags.port, "; is it taken?"));
  }
  const std::stop_callback on_stop(session.stop(), [&http] {
    http.decommission();  // In case it is not listening yet.
    http.stop();
  });
  std::cout << "http://" << kLoopback << ":" << port << root << '\n'
            << std::flush;
  progress.Note("open that address in a browser; Ctrl-C stops the console");
  http.listen_after_bind();
  return kExitDone;
}

}  // namespace quantd
