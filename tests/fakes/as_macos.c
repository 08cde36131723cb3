// A library to preload on Linux, after which programs are shown other processes as macOS shows them:
//
// - a process that is exiting has no session;
// - the system's own programs have no environment;
// - nobody but the first process adopts orphans.
//
// FAKE_FAULT adds one way in which a system might let simbroker down. `blind` is an agent's sandbox, and the
// others are for the tests of `doctor --self-test`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// The kernel's flag for a process that has begun to exit.
#define PF_EXITING 0x4

static long (*system_call)(long, ...);
static char fault[32];

// Another library's constructor may get here before this one's.
__attribute__((constructor)) static void prepare(void) {
    if (system_call) return;
    const char *named = getenv("FAKE_FAULT");
    snprintf(fault, sizeof fault, "%s", named ? named : "");
    system_call = dlsym(RTLD_NEXT, "syscall");
}

static bool has_fault(const char *name) {
    prepare();
    return strcmp(fault, name) == 0;
}

static int refuse(int cause) {
    errno = cause;
    return -1;
}

static int open_plainly(const char *path, int flags, mode_t mode) {
    prepare();
    return system_call(SYS_openat, AT_FDCWD, path, flags, mode);
}

static bool is_exiting(pid_t pid) {
    char path[32], line[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int file = open_plainly(path, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0) return false;
    ssize_t length = read(file, line, sizeof line - 1);
    close(file);
    line[length > 0 ? length : 0] = '\0';
    // The command's name comes in brackets, and may hold brackets of its own.
    const char *fields = strrchr(line, ')');
    unsigned flags;
    return fields && sscanf(fields, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 && flags & PF_EXITING;
}

// Debian keeps Node there too, which on a Mac is not Apple's.
static bool is_of_the_system(pid_t pid) {
    char path[32], program[256] = "";
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    if (readlink(path, program, sizeof program - 1) < 0) return false;
    return (strncmp(program, "/bin/", 5) == 0 || strncmp(program, "/usr/bin/", 9) == 0) && !strstr(program, "node");
}

pid_t getsid(pid_t pid) {
    prepare();
    return pid > 0 && is_exiting(pid) ? refuse(ESRCH) : system_call(SYS_getsid, pid);
}

// Rust opens every file with this.
int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);

    char *file;
    pid_t pid = strncmp(path, "/proc/", 6) == 0 ? strtol(path + 6, &file, 10) : 0;
    if (pid > 0 && pid != getpid() && has_fault("blind")) return refuse(EPERM);
    if (pid > 0 && strcmp(file, "/environ") == 0 && (has_fault("no-environments") || is_of_the_system(pid)))
        path = "/dev/null";
    if (has_fault("no-boot-id") && strstr(path, "/boot_id")) return refuse(EPERM);
    return open_plainly(path, flags, mode);
}

int prctl(int option, ...) {
    va_list rest;
    va_start(rest, option);
    long with[4];
    for (int at = 0; at < 4; at++) with[at] = va_arg(rest, long);
    va_end(rest);
    if (option == PR_SET_CHILD_SUBREAPER) return refuse(EINVAL);
    return syscall(SYS_prctl, option, with[0], with[1], with[2], with[3]);
}

long syscall(long number, ...) {
    va_list rest;
    va_start(rest, number);
    long with[6];
    for (int at = 0; at < 6; at++) with[at] = va_arg(rest, long);
    va_end(rest);
    if (has_fault("no-exit-notice") && number == SYS_pidfd_open) return refuse(ENOSYS);
    return system_call(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}

int flock(int file, int operation) {
    return has_fault("no-flock") ? 0 : syscall(SYS_flock, file, operation);
}

int utimensat(int folder, const char *path, const struct timespec times[2], int flags) {
    return has_fault("no-access-time") ? 0 : syscall(SYS_utimensat, folder, path, times, flags);
}

// Any port that is asked for seems to be free.
int bind(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    const struct sockaddr_in *wanted = address.__sockaddr_in__;
    if (!has_fault("no-bind") || wanted->sin_port == 0) return syscall(SYS_bind, socket, wanted, length);
    return 0;
}
