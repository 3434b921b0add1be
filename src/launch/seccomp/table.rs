//! System calls by name. A name that an architecture lacks is skipped there.

/// What ordinary programs use. `rules` narrows some by their arguments.
pub const ALLOWED: &str = "
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile splice
    tee vmsplice copy_file_range open openat openat2 creat close close_range dup dup2 dup3 pipe pipe2
    ioctl fcntl flock fsync fdatasync sync syncfs sync_file_range truncate ftruncate fallocate
    fadvise64 readahead cachestat stat fstat lstat newfstatat fstatat statx statfs fstatfs access
    faccessat faccessat2 getdents getdents64 getcwd chdir fchdir umask readlink readlinkat rename
    renameat renameat2 mkdir mkdirat rmdir link linkat unlink unlinkat symlink symlinkat mknod mknodat
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat
    setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat
    getxattr lgetxattr fgetxattr getxattrat listxattr llistxattr flistxattr listxattrat
    inotify_init inotify_init1 inotify_add_watch inotify_rm_watch memfd_create
    io_setup io_destroy io_getevents io_pgetevents io_submit io_cancel

    mmap mprotect munmap mremap brk msync mincore madvise mlock mlock2 munlock mlockall munlockall
    mseal remap_file_pages mbind set_mempolicy get_mempolicy set_mempolicy_home_node membarrier
    pkey_mprotect pkey_alloc pkey_free map_shadow_stack

    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 futex futex_waitv futex_wake futex_wait futex_requeue
    set_robust_list get_robust_list set_tid_address rseq restart_syscall uretprobe uprobe

    time times gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep pause alarm getitimer
    setitimer timer_create timer_settime timer_gettime timer_getoverrun timer_delete timerfd_create
    timerfd_settime timerfd_gettime

    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack
    signalfd signalfd4 kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open pidfd_send_signal

    clone fork vfork unshare execve execveat exit exit_group wait4 waitid getpid getppid gettid
    setpgid getpgid getpgrp setsid getsid prctl arch_prctl personality set_thread_area
    get_thread_area getrlimit setrlimit prlimit64 getrusage getpriority setpriority ioprio_get
    ioprio_set sched_yield sched_setparam sched_getparam sched_setscheduler sched_getscheduler
    sched_setattr sched_getattr sched_setaffinity sched_getaffinity sched_get_priority_max
    sched_get_priority_min sched_rr_get_interval getcpu uname sysinfo getrandom

    getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid
    setresuid setresgid setfsuid setfsgid setgroups capget capset
    seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self

    socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt
    setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg
";

/// Harmless in an IPC namespace of the command's own.
pub const IPC: &str = "
    shmget shmat shmctl shmdt semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
    mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
";

/// What builds a sandbox of one's own.
pub const MOUNTING: &str = "
    setns mount umount2 pivot_root chroot open_tree open_tree_attr move_mount fsopen fsconfig fsmount
    fspick mount_setattr sethostname setdomainname
";

/// These fail with EPERM, as they would for want of a privilege.
///
/// `clone3` and `io_uring_*` are in no list: a filter cannot see what they do, and after ENOSYS
/// programs use calls that it can see.
pub const REFUSED: &str = "
    ptrace process_vm_readv process_vm_writev process_madvise process_mrelease pidfd_getfd kcmp
    move_pages migrate_pages bpf perf_event_open userfaultfd add_key request_key keyctl
    name_to_handle_at open_by_handle_at fanotify_init fanotify_mark syslog init_module finit_module
    delete_module kexec_load kexec_file_load reboot swapon swapoff settimeofday clock_settime
    clock_adjtime adjtimex acct quotactl quotactl_fd iopl ioperm modify_ldt vhangup
";
