#include "client/cli/interrupts.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

namespace quantd {
namespace {

std::atomic<int> first_signal = 0;

void DieBy(int number) {
  std::signal(number, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(number);
}

int WaitFor(const sigset_t& signals) {
  int number = 0;
  sigwait(&signals, &number);
  return number;
}

}  // namespace

std::stop_token StopOnInterrupt() {
  // A reader that went away must not cut the clean-up short.
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // No nohup.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::stop_source stop;
  std::thread([signals, stop = stop]() mutable {
    first_signal = WaitFor(signals);
    stop.request_stop();
    // `timeout` signals both a process and its group: that is one request.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    const timespec now{};
    while (sigtimedwait(&signals, nullptr, &now) > 0) {
    }
    DieBy(WaitFor(signals));
  }).detach();
  return stop.get_token();
}

void ExitIfInterrupted() {
  if (first_signal != 0) DieBy(first_signal);
}

}  // namespace quantd
