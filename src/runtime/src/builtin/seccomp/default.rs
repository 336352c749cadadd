//! The `RuntimeDefault` profile: the calls that ordinary programs make, and those that a granted capability is for.

use super::{Argument, Document, Rule};

const FILES: &str = "_llseek access cachestat chdir chmod chown chown32 close close_range copy_file_range creat dup dup2 dup3 \
    faccessat faccessat2 fadvise64 fadvise64_64 fallocate fanotify_mark fchdir fchmod fchmodat fchmodat2 fchown fchown32 fchownat \
    fcntl fcntl64 fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstat64 fstatat64 fstatfs fstatfs64 fsync \
    ftruncate ftruncate64 futimesat getcwd getdents getdents64 getxattr getxattrat inotify_add_watch inotify_init inotify_init1 \
    inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_pgetevents_time64 io_setup io_submit ioctl lchown lchown32 \
    lgetxattr link linkat listmount listxattr listxattrat llistxattr lremovexattr lseek lsetxattr lstat lstat64 mkdir mkdirat mknod mknodat \
    name_to_handle_at newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead \
    readlink readlinkat readv removexattr removexattrat rename renameat renameat2 rmdir sendfile sendfile64 setxattr setxattrat splice stat stat64 \
    statfs statfs64 statmount statx symlink symlinkat sync sync_file_range sync_file_range2 syncfs tee truncate truncate64 umask unlink \
    unlinkat utime utimensat utimensat_time64 utimes vmsplice write writev arm_fadvise64_64 arm_sync_file_range";
const MEMORY: &str = "brk cacheflush madvise map_shadow_stack membarrier memfd_create memfd_secret mincore mlock mlock2 mlockall mmap \
    mmap2 mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect remap_file_pages";
const PROCESSES: &str = "arch_prctl breakpoint capget capset execve execveat exit exit_group fork get_robust_list get_thread_area getcpu \
    getpgid getpgrp getpid getppid getpriority getrandom getrlimit getrusage getsid gettid ioprio_get ioprio_set landlock_add_rule \
    landlock_create_ruleset landlock_restrict_self modify_ldt pidfd_open prctl prlimit64 process_mrelease process_vm_readv \
    process_vm_writev ptrace restart_syscall rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr \
    sched_getparam sched_getscheduler sched_rr_get_interval sched_rr_get_interval_time64 sched_setaffinity sched_setattr \
    sched_setparam sched_setscheduler sched_yield seccomp set_robust_list set_thread_area set_tid_address set_tls setpgid \
    setpriority setrlimit setsid sysinfo times ugetrlimit uname uretprobe vfork wait4 waitid waitpid";
const IDENTITY: &str = "getegid getegid32 geteuid geteuid32 getgid getgid32 getgroups getgroups32 getresgid getresgid32 getresuid \
    getresuid32 getuid getuid32 setfsgid setfsgid32 setfsuid setfsuid32 setgid setgid32 setgroups setgroups32 setregid setregid32 \
    setresgid setresgid32 setresuid setresuid32 setreuid setreuid32 setuid setuid32";
const SIGNALS: &str = "kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend \
    rt_sigtimedwait rt_sigtimedwait_time64 rt_tgsigqueueinfo sigaltstack signalfd signalfd4 sigprocmask sigreturn tgkill tkill";
const TIME_AND_WAITING: &str = "_newselect adjtimex alarm clock_adjtime clock_adjtime64 clock_getres clock_getres_time64 clock_gettime \
    clock_gettime64 clock_nanosleep clock_nanosleep_time64 epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait \
    eventfd eventfd2 futex futex_requeue futex_time64 futex_wait futex_waitv futex_wake getitimer gettimeofday nanosleep poll ppoll \
    ppoll_time64 pselect6 pselect6_time64 select setitimer time timer_create timer_delete timer_getoverrun timer_gettime \
    timer_gettime64 timer_settime timer_settime64 timerfd_create timerfd_gettime timerfd_gettime64 timerfd_settime timerfd_settime64";
const COMMUNICATION: &str = "accept accept4 bind connect getpeername getsockname getsockopt ipc listen mq_getsetattr mq_notify mq_open \
    mq_timedreceive mq_timedreceive_time64 mq_timedsend mq_timedsend_time64 mq_unlink msgctl msgget msgrcv msgsnd recv recvfrom \
    recvmmsg recvmmsg_time64 recvmsg semctl semget semop semtimedop semtimedop_time64 send sendmmsg sendmsg sendto setsockopt shmat \
    shmctl shmdt shmget shutdown socketcall socketpair";

/// Calls, after the capabilities of which any one allows them.
const GUARDED: [(&str, &str); 15] = [
    (
        "SYS_ADMIN",
        "fanotify_init fsconfig fsmount fsopen fspick lookup_dcookie mount mount_setattr move_mount open_tree pivot_root quotactl \
        quotactl_fd setdomainname sethostname setns umount umount2 unshare",
    ),
    ("SYS_ADMIN BPF", "bpf"),
    ("SYS_ADMIN PERFMON", "perf_event_open"),
    ("SYS_ADMIN SYSLOG", "syslog"),
    ("DAC_READ_SEARCH", "open_by_handle_at"),
    ("SYS_BOOT", "reboot"),
    ("SYS_CHROOT", "chroot"),
    ("SYS_MODULE", "delete_module finit_module init_module"),
    ("SYS_NICE", "get_mempolicy mbind set_mempolicy set_mempolicy_home_node"),
    ("SYS_PACCT", "acct"),
    ("SYS_PTRACE", "kcmp pidfd_getfd process_madvise"),
    ("SYS_RAWIO", "ioperm iopl"),
    ("SYS_TIME", "clock_settime clock_settime64 settimeofday stime"),
    ("SYS_TTY_CONFIG", "vhangup"),
    (
        "",
        "add_key io_uring_enter io_uring_register io_uring_setup kexec_file_load kexec_load keyctl migrate_pages move_pages \
        request_key swapoff swapon userfaultfd",
    ),
];

/// Linux and its 32-bit and old-version forms, and the query.
const PERSONALITIES: [u64; 5] = [0, 0x8, 0x2_0000, 0x2_0008, 0xffff_ffff];
const NAMESPACE_FLAGS: [i32; 7] = [
    libc::CLONE_NEWNS,
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWUTS,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWNET,
];

fn rule(names: &str, is_allowed: bool) -> Rule {
    let action = if is_allowed { "SCMP_ACT_ALLOW" } else { "SCMP_ACT_ERRNO" }.into();
    Rule { names: names.split_whitespace().map(String::from).collect(), action, ..Rule::default() }
}

/// The rule holds if the first argument, under `mask`, is `value`.
fn when(rule: Rule, mask: u64, value: u64) -> Rule {
    Rule {
        args: Some(vec![Argument { index: 0, value: mask, value_two: value, op: "SCMP_CMP_MASKED_EQ".into() }]),
        ..rule
    }
}

/// A call that is not named here fails as unknown, so that a program falls back on an older one.
pub fn document(capabilities: &[String]) -> Document {
    let has_any = |names: &str| names.split(' ').any(|name| capabilities.contains(&format!("CAP_{name}")));
    let int = u64::from(u32::MAX);
    let mut rules = Vec::from(
        [FILES, MEMORY, PROCESSES, IDENTITY, SIGNALS, TIME_AND_WAITING, COMMUNICATION].map(|names| rule(names, true)),
    );
    rules.extend(GUARDED.map(|(needed, names)| rule(names, has_any(needed))));
    rules.extend(PERSONALITIES.map(|value| when(rule("personality", true), int, value)));
    // A vsock leads out of every network namespace, to the hypervisor.
    rules.extend((0..=libc::AF_XDP).map(|family| when(rule("socket", family != libc::AF_VSOCK), int, family as u64)));
    if has_any("SYS_ADMIN") {
        rules.push(rule("clone clone3", true));
    } else {
        let flags = NAMESPACE_FLAGS.map(|flag| flag as u64);
        rules.push(when(rule("clone", true), flags.iter().sum(), 0));
        rules.extend(flags.map(|flag| when(rule("clone", false), flag, flag)));
    }
    let older = if cfg!(target_arch = "aarch64") { "SCMP_ARCH_ARM" } else { "SCMP_ARCH_X86" };
    Document {
        default_action: "SCMP_ACT_ERRNO".into(),
        default_errno_ret: Some(libc::ENOSYS),
        architectures: Some(vec![older.into()]),
        syscalls: Some(rules),
        ..Document::default()
    }
}
