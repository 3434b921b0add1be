/* The least that our kind of start can cost. It asks the kernel for the namespaces, mounts and
 * Landlock rules that the default policy gives a repository with a `.env`, and for a tiny filter.
 * `agent` adds the kernel's part of `-p claude -p rust`: more mounts, the proxy's sockets, the
 * search for programs, and a program that runs before the command.
 * It reads no policy, has no control socket, and checks nothing afterwards. It is no sandbox.
 *
 *     least_launcher full|basic|agent PROGRAM [ARGUMENT...]
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ((call) < 0 ? perror(#call), _exit(125) : (void)0)
#define EACH(item, list) for (const char **item = list; *item; item++)
/* Every right of Landlock's third version. */
#define RIGHTS ((1 << 15) - 1)
#define FILE_RIGHTS (7 | 1 << 14)
/* As many directories as `basic` makes in its scratch directory. */
#define SCRATCH 30

/* As many programs as the two policies look for. */
#define PROGRAMS 22

static char workspace[512], self[512], **command;
static int is_agent, channel[2];
static const char *shown[] = {"/usr", "/etc", "/sys/devices/system/cpu", NULL};
static const char *own[] = {"/tmp", "/var/tmp", "/dev/shm", "/dev/sandbox/held", "/home/own", NULL};
static const char *devices[] = {"/dev/null",    "/dev/zero", "/dev/full", "/dev/random",
                                "/dev/urandom", "/dev/tty",  NULL};
static const char *replaced[] = {"/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf", NULL};
static const char *guarded[] = {".env", ".git/config", NULL};
static const char *state[] = {"/home/own/.claude", "/home/own/.cache/ccache",
                              "/home/own/.cargo/registry", "/home/own/.cargo/git", NULL};
static const char *search_path[] = {"/home/own/bin", "/usr/local/bin", "/usr/bin", NULL};
static pthread_barrier_t mounted;

static void put(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CREAT, 0644);
    MUST(write(file, text, strlen(text)));
    close(file);
}

/* Makes `path` below the new root, which is the current directory. */
static const char *make(const char *path, int is_file) {
    char part[600];
    for (int end = 1; path[end - 1]; end++) {
        if (path[end] != '/' && (path[end] || is_file)) continue;
        snprintf(part, sizeof part, "%.*s", end - 1, path + 1);
        mkdir(part, 0755);
    }
    if (is_file) mknod(path + 1, S_IFREG | 0644, 0);
    return path + 1;
}

static void show(const char *source, const char *target, __u64 flags) {
    int tree = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | AT_RECURSIVE);
    struct mount_attr wanted = {.attr_set = flags};
    if (flags) MUST(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &wanted, sizeof wanted));
    MUST(move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS));
    close(tree);
}

/* The command's own version of a directory in the workspace. */
static void hold(const char *name, const char *upper, const char *work) {
    char path[600], options[800];
    snprintf(path, sizeof path, "%s/%s", workspace + 1, name);
    snprintf(options, sizeof options, "lowerdir=%s,upperdir=%s,workdir=%s,userxattr,volatile", path,
             make(upper, 0), make(work, 0));
    MUST(mount("none", path, "overlay", 0, options));
}

/* Sends up to two descriptors. */
static void send_away(int socket, int count, int *descriptors) {
    char space[CMSG_SPACE(2 * sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1,
                             .msg_control = space, .msg_controllen = sizeof space};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), descriptors, count * sizeof(int));
    MUST(sendmsg(socket, &message, 0));
}

static void mount_all(void) {
    char path[600];
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    MUST(mount("none", "/mnt", "tmpfs", 0, NULL));
    MUST(chdir("/mnt"));
    EACH(it, shown) show(*it, make(*it, 0), MOUNT_ATTR_RDONLY);
    EACH(it, own) show(make(*it, 0), *it + 1, 0);
    EACH(it, devices) show(*it, make(*it, 1), MOUNT_ATTR_RDONLY);
    show(workspace, make(workspace, 0), MOUNT_ATTR_NOSUID);
    const char *cover = make("/cover", 1);
    show(self, make("/dev/sandbox/program", 1), MOUNT_ATTR_RDONLY);
    EACH(it, replaced) show(cover, *it + 1, MOUNT_ATTR_RDONLY);
    EACH(it, guarded) {
        snprintf(path, sizeof path, "%s/%s", workspace + 1, *it);
        show(cover, path, MOUNT_ATTR_RDONLY);
    }
    hold(".git/hooks", "/hooks", "/work");
    if (is_agent) {
        EACH(it, state) show(workspace, make(*it, 0), MOUNT_ATTR_NOSUID);
        /* In place of `.claude`. */
        hold(".git/info", "/claude", "/work2");
    }
    /* A second copy of the workspace holds the mount that keeps `.git` from being renamed. */
    show(workspace + 1, make("/pins", 0), 0);
    show("pins/.git", "pins/.git", 0);
    MUST(mount("none", make("/dev/pts", 0), "devpts", 0, NULL));
    MUST(mount("none", make("/proc", 0), "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL));
    MUST(symlink("usr/bin", "bin") + symlink("usr/lib", "lib") + symlink("usr/lib64", "lib64"));
    MUST(syscall(SYS_pivot_root, ".", "."));
    MUST(umount2(".", MNT_DETACH));
    MUST(chdir(workspace));
    /* As in ours, the kernel takes the mounts down after we have gone. */
    send_away(channel[0], 2, (int[]){open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), channel[1]});
}

static void allow(int rules, const char *path, __u64 rights) {
    struct landlock_path_beneath_attr rule = {rights, open(path, O_PATH)};
    if (rule.parent_fd < 0) return;
    MUST(syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0));
    close(rule.parent_fd);
}

static void apply_landlock(void) {
    struct landlock_ruleset_attr handled = {.handled_access_fs = RIGHTS};
    int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    EACH(it, shown) allow(rules, *it, RIGHTS);
    EACH(it, own) allow(rules, *it, RIGHTS);
    EACH(it, devices) allow(rules, *it, FILE_RIGHTS);
    EACH(it, replaced) allow(rules, *it, FILE_RIGHTS);
    allow(rules, workspace, RIGHTS);
    allow(rules, "/proc", RIGHTS);
    allow(rules, "/dev/sandbox", RIGHTS);
    MUST(syscall(SYS_landlock_restrict_self, rules, 0));
}

static void apply_filter(void) {
    struct sock_filter code[] = {BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, code}));
}

static int status_of(pid_t child) {
    int status;
    MUST(child);
    MUST(waitpid(child, &status, 0));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static int run(void) {
    apply_landlock();
    pid_t child = vfork();
    if (child == 0) execvp(command[0], command), _exit(127);
    return status_of(child);
}

/* Two addresses, two listeners, the resolver's socket, and one that sees refused connections. */
static void open_proxy(void) {
    struct ifreq alias = {.ifr_name = "lo:0"};
    struct sockaddr_in address = {AF_INET, 0, {htonl(0x7f4d0000)}, {0}};
    memcpy(&alias.ifr_addr, &address, sizeof address);
    int resolver = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    MUST(ioctl(resolver, SIOCSIFADDR, &alias));
    struct { struct in6_addr address; int length, interface; } six = {{{{0xfd, [15] = 1}}}, 128, 1};
    ioctl(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFADDR, &six);
    MUST(bind(resolver, (void *)&address, sizeof address));
    for (int each = 0; each < 2; each++)
        MUST(listen(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), 1));
    MUST(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP));
}

/* As in ours, a thread makes the network namespace while the other mounts. */
static void *start(void *unused) {
    MUST(unshare(CLONE_NEWNET));
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    MUST(ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback));
    if (is_agent) open_proxy();
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;) capability++;
    apply_filter();
    pthread_barrier_wait(&mounted);
    _exit(run());
    return unused;
}

static int full(void) {
    char user[40], group[40];
    snprintf(user, sizeof user, "%1$d %1$d 1", getuid());
    snprintf(group, sizeof group, "%1$d %1$d 1", getgid());
    for (int each = 0; is_agent && each < PROGRAMS; each++) {
        char path[80];
        EACH(it, search_path) snprintf(path, sizeof path, "%s/tool%d", *it, each), access(path, X_OK);
    }
    MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel));
    long spaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS;
    pid_t init = syscall(SYS_clone, spaces | SIGCHLD, 0, 0, 0, 0);
    if (init != 0) return status_of(init);
    pthread_t thread;
    pthread_barrier_init(&mounted, NULL, 2);
    pthread_create(&thread, NULL, start, NULL);
    put("/proc/self/setgroups", "deny");
    put("/proc/self/uid_map", user);
    put("/proc/self/gid_map", group);
    mount_all();
    pthread_barrier_wait(&mounted);
    return pthread_join(thread, NULL);
}

static int basic(void) {
    char scratch[] = "/tmp/least-XXXXXX", name[40];
    if (!mkdtemp(scratch)) return 125;
    for (int each = 0; each < SCRATCH; each++)
        snprintf(name, sizeof name, "%s/%d", scratch, each), MUST(mkdir(name, 0755));
    pid_t init = fork();
    if (init == 0) apply_filter(), _exit(run());
    int status = status_of(init);
    for (int each = 0; each < SCRATCH; each++)
        snprintf(name, sizeof name, "%s/%d", scratch, each), MUST(rmdir(name));
    MUST(rmdir(scratch));
    return status;
}

int main(int count, char **words) {
    if (count < 3 || !getcwd(workspace, sizeof workspace)) return 2;
    command = words + 2;
    if (strcmp(words[1], "brief") == 0) return execvp(command[0], command), 127;
    MUST(readlink("/proc/self/exe", self, sizeof self - 1));
    if ((is_agent = strcmp(words[1], "agent") == 0))
        words[0] = "/dev/sandbox/program", words[1] = "brief", command = words;
    return strcmp(words[1], "basic") == 0 ? basic() : full();
}
