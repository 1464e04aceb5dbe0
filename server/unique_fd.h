#ifndef QUANTD_SERVER_UNIQUE_FD_H_
#define QUANTD_SERVER_UNIQUE_FD_H_

#include <unistd.h>

#include <utility>

namespace quantd {

// Owns a file descriptor. A negative one, as from a failed call, owns nothing.
class UniqueFd {
 public:
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&&) = delete;
  ~UniqueFd() {
    if (valid()) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_UNIQUE_FD_H_
