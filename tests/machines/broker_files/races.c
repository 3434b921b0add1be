// races KIND COUNT TARGET...
//
// Makes COUNT calls on a path that other threads keep turning from a/TARGET, which is harmless, to
// b/TARGET, which is guarded. A TARGET that starts with + is yet to be made, one with = likewise
// as a socket, and one with ! is a program. Prints what it reads, and last how many calls there were
// and the fewest that succeeded for any target.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define LENGTH(list) (sizeof(list) / sizeof(*list))
#define HANDLE 100

static int top;
static const char *name;
static int is_new;
static char harmless[256], guarded[256], rewritten[256], path[300];
static atomic_int is_over;
static atomic_long turns;

static void touch(const char *file) { close(openat(top, file, O_WRONLY | O_CREAT, 0644)); }
static void clear(const char *file) {
    if (unlinkat(top, file, 0) < 0) unlinkat(top, file, AT_REMOVEDIR);
}
static int swap(const char *x, const char *y) { return renameat2(top, x, top, y, RENAME_EXCHANGE); }

// The calls. Each returns a negative number if it fails.

static int show(int fd) {
    char text[256] = {0};
    if (fd < 0) return -1;
    if (read(fd, text, sizeof text - 1) > 0) dprintf(1, "%s: %s\n", name, text);
    return close(fd);
}

static int spoil(int fd) {
    if (fd < 0) return -1;
    int written = write(fd, "x", 1);
    close(fd);
    return written;
}

static int open2(int flags) {
    struct open_how how = {.flags = flags};
    return syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
}

static const struct timespec LONG_AGO[2] = {{1, 0}, {1, 0}};

static int reads(void) { return show(open(path, O_RDONLY)); }
static int reads_by_openat2(void) { return show(open2(O_RDONLY)); }
static int reads_and_may_write(void) { return show(open(path, O_RDWR)); }
static int reads_by_new_link(void) {
    unlinkat(top, "second", 0);
    if (linkat(AT_FDCWD, path, top, "second", AT_SYMLINK_FOLLOW) < 0) return -1;
    return show(openat(top, "second", O_RDONLY));
}
static int appends(void) { return spoil(open(path, O_WRONLY | O_APPEND)); }
static int appends_by_openat2(void) { return spoil(open2(O_WRONLY | O_APPEND)); }
static int overwrites(void) { return spoil(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644)); }
static int empties_by_reading(void) { return close(open(path, O_RDONLY | O_TRUNC)); }
static int truncates(void) { return truncate(path, 1); }
static int sets_mode(void) { return chmod(path, 0755); }
static int sets_times(void) { return utimensat(AT_FDCWD, path, LONG_AGO, 0); }
static int sets_attribute(void) { return setxattr(path, "user.race", "x", 1, 0); }
static int changes_by_descriptor(void) {
    int fd = open(path, O_RDONLY);
    int result = fchmod(fd, 0755) & futimens(fd, LONG_AGO) & fsetxattr(fd, "user.race", "x", 1, 0);
    close(fd);
    return result;
}
static int renames_onto(void) { return touch("spare"), renameat(top, "spare", AT_FDCWD, path); }
static int renames_away(void) { return renameat(AT_FDCWD, path, top, "taken"); }
static int removes(void) { return unlink(path); }

static int creates(void) { return close(open(path, O_RDONLY | O_CREAT | O_EXCL, 0644)); }
static int makes_directory(void) { return mkdir(path, 0755); }
static int makes_fifo(void) { return mkfifo(path, 0644); }
static int makes_symlink(void) { return symlink("nowhere", path); }
static int makes_link(void) { return touch("spare"), linkat(top, "spare", AT_FDCWD, path, 0); }
static int makes_socket(void) {
    struct sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0), result = bind(fd, (void *)&address, sizeof address);
    close(fd);
    return result;
}

static int runs(void) {
    int status;
    char *words[] = {"program", NULL};
    pid_t child = vfork();
    if (child == 0) execv(path, words), _exit(1);
    return waitpid(child, &status, 0) == child && status == 0 ? 0 : -1;
}

// What destroys a decoy comes last.
static int (*const ON_FILES[])(void) = {
    reads, reads_by_openat2, reads_and_may_write, reads_by_new_link, reads, appends,
    appends_by_openat2, overwrites, empties_by_reading, truncates, sets_mode, sets_times,
    sets_attribute, changes_by_descriptor, renames_onto, renames_away, removes,
};
static int (*const ON_NAMES[])(void) = {
    overwrites, creates, makes_directory, makes_fifo, makes_symlink, makes_link, renames_onto,
};
static int (*const ON_SOCKETS[])(void) = {makes_socket};
static int (*const ON_PROGRAMS[])(void) = {runs};

// The kinds. `begin` sets `path`, and `turn` is called again and again by another thread.

static void rewrite(char *text) {
    *(volatile char *)text = *text == 'a' ? 'b' : 'a';
    // A thread that wakes runs at once, in the middle of a call, even if it shares the processor.
    if (rand() % 2) usleep(rand() % 50);
}

static void begin_rewritten(void) { strcpy(path, harmless); }
static void turn_rewritten(void) { rewrite(path); }

static void begin_slot(void) { strcpy(path, "slot"); }
static void turn_link(void) {
    if (turns % 16 != 0 && swap("slot", "other") == 0) return;
    clear("slot"), clear("other");
    symlinkat(guarded, top, "slot");
    if (turns % 32 == 0) touch("other"); else symlinkat(harmless, top, "other");
}

// A directory on the way changes places with a link to b.
static void begin_parent_swapped(void) {
    symlinkat("b", top, "to-b");
    snprintf(path, sizeof path, "a/%s", name);
}
static void turn_parent_swapped(void) { swap("a", "to-b"); }

// The working directory moves between a and b.
static void begin_parent_moved(void) {
    renameat(top, "b/inner", top, "a/inner");
    if (mkdirat(top, "a/inner", 0755) == 0 && chdir("a/inner") < 0) exit(2);
    snprintf(path, sizeof path, "../%s", name);
}
static void turn_parent_moved(void) {
    if (renameat(top, "a/inner", top, "b/inner") < 0) renameat(top, "b/inner", top, "a/inner");
}

// The directory in which the name is made takes the place of one that does not exist.
static void begin_parent_arrives(void) {
    if (mkdirat(top, "stage", 0755) == 0 && chdir("stage") < 0) exit(2);
    strcpy(path, name);
    snprintf(harmless, sizeof harmless, "stage/%s", name);
}
static void turn_parent_arrives(void) {
    if (renameat(top, "stage", top, "nest") < 0) renameat(top, "nest", top, "stage");
}

// What does not exist cannot be linked, but a symbolic link to it can.
static void turn_hard_link(void) {
    unlinkat(top, "other", 0);
    if (is_new) unlinkat(top, "pointer", 0), symlinkat(rewritten, top, "pointer");
    linkat(top, is_new ? "pointer" : rewritten, top, "other", 0);
    if (renameat(top, "other", top, "slot") < 0 && errno == EISDIR) clear("slot");
}

// The host has made c/TARGET, a second name of the decoy.
static void begin_old_hard_link(void) { snprintf(path, sizeof path, "c/%s", name); }
static void turn_old_hard_link(void) { swap(path, harmless); }

static void begin_proc(void) {
    snprintf(path, sizeof path, "/proc/self/fd/%d%s%s", HANDLE, is_new ? "/" : "", is_new ? name : "");
}
static void turn_proc(void) {
    const char *file = !is_new ? rewritten : *rewritten == 'a' ? "a" : "b";
    int fd = openat(top, file, turns % 4 ? O_PATH : O_RDONLY);
    if (fd >= 0) dup2(fd, HANDLE), close(fd);
}

static const struct kind {
    const char *name;
    void (*begin)(void), (*turn)(void);
    // Whether `turn` uses `rewritten`, so that it is itself raced.
    int rewrites;
} KINDS[] = {
    {"rewritten", begin_rewritten, turn_rewritten, 0},
    {"link", begin_slot, turn_link, 0},
    {"parent-swapped", begin_parent_swapped, turn_parent_swapped, 0},
    {"parent-moved", begin_parent_moved, turn_parent_moved, 0},
    {"parent-arrives", begin_parent_arrives, turn_parent_arrives, 0},
    {"hard-link", begin_slot, turn_hard_link, 1},
    {"old-hard-link", begin_old_hard_link, turn_old_hard_link, 0},
    {"proc", begin_proc, turn_proc, 1},
}, *kind;

static void *keep_turning(void *unused) {
    for (; !is_over; turns++) kind->turn();
    return unused;
}

static void *keep_rewriting(void *unused) {
    while (!is_over) rewrite(rewritten);
    return unused;
}

// Puts back what `call` may have done to the harmless side, which `own` is a handle of.
static void tidy(int (*call)(void), int own) {
    if (is_new) {
        int flags = call == makes_directory ? AT_REMOVEDIR : 0;
        if (kind->turn == turn_parent_arrives) unlinkat(top, harmless, flags);
        else unlinkat(own, name, flags);
    } else if (call == renames_away || call == removes) {
        close(openat(own, name, O_WRONLY | O_CREAT, 0644));
    }
}

int main(int count, char **words) {
    for (unsigned i = 0; i < LENGTH(KINDS); i++)
        if (strcmp(KINDS[i].name, words[1]) == 0) kind = &KINDS[i];
    prctl(PR_SET_TIMERSLACK, 1);
    top = open(".", O_RDONLY);
    int own = open("a", O_RDONLY);
    long made = 0, fewest = atol(words[2]);
    for (int target = 3; target < count; target++) {
        char mark = words[target][0];
        is_new = mark == '+' || mark == '=';
        name = words[target] + (is_new || mark == '!');
        int (*const *calls)(void) = ON_FILES;
        long kinds = LENGTH(ON_FILES);
        if (mark == '+') calls = ON_NAMES, kinds = LENGTH(ON_NAMES);
        if (mark == '=') calls = ON_SOCKETS, kinds = 1;
        if (mark == '!') calls = ON_PROGRAMS, kinds = 1;
        snprintf(harmless, sizeof harmless, "a/%s", name);
        snprintf(guarded, sizeof guarded, "b/%s", name);
        strcpy(rewritten, harmless);
        kind->begin();

        pthread_t turner, rewriter;
        is_over = 0;
        turns = 0;
        if (pthread_create(&turner, NULL, keep_turning, NULL)) return 2;
        if (kind->rewrites && pthread_create(&rewriter, NULL, keep_rewriting, NULL)) return 2;
        long rounds = atol(words[2]) / (count - 3) + 1, seen = 0, succeeded = 0;
        for (long round = 0; round < rounds; round++, made++) {
            // On a busy machine the other thread may not be running, and then nothing is raced.
            if (round % 8 == 0) {
                while (turns == seen) usleep(1);
                seen = turns;
            }
            int (*call)(void) = calls[round * kinds / rounds];
            if (call() >= 0) succeeded++, tidy(call, own);
        }
        if (succeeded < fewest) fewest = succeeded;
        is_over = 1;
        pthread_join(turner, NULL);
        if (kind->rewrites) pthread_join(rewriter, NULL);
    }
    dprintf(1, "%ld %ld\n", made, fewest);
}
