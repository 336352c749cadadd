//! Which devices a container may open. On v2 only a BPF program can say so, and libcontainer attaches none.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use coracle_host::files::At;

#[derive(Clone, Copy)]
pub struct Rule {
    pub is_block: bool,
    pub major: i32,
    pub minor: Option<i32>,
    pub read_only: bool,
}

/// Null, zero, full, random, urandom, tty, console, ptmx and every terminal.
pub fn usual() -> impl Iterator<Item = Rule> {
    let single =
        [(1, 3), (1, 5), (1, 7), (1, 8), (1, 9), (5, 0), (5, 1), (5, 2)].map(|(major, minor)| (major, Some(minor)));
    single.into_iter().chain([(136, None)]).map(|(major, minor)| Rule {
        is_block: false,
        major,
        minor,
        read_only: false,
    })
}

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

/// Allows `mknod` of anything, which gives no access, and what `rules` allow.
fn program(rules: &[Rule]) -> Vec<Instruction> {
    let (request, major, minor, kind) = (2, 3, 4, 5);
    let load = |register: u8, offset| Instruction { code: 0x61, registers: register | 1 << 4, offset, constant: 0 };
    let with = |code, registers, constant| Instruction { code, registers, offset: 0, constant };
    let skip_unless = |registers, constant, offset| Instruction { code: 0x55, registers, offset, constant };
    let answer = |allowed| [with(0xb7, 0, allowed), with(0x95, 0, 0)];
    const AND: u8 = 0x57;
    const SHIFT_RIGHT: u8 = 0x77;
    const MKNOD: i32 = 1;
    const READ: i32 = 2;
    const BLOCK_DEVICE: i32 = 1;
    const CHARACTER_DEVICE: i32 = 2;

    // The first word of the context has the access in its upper half and the kind of device in its lower.
    let mut program = vec![load(request, 0), load(kind, 0), load(major, 4), load(minor, 8)];
    program.extend([with(SHIFT_RIGHT, request, 16), with(AND, kind, 0xffff), skip_unless(request, MKNOD, 2)]);
    program.extend(answer(1));
    for rule in rules {
        let wanted = [
            Some(if rule.is_block { BLOCK_DEVICE } else { CHARACTER_DEVICE }),
            Some(rule.major),
            rule.minor,
            rule.read_only.then_some(READ),
        ];
        let tests: Vec<_> = [kind, major, minor, request]
            .into_iter()
            .zip(wanted)
            .filter_map(|(register, value)| Some((register, value?)))
            .collect();
        for (index, (register, value)) in tests.iter().enumerate() {
            program.push(skip_unless(*register, *value, (tests.len() - index + 1) as i16));
        }
        program.extend(answer(1));
    }
    program.extend(answer(0));
    program
}

fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads at most the given size, and whatever the attributes point to outlives the call.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// The program stays attached for as long as the cgroup exists.
pub fn restrict(cgroup: &Path, rules: &[Rule]) -> io::Result<()> {
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
    }
    const LOAD: i32 = 5;
    const ATTACH: i32 = 8;
    const DEVICE_PROGRAM: u32 = 15;
    const DEVICE_HOOK: i32 = 6;
    const ALONGSIDE_ANCESTORS: i32 = 2;

    let (program, folder) = (program(rules), File::open(cgroup).at(cgroup)?);
    let load = Load {
        kind: DEVICE_PROGRAM,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"".as_ptr() as u64,
    };
    let descriptor = bpf(LOAD, &load).at("loading the device filter (the kernel needs CONFIG_CGROUP_BPF)")?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    let loaded = unsafe { OwnedFd::from_raw_fd(descriptor) };
    bpf(ATTACH, &[folder.as_raw_fd(), loaded.as_raw_fd(), DEVICE_HOOK, ALONGSIDE_ANCESTORS]).map(drop).at(cgroup)
}
