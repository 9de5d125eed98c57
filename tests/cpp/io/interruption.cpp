#include "io/interruption.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <system_error>
#include <vector>

#include "batchtree/batchtree.h"

namespace batchtree::test {
namespace {

constexpr int kThrew = 3;

/// A message that carries one file descriptor.
struct Envelope {
  Envelope() {
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }

  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

/// From now on, each of this process's calls waits for whoever has the other end of `socket`.
void submit_calls(int socket) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned number :
       {SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_futex, SYS_sendmsg,
        SYS_getpid, SYS_gettid, SYS_getrandom, SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_sigaltstack,
        SYS_clock_gettime, SYS_sched_yield, SYS_sched_getaffinity, SYS_exit_group}) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  const auto listener = static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
  Envelope envelope;
  auto* header = reinterpret_cast<cmsghdr*>(envelope.control.data());
  header->cmsg_len = CMSG_LEN(sizeof listener);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &listener, sizeof listener);
  if (sendmsg(socket, &envelope.message, 0) != 1) _exit(1);
}

int receive_listener(int socket) {
  Envelope envelope;
  if (recvmsg(socket, &envelope.message, 0) != 1)
    throw std::system_error(ENOSYS, std::generic_category(), "this test needs seccomp's notifications");
  int listener = -1;
  std::memcpy(&listener, CMSG_DATA(reinterpret_cast<cmsghdr*>(envelope.control.data())), sizeof listener);
  return listener;
}

/// UBSan sends memory through a pipe to learn whether it can be read, and would report the failure.
bool is_of_a_sanitizer(pid_t child, const seccomp_data& call) {
  if (call.nr == SYS_pipe2) return true;
  std::error_code absent;
  const std::string link = "/proc/" + std::to_string(child) + "/fd/" + std::to_string(call.args[0]);
  return std::filesystem::read_symlink(link, absent).native().starts_with("pipe:");
}

}  // namespace

Ending interrupted(const std::function<void()>& work, int call, int error) {
  std::array<int, 2> sockets{};
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data());
  const pid_t child = fork();
  if (child == 0) {
    submit_calls(sockets[1]);
    try {
      work();
    } catch (const Error&) {
      syscall(SYS_exit_group, kThrew);
    } catch (...) {
      syscall(SYS_exit_group, 1);
    }
    syscall(SYS_exit_group, 0);
  }
  close(sockets[1]);
  const int listener = receive_listener(sockets[0]);
  int calls = 0;
  // The socket closes when the child ends.
  std::array<pollfd, 2> waited{{{listener, POLLIN, 0}, {sockets[0], POLLIN, 0}}};
  while (poll(waited.data(), waited.size(), -1) > 0 && waited[1].revents == 0) {
    seccomp_notif request{};
    if ((waited[0].revents & POLLIN) == 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0)
      continue;
    const bool is_chosen = !is_of_a_sanitizer(child, request.data) && calls++ == call;
    seccomp_notif_resp response{request.id, 0, is_chosen ? -error : 0,
                                is_chosen ? 0U : static_cast<unsigned>(SECCOMP_USER_NOTIF_FLAG_CONTINUE)};
    if (is_chosen && error == 0) {
      kill(child, SIGKILL);
    } else {
      ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  close(listener);
  close(sockets[0]);
  if (WIFSIGNALED(status)) return WTERMSIG(status) == SIGKILL ? Ending::killed : Ending::crashed;
  if (WEXITSTATUS(status) == 0) return calls > call ? Ending::succeeded : Ending::undisturbed;
  return WEXITSTATUS(status) == kThrew && calls > call ? Ending::threw : Ending::crashed;
}

}  // namespace batchtree::test
