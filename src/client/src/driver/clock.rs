//! Timers count elapsed time, so they do not notice when the clock is set or the machine wakes from sleep.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::Instant;

use coracle_api::time::{self, SignedDuration, Timestamp};
use tokio::io::Interest;
use tokio::sync::Notify;

/// Less than this is a correction, and deadlines stand.
const JUMP: SignedDuration = SignedDuration::from_secs(30);

/// How the wall clock stands against elapsed time. Dates from before it was set mean nothing afterwards.
#[derive(Clone, Copy)]
pub struct Setting(Timestamp, Instant);

impl Setting {
    pub fn now() -> Self {
        Self(time::now(), Instant::now())
    }

    pub fn has_jumped(&self) -> bool {
        let elapsed = SignedDuration::try_from(self.1.elapsed()).unwrap_or_default();
        (time::now().duration_since(self.0) - elapsed).abs() > JUMP
    }
}

/// Returns at `deadline` by the wall clock, or sooner if that clock jumps.
pub async fn reach_or_jump(deadline: Timestamp) -> io::Result<()> {
    let jumped = Notify::new();
    tokio::select! {
        biased;
        failed = on_each_jump(|| jumped.notify_one()) => failed,
        () = jumped.notified() => Ok(()),
        () = tokio::time::sleep(time::until(deadline, time::now())) => Ok(()),
    }
}

/// Calls `jumped` whenever the wall clock jumps. Returns only with an error.
pub async fn on_each_jump(jumped: impl Fn()) -> io::Result<()> {
    let timer = coracle_host::files::readiness(timer_that_never_expires()?)?;
    loop {
        match timer.async_io(Interest::READABLE, |mut file| file.read(&mut [0; 8])).await {
            Err(error) if error.raw_os_error() != Some(libc::ECANCELED) => return Err(error),
            _ => jumped(),
        }
    }
}

/// The kernel fails one read of it with `ECANCELED` after each jump.
fn timer_that_never_expires() -> io::Result<File> {
    let checked = |result: i32| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    // SAFETY: the descriptor is new, so the file is its only owner.
    let timer = unsafe {
        File::from_raw_fd(checked(libc::timerfd_create(libc::CLOCK_REALTIME, libc::TFD_NONBLOCK | libc::TFD_CLOEXEC))?)
    };
    let never = libc::itimerspec {
        it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
        it_value: libc::timespec { tv_sec: libc::time_t::MAX, tv_nsec: 0 },
    };
    let flags = libc::TFD_TIMER_ABSTIME | libc::TFD_TIMER_CANCEL_ON_SET;
    // SAFETY: `never` outlives the call, and the old setting may be null.
    checked(unsafe { libc::timerfd_settime(timer.as_raw_fd(), flags, &never, std::ptr::null_mut()) })?;
    Ok(timer)
}
