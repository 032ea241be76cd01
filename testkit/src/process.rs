use std::fs::{self, File};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::time::ClockId;
use nix::unistd::{ForkResult, Pid, alarm, fork};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::{Files, PATIENCE, assert_mentions, eventually};

/// A process that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn fails(&self, status: i32, mentions: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        assert_mentions(&self.stderr, mentions);
    }
}

/// A process that is killed when dropped. Its output goes to files, so it never blocks on a pipe.
pub struct Running {
    pub child: Child,
    output: Files,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let output = Files::empty();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(output.path(name)).unwrap());
        let child = command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), output }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path(name)).unwrap()).into()
    }

    /// Both streams so far.
    pub fn output(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    /// Waits for `prefix` on a finished line, and returns the word behind it.
    #[track_caller]
    pub fn word_after(&mut self, prefix: &str) -> String {
        let mut word = None;
        eventually(prefix, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let output = self.output();
            let rest = output.split_once(prefix).and_then(|(_, rest)| rest.split_once('\n'));
            word = rest.map(|(line, _)| line.split(' ').next().unwrap().to_owned());
            assert!(word.is_some() || !has_ended, "ended without {prefix:?}: {output}");
            word.is_some()
        });
        word.unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// When it goes on, it finds all that `meanwhile` did at once.
    pub fn hold_still<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        self.signal(Signal::SIGSTOP);
        waitpid(Pid::from_raw(self.child.id() as i32), Some(WaitPidFlag::WUNTRACED)).unwrap();
        let outcome = meanwhile();
        self.signal(Signal::SIGCONT);
        outcome
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    /// Its descriptors, as if each were a TCP socket.
    pub fn copy_sockets(&self) -> Vec<TcpStream> {
        let pid = rustix::process::Pid::from_child(&self.child);
        let process = pidfd_open(pid, PidfdFlags::empty()).unwrap();
        let entries = fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap();
        let numbers = entries.map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap());
        let copy = |number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty());
        numbers.flat_map(copy).map(TcpStream::from).collect()
    }

    pub fn cpu_time(&self) -> Duration {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.child.id() as i32));
        clock.unwrap().now().unwrap().into()
    }

    pub fn resident_kib(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Closes its input and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        self.child.stdin.take();
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code().unwrap_or(-1);
        Ran { status, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    Running::start(command).finish()
}

/// The system's own `openssl`, in `files`. `args` are split at spaces.
pub fn openssl(files: &Files, args: &str) -> Command {
    let mut command = Command::new("openssl");
    command.args(args.split(' ')).current_dir(files.path(""));
    command
}

/// A file of the Debian packages that `make servers` unpacks.
#[track_caller]
pub fn unpacked(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/servers").join(name);
    path.canonicalize().unwrap_or_else(|_| panic!("{name} is missing; run `make servers`"))
}

/// Runs `work` in a forked child, and fails if it panics or hangs.
#[allow(unsafe_code)]
#[track_caller]
pub fn run_in_fork(work: impl FnOnce()) {
    // SAFETY: the child uses only the allocator, which glibc keeps usable, and the code under test.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            alarm::set(PATIENCE.as_secs() as u32);
            let status = catch_unwind(AssertUnwindSafe(work)).map_or(1, |()| 0);
            // SAFETY: ends the child without running the test harness's exit handlers.
            unsafe { nix::libc::_exit(status) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
        }
    }
}
