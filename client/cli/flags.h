// Flags as typed. An empty string is a flag not given.
#ifndef QUANTD_CLIENT_CLI_FLAGS_H_
#define QUANTD_CLIENT_CLI_FLAGS_H_

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quantd {

// The flag for one field of Options.
struct OptionFlag {
  std::string name;  // Such as "--nbit-input".
  std::string_view group;
  std::string value_name;
  std::string help;
  bool is_switch = false;  // It needs no value, and has a "--no-" form.
  bool applies_to_compare = false;
};

// One for each field but `overrides`, in the order of --help.
std::span<const OptionFlag> AllOptionFlags();

struct OptionFlags {
  std::string config;
  // Names as in AllOptionFlags and their values, in the order typed.
  std::vector<std::pair<std::string, std::string>> values;
  // Nodes, and their settings.
  std::vector<std::pair<std::string, std::string>> overrides;
};

struct ImageFlags {
  std::string resize;
  std::string crop;
  std::string mean;
  std::string deviation;
  std::string pixel_max;
  bool bgr = false;
};

struct DataFlags {
  std::string calibration;
  std::string evaluation;
  std::string labels;
  ImageFlags images;
};

struct ServerFlags {
  std::string address;
  std::string retry_for;
  std::string token_file;
  bool insecure = false;
  bool tls = false;
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_server_name;
};

struct ReportFlags {
  std::string json;
  std::string html;
};

// Where the results of a job go.
struct ResultFlags {
  std::string model;
  std::string plan;
  std::string stages;
  ReportFlags report;
};

struct QuantizeFlags {
  std::string model;
  std::string plan;
  std::string request_id;
  bool detach = false;
  DataFlags data;
  OptionFlags options;
  ResultFlags results;
  ServerFlags server;
};

struct InspectFlags {
  std::string model;
  std::string json;
  OptionFlags options;
  ServerFlags server;
};

struct CompareFlags {
  std::string reference;
  std::string candidate;
  DataFlags data;
  OptionFlags options;
  ReportFlags report;
  ServerFlags server;
};

struct SplitFlags {
  std::string model;
  std::vector<std::string> after;
  std::string folder;
  ServerFlags server;
};

struct ConsoleFlags {
  int port = 0;
  ServerFlags server;
};

struct JobListFlags {
  std::string state;
  int limit = 50;
  bool all = false;
  std::string page_token;
  std::string json;
  ServerFlags server;
};

struct JobFlags {
  std::string id;
  std::string json;
  ResultFlags results;
  ServerFlags server;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_FLAGS_H_
