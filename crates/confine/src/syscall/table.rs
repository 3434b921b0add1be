//! Every system call that the filter has a rule for, by class. A misspelt name does not compile.
//!
//! `clone3` and `io_uring_*` are in no class: a filter cannot see what they do, and after ENOSYS
//! programs use calls that it can see.

use syscalls::{aarch64, x86_64};

use super::{Arch, Class};

macro_rules! table {
    ($($class:ident { both [$($both:ident)*] x86_64 [$($x86:ident)*] aarch64 [$($arm:ident)*] })*) => {
        /// Named as in the kernel.
        #[allow(non_camel_case_types)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Syscall { $($($both,)* $($x86,)* $($arm,)*)* }

        impl Syscall {
            pub const ALL: &[Self] = &[$($(Self::$both,)* $(Self::$x86,)* $(Self::$arm,)*)*];

            pub fn class(self) -> Class {
                match self {
                    $($(Self::$both)|* $(| Self::$x86)* $(| Self::$arm)* => Class::$class,)*
                }
            }

            /// `None` where the architecture lacks the call.
            pub fn number(self, arch: Arch) -> Option<u32> {
                match arch {
                    Arch::X86_64 => match self {
                        $($(Self::$both => Some(x86_64::Sysno::$both as u32),)*
                        $(Self::$x86 => Some(x86_64::Sysno::$x86 as u32),)*
                        $(Self::$arm => None,)*)*
                    },
                    Arch::Aarch64 => match self {
                        $($(Self::$both => Some(aarch64::Sysno::$both as u32),)*
                        $(Self::$x86 => None,)*
                        $(Self::$arm => Some(aarch64::Sysno::$arm as u32),)*)*
                    },
                }
            }
        }
    };
}

table! {
    Ordinary {
        both [
            read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile
            splice tee vmsplice copy_file_range openat openat2 close close_range dup dup3 pipe2
            ioctl fcntl flock fsync fdatasync sync syncfs sync_file_range truncate ftruncate
            fallocate fadvise64 readahead cachestat fstat statx statfs fstatfs faccessat faccessat2
            getdents64 getcwd chdir fchdir umask readlinkat renameat renameat2 mkdirat linkat
            unlinkat symlinkat mknodat fchmod fchmodat fchmodat2 fchown fchownat utimensat setxattr
            lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat
            getxattr lgetxattr fgetxattr getxattrat listxattr llistxattr flistxattr listxattrat
            inotify_init1 inotify_add_watch inotify_rm_watch memfd_create io_setup io_destroy
            io_getevents io_pgetevents io_submit io_cancel mmap mprotect munmap mremap brk msync
            mincore madvise mlock mlock2 munlock mlockall munlockall mseal remap_file_pages mbind
            set_mempolicy get_mempolicy set_mempolicy_home_node membarrier pkey_mprotect pkey_alloc
            pkey_free map_shadow_stack ppoll pselect6 epoll_create1 epoll_ctl epoll_pwait
            epoll_pwait2 eventfd2 futex futex_waitv futex_wake futex_wait futex_requeue
            set_robust_list get_robust_list set_tid_address rseq restart_syscall times gettimeofday
            clock_gettime clock_getres clock_nanosleep nanosleep getitimer setitimer timer_create
            timer_settime timer_gettime timer_getoverrun timer_delete timerfd_create timerfd_settime
            timerfd_gettime rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait
            rt_sigsuspend sigaltstack signalfd4 kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo
            pidfd_open pidfd_send_signal clone unshare execve execveat exit exit_group wait4 waitid
            getpid getppid gettid setpgid getpgid setsid getsid prctl personality getrlimit
            setrlimit prlimit64 getrusage getpriority setpriority ioprio_get ioprio_set sched_yield
            sched_setparam sched_getparam sched_setscheduler sched_getscheduler sched_setattr
            sched_getattr sched_setaffinity sched_getaffinity sched_get_priority_max
            sched_get_priority_min sched_rr_get_interval getcpu uname sysinfo getrandom getuid
            geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid
            setresuid setresgid setfsuid setfsgid setgroups capget capset seccomp
            landlock_create_ruleset landlock_add_rule landlock_restrict_self socket socketpair bind
            listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
            sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg
        ]
        x86_64 [
            open creat dup2 pipe stat lstat newfstatat access getdents readlink rename mkdir rmdir
            link unlink symlink mknod chmod chown lchown utime utimes futimesat inotify_init poll
            select epoll_create epoll_wait eventfd uretprobe uprobe time pause alarm signalfd fork
            vfork getpgrp arch_prctl set_thread_area get_thread_area
        ]
        aarch64 [fstatat]
    }
    Ipc {
        both [
            shmget shmat shmctl shmdt semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
            mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
        ]
        x86_64 []
        aarch64 []
    }
    Mounting {
        both [
            setns mount umount2 pivot_root chroot open_tree open_tree_attr move_mount fsopen
            fsconfig fsmount fspick mount_setattr sethostname setdomainname
        ]
        x86_64 []
        aarch64 []
    }
    Privileged {
        both [
            ptrace process_vm_readv process_vm_writev process_madvise process_mrelease pidfd_getfd
            kcmp move_pages migrate_pages bpf perf_event_open userfaultfd add_key request_key keyctl
            name_to_handle_at open_by_handle_at fanotify_init fanotify_mark syslog init_module
            finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff settimeofday
            clock_settime clock_adjtime adjtimex acct quotactl quotactl_fd vhangup
        ]
        x86_64 [iopl ioperm modify_ldt]
        aarch64 []
    }
}
